package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xds/xds/internal/admin"
	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/fleet"
)

type doctorFlags struct {
	mirror   mirrorFlags
	fallback fallbackFlags
	admin    adminPortFlags
	proxyID  string
	pid      int
	timeout  time.Duration
	json     bool
	insecure bool
}

func newDoctorCommand() *cobra.Command {
	var f doctorFlags
	cmd := &cobra.Command{
		Use:     "doctor",
		GroupID: diagnosisGroup,
		Short:   "Check Consul before a move, or a process's network namespace",
		Long: "Check the way to Consul, the token's rights, the connection limit, the mesh gateways and the peerings, " +
			"and list all that xds would not honour.\n" +
			"Give it the settings that xds serve will have. It needs no running server, and changes nothing.\n\n" +
			"With --pid, as root, check that process's network namespace instead: " +
			"UIDs, redirect rules and listening ports.",
		Example: `  xds doctor
  xds doctor --fallback 127.0.0.1:8502
  sudo -E xds doctor --pid "$(pgrep -o nginx)"`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.register(cmd.Flags())
	return cmd
}

func (f *doctorFlags) register(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.IntVar(&f.pid, "pid", 0, "any process in the network namespace to check")
	flags.StringVar(&f.proxyID, "proxy-id", "", "service ID of its sidecar (default: node.id in Envoy's bootstrap)")
	flags.StringVar(&f.admin.admin, "admin", "", "admin port of a running xds, to check that it is ready too")
	f.admin.registerTLS(flags)
	flags.DurationVar(&f.timeout, "timeout", time.Minute, "longest time for all checks")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	f.fallback.register(flags)
	flags.BoolVar(&f.insecure, "insecure", false, "allow a --fallback beyond loopback without TLS")
	f.mirror.register(flags)
}

func (f *doctorFlags) run(cmd *cobra.Command) error {
	report, err := f.examine(cmd.Context(), cmd.Flags())
	if err != nil {
		return err
	}
	p := newPrinter(cmd.OutOrStdout())
	if f.json {
		p.Write(safeJSON(report))
	} else {
		p.steps(report.Steps)
		p.findings(report.Problems)
		p.blank()
		p.line(report.Result, "%s", report.Verdict)
		p.line(uncoloured, "Next: %s", report.Next)
	}
	_, err = p.WriteTo(cmd.OutOrStdout())
	return cmp.Or(err, exitFor(report.Result))
}

// examine checks the process of --pid, or else the mesh.
func (f *doctorFlags) examine(ctx context.Context, flags *pflag.FlagSet) (diagnose.Report, error) {
	hasPID := flags.Changed("pid")
	if f.proxyID != "" && !hasPID {
		return diagnose.Report{}, errors.New("--proxy-id needs --pid")
	}
	files := &reloader{log: slog.New(slog.DiscardHandler)}
	consul, err := f.mirror.access(files)
	if err != nil {
		return diagnose.Report{}, err
	}
	fallback, err := f.fallback.fallback(files, consul.config.TLSConfig, f.insecure)
	if err != nil {
		return diagnose.Report{}, err
	}
	doctor, err := diagnose.NewDoctor(consul.config, consul.settings)
	if err != nil {
		return diagnose.Report{}, err
	}
	doctor.Typed = typedFlags(flags)
	ctx, cancel := context.WithTimeout(ctx, f.timeout)
	defer cancel()
	if strings.TrimSpace(f.admin.admin) != "" {
		doctor.Add(checkServer(ctx, f.admin))
	}
	if hasPID {
		err = doctor.CheckProcess(ctx, f.pid, strings.TrimSpace(f.proxyID))
	} else {
		doctor.CheckMesh(ctx, fallback)
	}
	return doctor.Report(), err
}

// typedFlags returns those of the command line. The next command finds the variables by itself.
func typedFlags(flags *pflag.FlagSet) diagnose.TypedFlags {
	typed := diagnose.TypedFlags{Server: diagnose.Flags{}, Admin: diagnose.Flags{}, Doctor: diagnose.Flags{}}
	server := newServeCommand().Flags()
	flags.Visit(func(flag *pflag.Flag) {
		value := flag.Value.String()
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			value = strings.Join(list.GetSlice(), ",")
		}
		switch {
		case isFromVariable(flag), value == "", flag.NoOptDefVal != "" && value != flag.NoOptDefVal:
			return
		case flag.NoOptDefVal != "":
			value = ""
		case flag.Name == "consul-token":
			value = "TOKEN"
		}
		switch {
		case strings.HasPrefix(flag.Name, "admin"):
			typed.Admin[flag.Name] = value
		case server.Lookup(flag.Name) != nil:
			typed.Server[flag.Name] = value
		default:
			typed.Doctor[flag.Name] = value
		}
	})
	return typed
}

// checkServer asks a running server whether it is ready.
func checkServer(ctx context.Context, port adminPortFlags) diagnose.Step {
	step := diagnose.Step{Name: diagnose.StepServer, Result: diagnose.Broken}
	answer, err := port.ask(ctx, fleet.Question{Path: "/readyz"})
	switch {
	case err != nil:
		step.Text = err.Error()
	case answer.Status == http.StatusServiceUnavailable:
		step.Text = fmt.Sprintf("%s is not ready: %.200s", port.admin, strings.TrimSpace(string(answer.Body)))
	case answer.Status != http.StatusOK || string(answer.Body) != admin.Ready:
		step.Text = port.notAdminPort(answer).Error()
	default:
		step.Result = diagnose.OK
		step.Text = port.admin + " is ready"
	}
	return step
}
