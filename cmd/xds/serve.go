package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/admin"
	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/snapshot"
)

const (
	defaultListen = "127.0.0.1:18000"
	defaultAdmin  = "127.0.0.1:18001"
)

type serveFlags struct {
	listen           []string
	admin            string
	consul           consulFlags
	log              logFlags
	wait, recheck    time.Duration
	watches          int
	defaultIntention string
	agentRanges      []string
	dnsServer        string
	signingAddress   string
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
	flags.StringSliceVar(&f.listen, "listen", []string{defaultListen}, "address for xDS: HOST:PORT or unix://PATH; may repeat")
	flags.StringVar(&f.admin, "admin", defaultAdmin, "address for health and metrics")
	f.consul.register(flags)
	flags.StringVar(&f.signingAddress, "consul-grpc-addr", "", "gRPC port of a Consul server, for ingress certificates: HOST:PORT or https://HOST:PORT (default: from the catalog)")
	flags.DurationVar(&f.wait, "consul-wait", catalog.DefaultWait, "longest that a query to Consul blocks")
	flags.IntVar(&f.watches, "consul-watches", catalog.DefaultWatches, "service names that get a blocking query of their own on HTTP/1.1")
	choiceVar(flags, &f.defaultIntention, "default-intention", "verdict for calls with no intention (default: what Consul confirms)", "allow", "deny")
	flags.DurationVar(&f.recheck, "token-recheck", identity.DefaultRecheck, "how often the tokens of open streams are checked again")
	flags.StringSliceVar(&f.agentRanges, "agent-cidr", nil, "addresses of other nodes' agents that may be asked for exposed checks, with our token; may repeat")
	flags.StringVar(&f.dnsServer, "dns-server", "", "IP or IP:PORT of the DNS server for instances' hostnames (default: the system's)")
	f.log.register(flags)
	return cmd
}

func (f *serveFlags) mirrorOptions() (catalog.Options, error) {
	options := catalog.Options{Wait: f.wait, Watches: f.watches}
	if f.wait < time.Second || f.recheck < time.Second || f.watches < 1 {
		return options, errors.New("--consul-wait and --token-recheck must be at least 1s, and --consul-watches at least 1")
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

// serve wires the stages together by hand, in the order in which data flows.
func serve(ctx context.Context, f *serveFlags, log *slog.Logger) error {
	config, err := f.consul.config()
	if err != nil {
		return err
	}
	options, err := f.mirrorOptions()
	if err != nil {
		return err
	}
	if text := strings.TrimSpace(f.signingAddress); text != "" {
		if f.signingAddress, err = consulAddress(text); err != nil || strings.HasPrefix(f.signingAddress, "unix:") {
			return fmt.Errorf("--consul-grpc-addr %q is not HOST:PORT or https://HOST:PORT", text)
		}
	}
	metrics := prometheus.NewRegistry()
	metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	options.Logger, options.Metrics = log, metrics

	store := catalog.NewStore()
	mirror, err := catalog.NewMirror(config, store, options)
	if err != nil {
		return err
	}
	cache := snapshot.New(store, snapshot.Options{Logger: log, Metrics: metrics})
	authority, err := identity.New(config, store, identity.Options{RecheckEvery: f.recheck, Logger: log, SigningAddress: f.signingAddress})
	if err != nil {
		return err
	}
	xds := ads.NewServer(cache, authority, ads.Options{Logger: log, Metrics: metrics}).GRPC()
	web := &http.Server{Handler: admin.Handler(cache, metrics), ReadHeaderTimeout: 10 * time.Second}

	listeners, err := f.listeners(ctx)
	if err != nil {
		return err
	}
	log.Info("listening", "xds", strings.Join(trimmed(f.listen), ","), "admin", listeners[0].Addr().String())
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return unlessStopped(ctx, web.Serve(listeners[0])) })
	for _, listener := range listeners[1:] {
		group.Go(func() error { return unlessStopped(ctx, xds.Serve(listener)) })
	}
	group.Go(func() error { return mirror.Run(ctx) })
	for _, run := range []func(context.Context){cache.Run, authority.Run} {
		group.Go(func() error {
			run(ctx)
			return nil
		})
	}
	<-ctx.Done()
	xds.Stop()
	authority.Wait()
	return errors.Join(web.Close(), group.Wait())
}

// listeners opens the admin port, then the xDS ports.
func (f *serveFlags) listeners(ctx context.Context) (listeners []net.Listener, err error) {
	if len(trimmed(f.listen)) == 0 {
		return nil, errors.New("--listen is empty; give it HOST:PORT or unix://PATH")
	}
	flag := "admin"
	for _, address := range append([]string{f.admin}, trimmed(f.listen)...) {
		listener, err := listen(ctx, flag, address)
		if err != nil {
			for _, opened := range listeners {
				_ = opened.Close()
			}
			return nil, err
		}
		listeners, flag = append(listeners, listener), "listen"
	}
	return listeners, nil
}

func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return nil
	}
	return err
}
