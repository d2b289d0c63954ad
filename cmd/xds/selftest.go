package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/selftest"
)

type selftestFlags struct {
	bootstrap mesh.Bootstrap
	server    string
	timeout   time.Duration
	json      bool
	consul    consulFlags
}

func newSelftestCommand() *cobra.Command {
	var f selftestFlags
	cmd := &cobra.Command{
		Use:     "selftest",
		GroupID: diagnosisGroup,
		Short:   "Check by traffic that your Consul, a running xds and your Envoy work together",
		Long: "Register four services named xds-selftest-*, start the envoy on PATH for each on loopback, " +
			"and check TCP and HTTP calls,\n" +
			"a route, an exposed path, a deny, and that no update was rejected.\n" +
			"From Consul 1.15 on, also try the API gateway, JWT rules and the Envoy extensions that it has.\n\n" +
			"The token for Consul must be able to write those services, their intentions and their node. " +
			"The Envoys present it too.\n" +
			"Without mesh:write, the checks that need it are left out with a warning.\n" +
			"All is removed afterwards, also on Ctrl-C. No global config entry is written.",
		Example: `  xds selftest
  xds selftest --server xds.internal:18000 --ca-file ca.pem --json`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd) },
	}
	f.register(cmd.Flags())
	return cmd
}

func (f *selftestFlags) register(flags *pflag.FlagSet) {
	flags.SortFlags = false
	flags.StringVar(&f.server, "server", defaultListen, "address of xds: HOST:PORT or unix://PATH")
	flags.DurationVar(&f.timeout, "timeout", time.Minute,
		"longest time for all checks; one check waits for a quarter of it")
	flags.BoolVar(&f.json, "json", false, "print JSON")
	registerServerTLS(flags, &f.bootstrap)
	f.consul.register(flags)
}

func (f *selftestFlags) run(cmd *cobra.Command) error {
	options, err := f.options()
	if err != nil {
		return err
	}
	// No signal may skip the clean-up, which is bounded: not a second Ctrl-C, a closed terminal or a closed pipe.
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	live := cmd.OutOrStdout()
	if f.json {
		live = cmd.ErrOrStderr()
	}
	options.Progress = func(text string) { fmt.Fprintln(cmd.ErrOrStderr(), text) }
	options.Finished = func(step diagnose.Step) {
		if printStep(live, step) != nil {
			// Nobody is left to read the outcome.
			cancel()
		}
	}
	report := selftest.Run(ctx, options)

	p := newPrinter(cmd.OutOrStdout())
	if f.json {
		p.Write(safeJSON(report))
	} else {
		p.blank()
		p.line(report.Result, "%s", verdict(report))
	}
	_, err = p.WriteTo(cmd.OutOrStdout())
	return cmp.Or(err, exitFor(report.Result))
}

func (f *selftestFlags) options() (selftest.Options, error) {
	o := selftest.Options{Bootstrap: f.bootstrap, Timeout: f.timeout}
	b := &o.Bootstrap
	if f.timeout <= 0 {
		return o, errors.New("--timeout must be positive")
	}
	if err := cmp.Or(checkServerTLS(*b), checkPEMFiles(b.CAFile, b.CertFile, b.KeyFile)); err != nil {
		return o, err
	}
	if err := setServer(b, f.server); err != nil {
		return o, err
	}
	config, err := f.consul.config()
	if err != nil {
		return o, err
	}
	b.Token = mesh.Secret(config.Token)
	if b.CAFile != "" {
		files := api.TLSConfig{Address: b.ServerName, CAFile: b.CAFile, CertFile: b.CertFile, KeyFile: b.KeyFile}
		o.Credentials, err = identity.ConsulCredentials(files)
		if err != nil {
			return o, fmt.Errorf("cannot use --ca-file, --client-cert or --client-key: %w", err)
		}
	}
	o.Consul, err = api.NewClient(config)
	return o, err
}

// printStep prints a step as printer.steps does. The columns are fixed, since later steps are not known yet.
func printStep(w io.Writer, step diagnose.Step) error {
	const columns = "%-7s  %-10s  %s"
	p := newPrinter(w)
	p.line(step.Result, columns, step.Result, step.Name, step.Text)
	if step.Fix != "" {
		p.line(uncoloured, columns, "", "fix", step.Fix)
	}
	_, err := p.WriteTo(w)
	return err
}

func verdict(report selftest.Report) string {
	const unknown = "(version unknown)"
	pair := fmt.Sprintf("Consul %s and Envoy %s",
		cmp.Or(report.ConsulVersion, unknown), cmp.Or(report.EnvoyVersion, unknown))
	switch report.Result {
	case diagnose.OK:
		return "xds works with " + pair + "."
	case diagnose.Broken:
		return "The test fails with " + pair + "."
	default:
		return "The test cannot tell whether xds works with " + pair + "."
	}
}
