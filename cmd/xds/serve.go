package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/xds/xds/internal/catalog"
	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/identity"
)

const (
	defaultListen = "127.0.0.1:18000"
	defaultAdmin  = "127.0.0.1:18001"
)

type serveFlags struct {
	listen                         []string
	admin                          string
	consul                         consulFlags
	log                            logFlags
	wait, recheck                  time.Duration
	watches                        int
	defaultIntention               string
	agentRanges                    []string
	dnsServer                      string
	signingAddress                 string
	tls                            tlsFlags
	insecure, pprof                bool
	limits                         ads.Limits
	healthGrace, staleAfter, drain time.Duration
}

func newServeCommand() *cobra.Command {
	var f serveFlags
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Watch Consul and serve xDS to Envoys",
		Example: `  xds serve
  CONSUL_HTTP_TOKEN_FILE=token xds serve --listen 127.0.0.1:18000 --listen unix:///run/xds.sock`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return serve(cmd.Context(), &f, f.log.logger(cmd.ErrOrStderr()))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringSliceVar(&f.listen, "listen", []string{defaultListen}, "address for xDS: HOST:PORT, tls://HOST:PORT or unix://PATH; may repeat")
	flags.StringVar(&f.admin, "admin", defaultAdmin, "address for health and metrics")
	flags.BoolVar(&f.pprof, "pprof", false, "serve Go's profiles at /debug/pprof/ on the admin port")
	f.tls.register(flags)
	flags.BoolVar(&f.insecure, "insecure", false, "allow listening beyond loopback without TLS, or without default-deny ACLs")
	f.consul.register(flags)
	flags.StringVar(&f.signingAddress, "consul-grpc-addr", "", "gRPC port of a Consul server, for ingress certificates: HOST:PORT or https://HOST:PORT (default: from the catalog)")
	flags.DurationVar(&f.wait, "consul-wait", catalog.DefaultWait, "longest that a query to Consul blocks")
	flags.IntVar(&f.watches, "consul-watches", catalog.DefaultWatches, "service names that get a blocking query of their own on HTTP/1.1")
	choiceVar(flags, &f.defaultIntention, "default-intention", "verdict for calls with no intention (default: what Consul confirms)", "allow", "deny")
	flags.DurationVar(&f.recheck, "token-recheck", identity.DefaultRecheck, "how often the tokens of open streams are checked again")
	flags.StringSliceVar(&f.agentRanges, "agent-cidr", nil, "addresses of other nodes' agents that may be asked for exposed checks, with our token; may repeat")
	flags.StringVar(&f.dnsServer, "dns-server", "", "IP or IP:PORT of the DNS server for instances' hostnames (default: the system's)")
	flags.DurationVar(&f.healthGrace, "health-grace", 0, "how long a service keeps its last instances when only their agent is away or has restarted")
	flags.DurationVar(&f.staleAfter, "stale-after", ads.DefaultStaleAfter, "how long Consul may be away before the server is unready and ends its streams")
	flags.DurationVar(&f.drain, "drain-time", 10*time.Second, "longest time over which streams are ended at shutdown")
	flags.IntVar(&f.limits.Streams, "max-streams", ads.DefaultStreams, "most open streams")
	flags.IntVar(&f.limits.StreamsPerAddress, "max-streams-per-address", ads.DefaultStreamsPerAddress, "most open streams from one address")
	flags.IntVar(&f.limits.NewStreamsPerSecond, "max-stream-rate", ads.DefaultNewStreamsPerSecond, "most new streams a second")
	f.log.register(flags)
	return cmd
}

func (f *serveFlags) mirrorOptions() (catalog.Options, error) {
	options := catalog.Options{Wait: f.wait, Watches: f.watches, HealthGrace: f.healthGrace}
	if f.wait < time.Second || f.recheck < time.Second || f.watches < 1 {
		return options, errors.New("--consul-wait and --token-recheck must be at least 1s, and --consul-watches at least 1")
	}
	// A healthy Consul is silent for as long as a query blocks.
	if least := min(f.wait, 10*time.Second) * 3 / 2; f.staleAfter < least {
		return options, fmt.Errorf("--stale-after must be at least %s, or --consul-wait lower", least)
	}
	if min(f.limits.Streams, f.limits.StreamsPerAddress, f.limits.NewStreamsPerSecond) < 1 || f.healthGrace < 0 || f.drain < 0 {
		return options, errors.New("the --max-* limits must be at least 1, and --health-grace and --drain-time not negative")
	}
	if text := strings.TrimSpace(f.signingAddress); text != "" {
		var err error
		if f.signingAddress, err = consulAddress(text); err != nil || strings.HasPrefix(f.signingAddress, "unix:") {
			return options, fmt.Errorf("--consul-grpc-addr %q is not HOST:PORT or https://HOST:PORT", text)
		}
	}
	if f.defaultIntention != "" {
		options.DefaultAllow = new(f.defaultIntention == "allow")
	}
	for _, text := range trimmed(f.agentRanges) {
		prefix, err := netip.ParsePrefix(text)
		if ip, notIP := netip.ParseAddr(text); notIP == nil {
			prefix, err = ip.Prefix(ip.BitLen())
		}
		if err != nil {
			return options, fmt.Errorf("--agent-cidr %q is not a range such as 10.0.0.0/8", text)
		}
		options.AgentRanges = append(options.AgentRanges, prefix)
	}
	var err error
	options.Resolver, err = newResolver(strings.TrimSpace(f.dnsServer))
	return options, err
}

func newResolver(server string) (*net.Resolver, error) {
	if server == "" {
		return net.DefaultResolver, nil
	}
	if _, err := netip.ParseAddr(server); err == nil {
		server = net.JoinHostPort(server, "53")
	}
	if _, err := netip.ParseAddrPort(server); err != nil {
		return nil, fmt.Errorf("--dns-server %q is not IP or IP:PORT", server)
	}
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, server)
	}}, nil
}
