package main

import (
	"cmp"
	"net/url"

	"github.com/spf13/cobra"

	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/mesh"
)

func newExplainCommand() *cobra.Command {
	var f adminFlags
	var call diagnose.Call
	cmd := &cobra.Command{
		Use:   "explain SOURCE DESTINATION",
		Short: "Say why one service can or cannot call another",
		Long: "Walk a call from the source's proxy to the destination's app, " +
			"and stop at the first step that is broken.\n" +
			"SOURCE is a service, a gateway, the identity of an Envoy of your own, or a proxy as xds status takes it. " +
			"No traffic is sent.\n" +
			"On either side, name a service of a peer or another datacenter as Consul's DNS does: " +
			"NAME.virtual.PEER.consul, NAME.virtual.PEER.peer.consul or NAME.virtual.DC.consul.",
		Example: `  xds explain web api
  xds explain ingress api --method POST --path /orders --header 'X-Canary: yes'
  xds explain web api.virtual.east.consul
  xds explain web.virtual.west.consul api`,
		Args: cobra.ExactArgs(2),
		RunE: func(cmd *cobra.Command, args []string) error {
			var e diagnose.Explanation
			query := url.Values{
				"source":      {args[0]},
				"destination": {args[1]},
				"path":        {call.Path},
				"method":      {call.Method},
				"header":      call.Headers,
			}
			if err := f.get(cmd.Context(), "/v1/explain", query, &e); err != nil {
				return err
			}
			p := newPrinter(cmd.OutOrStdout())
			if f.json {
				p.Write(safeJSON(e))
			} else {
				p.explanation(e)
			}
			_, err := p.WriteTo(cmd.OutOrStdout())
			return cmp.Or(err, exitFor(e.Result))
		},
	}
	f.register(cmd)
	cmd.Flags().StringVar(&call.Path, "path", "",
		"path of the HTTP request, with any query (default: /, or the path that the service claims)")
	cmd.Flags().StringVar(&call.Method, "method", "GET", "its method")
	cmd.Flags().StringArrayVar(&call.Headers, "header", nil, "one of its headers, as 'Name: value'; may repeat")
	return cmd
}

func (p *printer) explanation(e diagnose.Explanation) {
	p.steps(e.Steps)
	p.blank()
	if e.Peer != "" && !mesh.IsLikeDNSName(e.Destination) {
		e.Destination += " of the peer " + e.Peer
	}
	switch e.Result {
	case diagnose.OK:
		p.line(e.Result, "%s can call %s. If calls still fail, run xds doctor --pid beside each app.",
			e.Source, e.Destination)
	case diagnose.Broken:
		p.line(e.Result, "Calls from %s to %s fail.", e.Source, e.Destination)
	default:
		p.line(e.Result, "This server cannot tell whether %s can call %s.", e.Source, e.Destination)
	}
}
