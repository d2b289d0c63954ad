package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"google.golang.org/grpc"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/admin"
	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
)

// stages are the parts of the server, in the order in which data flows.
type stages struct {
	mirror    *catalog.Mirror
	cache     *snapshot.Cache
	authority *identity.Authority
	ads       *ads.Server
	inspector *diagnose.Inspector
	metrics   *prometheus.Registry
}

func newStages(f *serveFlags, requireACLs bool, log *slog.Logger) (s stages, err error) {
	config, options, err := f.mirror.settings()
	if err = cmp.Or(err, f.check()); err != nil {
		return s, err
	}
	fallback, err := f.fallback.fallback(config.TLSConfig, f.insecure)
	if err != nil {
		return s, err
	}
	if file := f.mirror.consul.tokenFile; file != "" {
		if options.Token, err = reloading(log, "token for Consul", func() (string, error) { return readToken("", file) }); err != nil {
			return s, err
		}
	}
	s.metrics = prometheus.NewRegistry()
	s.metrics.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	options.Metrics, options.RequireACLs, options.HealthGrace = s.metrics, requireACLs, f.healthGrace

	store := state.NewStore()
	if s.mirror, err = catalog.NewMirror(config, (*catalog.Store)(store), catalog.Options{Logger: log, Settings: &options}); err != nil {
		return s, err
	}
	s.cache = snapshot.New((*catalog.Store)(store), snapshot.Options{Logger: log, Metrics: s.metrics})
	s.authority, err = identity.New(config, store, identity.Options{
		RecheckEvery: f.recheck, SigningAddress: f.signingAddress, Logger: log, Metrics: s.metrics,
	})
	s.ads = ads.NewServer(store, s.cache, s.authority, ads.Options{
		StaleAfter: f.staleAfter, Limits: f.limits, Fallback: fallback, Logger: log, Metrics: s.metrics,
	})
	s.inspector = &diagnose.Inspector{Store: store, Cache: s.cache, Server: s.ads}
	return s, err
}

func serve(ctx context.Context, f *serveFlags, log *slog.Logger) error {
	ports, err := openPorts(ctx, trimmed(f.listen), f.insecure)
	for _, port := range ports {
		defer port.Close()
	}
	if err != nil {
		return err
	}
	var secure *tls.Config
	if slices.ContainsFunc(ports, func(p xdsPort) bool { return p.secure }) {
		if secure, err = f.tls.config(log); err != nil {
			return err
		}
	} else if f.tls != (tlsFlags{}) {
		return errors.New("no listener uses the --tls-* files; write one as --listen tls://HOST:PORT")
	}
	s, err := newStages(f, !f.insecure && slices.ContainsFunc(ports, xdsPort.remote), log)
	if err != nil {
		return err
	}
	adminPort, err := listen(ctx, "admin", f.admin)
	if err != nil {
		return err
	}
	log.Info("listening", "version", currentVersion(), "xds", strings.Join(trimmed(f.listen), ","), "admin", adminPort.Addr().String())

	// The stages outlive ctx, so that streams stay current while they drain.
	working, fail := context.WithCancelCause(context.WithoutCancel(ctx))
	defer fail(nil)
	var running sync.WaitGroup
	web := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: admin.Handler(admin.Options{
		Inspector: s.inspector, Metrics: s.metrics, Authorize: s.authority.MayOperate, Profiles: f.pprof,
	})}
	running.Go(func() { fail(web.Serve(adminPort)) })
	servers := map[bool]*grpc.Server{false: s.ads.GRPC(grpc.Creds(ads.Credentials(nil, log)))}
	if secure != nil {
		// TLS has a read buffer of its own.
		servers[true] = s.ads.GRPC(grpc.Creds(ads.Credentials(secure, log)), grpc.ReadBufferSize(0))
	}
	for _, port := range ports {
		running.Go(func() { fail(servers[port.secure].Serve(port.Listener)) })
	}
	running.Go(func() { fail(s.mirror.Run(working)) })
	running.Go(func() { s.reviewToken(working, log) })
	for _, run := range []func(context.Context){s.cache.Run, s.authority.Run, s.ads.Run} {
		running.Go(func() { run(working) })
	}

	select {
	case <-working.Done():
		err = context.Cause(working)
	case <-ctx.Done():
		log.Info("shutting down")
		s.ads.Drain(f.drain)
	}
	fail(nil)
	for _, server := range servers {
		server.Stop()
	}
	err = errors.Join(err, web.Close())
	running.Wait()
	s.authority.Wait()
	return err
}

func (s stages) reviewToken(ctx context.Context, log *slog.Logger) {
	select {
	case <-ctx.Done():
		return
	case <-s.inspector.Store.Synced():
	}
	// If Consul does not answer, the mirror says so.
	if missing, _ := s.authority.MissingPolicy(ctx); missing != "" {
		log.Warn("the token for Consul cannot read everything, so some services will seem to have no instances", "missing_policy", missing)
	} else if s.mirror.Hides(ctx) {
		log.Warn("ACLs hide some services or nodes from the token for Consul, so their instances will be missing", "fix", "take the denials out of its policy")
	}
}
