package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/resource"
)

type statusFlags struct {
	askFlags
	node  string
	watch bool
}

func newStatusCommand() *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:   "status [PROXY]",
		Short: "Show which proxies are in sync, and the Problems",
		Long: "Show each proxy's state, and the Problems. With a proxy's ID, also show its listeners, upstreams and certificate.\n" +
			"A proxy that is absent is registered but not connected to this server, which alone is nothing wrong.",
		Example: `  xds status
  xds status web-sidecar-proxy
  xds status --watch --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd.Context(), cmd.OutOrStdout(), args) },
	}
	f.register(cmd)
	cmd.Flags().StringVar(&f.node, "node", "", "Consul node of the proxy, where several nodes use its ID")
	cmd.Flags().BoolVar(&f.watch, "watch", false, "print again after each change, until Ctrl-C")
	return cmd
}

func (f *statusFlags) run(ctx context.Context, w io.Writer, args []string) error {
	var shown string
	for last := diagnose.Unknown; ; {
		p := newPrinter(w)
		result, err := f.print(ctx, p, args)
		switch {
		case f.watch && ctx.Err() != nil:
			return exitFor(last)
		case err != nil && (!f.watch || shown == ""):
			return err
		case err != nil && f.json:
			p.Write(plainJSON(map[string]string{"error": err.Error()}, true))
		case err != nil:
			p.line(diagnose.Unknown, "%v", err)
		}
		if last = result; p.String() != shown {
			if shown = p.String(); f.watch && !f.json {
				fmt.Fprint(w, map[bool]string{true: "\x1b[H\x1b[2J", false: "\n"}[isTerminal(w)], time.Now().Format(time.TimeOnly), "\n")
			}
			fmt.Fprint(w, shown)
		}
		if !f.watch {
			return exitFor(result)
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}

func (f *statusFlags) print(ctx context.Context, p *printer, args []string) (diagnose.Result, error) {
	var status diagnose.Status
	var detail diagnose.Detail
	var answer interface{ Result() diagnose.Result } = &status
	path, query := "/v1/status", url.Values{}
	if len(args) > 0 {
		answer, path, query = &detail, "/v1/proxy", url.Values{"id": args, "node": {f.node}}
	}
	switch err := f.ask(ctx, path, query, answer); {
	case err != nil:
		return diagnose.Unknown, err
	case f.json:
		p.Write(plainJSON(answer, f.watch))
	case len(args) > 0:
		p.detail(detail)
	default:
		if status.Unready != "" {
			p.line(diagnose.Broken, "The server is not ready: %s", status.Unready)
		}
		if status.Consul != "" {
			p.line(diagnose.Broken, "The server is on its last known state: %s", status.Consul)
		}
		p.proxies(status.Proxies)
		p.findings(status.Problems)
	}
	return answer.Result(), nil
}

func (p *printer) proxies(proxies []diagnose.Proxy) {
	if len(proxies) == 0 {
		p.line("", "No proxy is registered or connected.")
		return
	}
	rows := []row{{cells: []string{"PROXY", "KIND", "SERVICE", "NODE", "ENVOY", "STATE", "CDS", "EDS", "SDS", "LDS", "ECDS", "RDS"}}}
	var notes []row
	for _, proxy := range proxies {
		r := row{result: map[bool]diagnose.Result{true: diagnose.Broken}[proxy.Wrong]}
		for _, cell := range []string{proxy.ID, proxy.Kind, proxy.Service, proxy.Node, proxy.Envoy, string(proxy.State)} {
			r.cells = append(r.cells, cmp.Or(cell, "-"))
		}
		name := cmp.Or(proxy.ID, proxy.Peer)
		if proxy.Reason != "" {
			notes = append(notes, row{r.result, []string{fmt.Sprintf("%s is %s: %s", name, proxy.State, proxy.Reason)}})
		}
		for t := range resource.Type(resource.NumTypes) {
			sync := proxy.Types[t.String()]
			r.cells = append(r.cells, cmp.Or(map[ads.SyncState]string{ads.InSync: "synced"}[sync.State], string(sync.State), "-"))
			if sync.Message != "" {
				notes = append(notes, row{r.result, []string{fmt.Sprintf("%s has %s %ss: %s", name, sync.State, t, sync.Message)}})
			}
		}
		rows = append(rows, r)
	}
	if p.table(rows...); len(notes) > 0 {
		p.line("", "")
		p.table(notes...)
	}
}

func (p *printer) detail(d diagnose.Detail) {
	p.proxies(d.Proxies)
	listeners := []row{{cells: []string{"LISTENER", "ADDRESS", "PROTOCOL"}}}
	for _, l := range d.Listeners {
		listeners = append(listeners, row{cells: []string{l.Name, l.Address, string(l.Protocol)}})
	}
	upstreams := []row{{cells: []string{"UPSTREAM", "DIAL", "PROTOCOL", "HOST"}}}
	for _, u := range d.Upstreams {
		upstreams = append(upstreams, row{cells: []string{u.Service, cmp.Or(u.Dial, "no virtual IP"), string(u.Protocol), u.Host}})
	}
	for _, rows := range [][]row{listeners, upstreams} {
		if len(rows) > 1 {
			p.line("", "")
			p.table(rows...)
		}
	}
	if !d.CertificateExpires.IsZero() {
		p.line("", "")
		p.line("", "Its certificate expires at %s.", d.CertificateExpires.UTC().Format(time.RFC3339))
	}
	for _, problem := range d.Problems {
		p.problem(problem)
	}
}
