package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xds/xds/internal/diagnose"
)

const checkTimeout = time.Minute

// checkSetup is xds serve --check. It prepares a server as serve does, and tries what that would go on to do.
func checkSetup(cmd *cobra.Command, f *serveFlags) error {
	ctx, cancel := context.WithTimeout(cmd.Context(), checkTimeout)
	defer cancel()
	steps := unreadVariables(cmd, os.Environ())
	s, err := newServer(f, slog.New(slog.DiscardHandler))
	if err != nil {
		steps = append(steps, diagnose.Step{Name: "settings", Result: diagnose.Broken, Text: err.Error()})
	} else {
		steps = append(steps, s.check(ctx)...)
	}

	p := newPrinter(cmd.OutOrStdout())
	p.steps(steps)
	p.blank()
	result, verdict := diagnose.OK, "xds serve can run with these settings."
	if slices.ContainsFunc(steps, func(step diagnose.Step) bool { return step.Result == diagnose.Warning }) {
		verdict += " Read the warnings above first."
	}
	if steps.Result() != diagnose.OK {
		result, verdict = diagnose.Broken, "These settings do not work yet. Correct what is listed above."
	}
	p.line(result, "%s", verdict)
	_, err = p.WriteTo(cmd.OutOrStdout())
	return cmp.Or(err, exitFor(result))
}

func (s *server) check(ctx context.Context) diagnose.Steps {
	steps := diagnose.Steps{{Name: "settings", Result: diagnose.OK, Text: "the flags and files are valid"}}
	steps = append(steps, checkPorts(ctx, s.ports)...)
	if s.xdsTLS != nil {
		steps = append(steps, checkCertificate("the certificate for xDS", s.xdsTLS(), s.consul.tls().RootCAs))
	}
	if s.httpTLS != nil {
		steps = append(steps, checkCertificate("the certificate for the admin port", s.httpTLS(), nil))
	}
	doctor, err := diagnose.NewDoctor(s.consul.config, s.consul.settings)
	if err != nil {
		return append(steps, diagnose.Step{Name: "consul", Result: diagnose.Broken, Text: err.Error()})
	}
	doctor.CheckAccess(ctx, s.fallback, s.xdsTLS != nil)
	return append(steps, doctor.Report().Steps...)
}

// checkPorts opens each for a moment. One that is in use is no fault, since a server may be running.
func checkPorts(ctx context.Context, all ports) (steps diagnose.Steps) {
	defer all.close()
	var inUse []string
	for _, p := range all {
		if err := p.open(ctx); errors.Is(err, errInUse) {
			inUse = append(inUse, p.address)
		} else if err != nil {
			steps = append(steps, diagnose.Step{Name: "ports", Result: diagnose.Broken, Text: err.Error()})
		}
	}
	switch {
	case len(inUse) == len(all) && isReady(ctx, all):
		return diagnose.Steps{{Name: "ports", Result: diagnose.OK, Text: "all are in use, and an xds is ready there"}}
	case len(inUse) > 0:
		return append(steps, diagnose.Step{
			Name:   "ports",
			Result: diagnose.Warning,
			Text:   "these are in use: " + strings.Join(inUse, ", "),
			Fix:    "unless xds is running there, stop what listens, or choose other addresses",
		})
	case len(steps) == 0:
		return diagnose.Steps{{Name: "ports", Result: diagnose.OK, Text: "all can be opened"}}
	}
	return steps
}

// isReady reports whether a server answers on one of the plain admin or metrics ports.
func isReady(ctx context.Context, all ports) bool {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	return slices.ContainsFunc(all.of(adminFlag, metricsFlag), func(p *port) bool {
		address := p.address
		if p.tcp == nil {
			address = "unix://" + address
		}
		return !p.secure && checkServer(ctx, adminPortFlags{admin: address}).Result == diagnose.OK
	})
}

// checkCertificate judges its dates, and its CA if one is expected.
func checkCertificate(what string, config *tls.Config, expected *x509.CertPool) diagnose.Step {
	pair := config.Certificates[0]
	from, until := pair.Leaf.NotBefore, pair.Leaf.NotAfter
	step := diagnose.Step{Name: "tls", Result: diagnose.OK}
	step.Text = fmt.Sprintf("%s is valid until %s", what, until.Format(time.DateOnly))
	if now := time.Now(); now.Before(from) || now.After(until) {
		step.Result = diagnose.Broken
		step.Text = fmt.Sprintf("%s is valid only from %s to %s", what, from.Format(time.RFC3339), until.Format(time.RFC3339))
		step.Fix = "renew it, or correct this machine's clock"
		return step
	}
	if expected == nil {
		return step
	}
	options := x509.VerifyOptions{Roots: expected, Intermediates: x509.NewCertPool()}
	for _, encoded := range pair.Certificate[1:] {
		if intermediate, err := x509.ParseCertificate(encoded); err == nil {
			options.Intermediates.AddCert(intermediate)
		}
	}
	if _, err := pair.Leaf.Verify(options); err != nil {
		step.Result = diagnose.Warning
		step.Text = fmt.Sprintf("a sidecar that trusts only Consul's CA would refuse %s: %v", what, err)
		step.Fix = "have the CA in Nomad's grpc_ca_file sign it, or the one in your Envoys' bootstrap"
	}
	return step
}
