package main

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/xds/xds/internal/diagnose"
)

type statusFlags struct {
	adminFlags
	node    string
	watch   bool
	details bool
}

func newStatusCommand() *cobra.Command {
	var f statusFlags
	cmd := &cobra.Command{
		Use:   "status [PROXY]",
		Short: "Show which proxies are in sync, and the Problems",
		Long: "Show each proxy's state, the mesh gateways and peerings, and the Problems. " +
			"With a PROXY, also show its listeners, upstreams and certificate.\n" +
			"PROXY is an ID, a name as the table has it, a Nomad allocation, or the start of one of those.\n" +
			"A proxy that is absent is registered but not connected to this server or its --replicas, " +
			"which alone is nothing wrong.",
		Example: `  xds status
  xds status web-sidecar-proxy
  xds status --watch --json`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if f.watch {
				return f.printChanges(cmd.Context(), cmd.OutOrStdout(), args)
			}
			return f.printOnce(cmd.Context(), cmd.OutOrStdout(), args)
		},
	}
	f.register(cmd)
	cmd.Flags().StringVar(&f.node, "node", "", "Consul node of the proxy, where several nodes use its ID")
	cmd.Flags().BoolVar(&f.details, "details", false, "add to the JSON Nomad's job and allocation, and a proxy's clusters")
	cmd.Flags().BoolVar(&f.watch, "watch", false, "print again after each change, until Ctrl-C")
	return cmd
}

// clearScreen also moves the cursor to the top.
const clearScreen = "\x1b[H\x1b[2J"

func (f *statusFlags) printOnce(ctx context.Context, w io.Writer, args []string) error {
	p := newPrinter(w)
	result, err := f.render(ctx, p, args)
	if err != nil {
		return err
	}
	fmt.Fprint(w, p.String())
	return exitFor(result)
}

// printChanges asks every second until ctx ends, and prints each answer that differs from the last. Only an error of
// the first question ends it; later ones are printed as answers.
func (f *statusFlags) printChanges(ctx context.Context, w io.Writer, args []string) error {
	var shown string
	lastResult := diagnose.Unknown
	for {
		p := newPrinter(w)
		result, err := f.render(ctx, p, args)
		switch {
		case ctx.Err() != nil:
			return exitFor(lastResult)
		case err != nil && shown == "":
			return err
		case err != nil && f.json:
			p.Write(safeJSONLine(map[string]string{"error": err.Error()}))
		case err != nil:
			p.line(diagnose.Unknown, "%v", err)
		}
		lastResult = result
		if p.String() != shown {
			shown = p.String()
			if !f.json {
				printWatchHeading(w)
			}
			fmt.Fprint(w, shown)
		}
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
	}
}

func printWatchHeading(w io.Writer) {
	separator := "\n"
	if isTerminal(w) {
		separator = clearScreen
	}
	fmt.Fprint(w, separator, time.Now().Format(time.TimeOnly), "\n")
}

// render asks the server about the proxy in args, or else about all, and writes the answer to p.
func (f *statusFlags) render(ctx context.Context, p *printer, args []string) (diagnose.Result, error) {
	query := url.Values{"details": {strconv.FormatBool(f.details || !f.json)}}
	if len(args) > 0 {
		var detail diagnose.Detail
		query["id"], query["node"] = args, []string{f.node}
		if err := f.get(ctx, "/v1/proxy", query, &detail); err != nil {
			return diagnose.Unknown, err
		}
		if f.json {
			p.Write(f.encode(&detail))
		} else {
			p.detail(detail)
		}
		return detail.Result(), nil
	}
	var status diagnose.Status
	if err := f.get(ctx, "/v1/status", query, &status); err != nil {
		return diagnose.Unknown, err
	}
	if f.json {
		p.Write(f.encode(&status))
	} else {
		p.status(status)
	}
	return status.Result(), nil
}

// encode returns an answer as JSON. With --watch each takes one line.
func (f *statusFlags) encode(answer any) []byte {
	if f.watch {
		return safeJSONLine(answer)
	}
	return safeJSON(answer)
}
