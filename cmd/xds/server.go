package main

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/fleet"
)

// server is xds serve.
type server struct {
	stages
	flags *serveFlags
	log   *slog.Logger
	files *reloader
	ports ports
	// xdsTLS and httpTLS are nil unless one of their ports is secure.
	xdsTLS  serverTLS
	httpTLS serverTLS
	consul  consulAccess
	// These may be nil.
	fallback *ads.Fallback
	replicas *fleet.Fleet
}

// newServer reads all flags and files. It opens no port, and connects to nothing.
func newServer(f *serveFlags, log *slog.Logger) (s *server, err error) {
	s = &server{flags: f, log: log, files: &reloader{log: log}}
	if s.ports, err = f.ports(); err != nil {
		return nil, err
	}
	if s.xdsTLS, s.httpTLS, err = f.tls.configsFor(s.ports, s.files); err != nil {
		return nil, err
	}
	if s.consul, err = f.mirror.access(s.files); err != nil {
		return nil, err
	}
	s.consul.settings.RequireACLs = !f.insecure && slices.ContainsFunc(s.ports.of(listenFlag), (*port).remote)
	if err := f.validate(); err != nil {
		return nil, err
	}
	if s.fallback, err = f.fallback.fallback(s.files, s.consul.config.TLSConfig, f.insecure); err != nil {
		return nil, err
	}
	s.replicas, err = f.replicas.fleet(s.files)
	return s, err
}

// serve opens the ports, and runs the server until ctx ends or a part of it fails.
func (s *server) serve(ctx context.Context, hangups <-chan os.Signal) error {
	defer s.ports.close()
	for _, p := range s.ports {
		if err := p.open(ctx); err != nil {
			return err
		}
	}
	if err := s.wireStages(); err != nil {
		return err
	}
	var adminAddresses []string
	for _, p := range s.ports.of(adminFlag) {
		adminAddresses = append(adminAddresses, p.listener.Addr().String())
	}
	s.log.Info("listening",
		"version", currentVersion(),
		"xds", strings.Join(trimmed(s.flags.listen), ","),
		"admin", cmp.Or(strings.Join(adminAddresses, ","), "off"))
	if s.fallback != nil && s.fallback.Only != nil {
		s.log.Info("serving a canary, and relaying the rest", "only", describeCanary(s.fallback.Only()))
	}
	return s.run(ctx, hangups)
}

func (s *server) run(ctx context.Context, hangups <-chan os.Signal) error {
	// The stages outlive ctx, so that streams stay current while they drain.
	working, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stop(nil)
	var running sync.WaitGroup

	httpServers := s.serveHTTP(func(serve func() error) {
		running.Go(func() { stop(serve()) })
	})

	plainServer := s.ads.GRPC(grpc.Creds(ads.Credentials(nil, s.log)))
	var tlsServer *grpc.Server
	if s.xdsTLS != nil {
		// TLS has a read buffer of its own.
		tlsServer = s.ads.GRPC(grpc.Creds(ads.Credentials(s.xdsTLS.forListener(), s.log)), grpc.ReadBufferSize(0))
	}
	for _, p := range s.ports.of(listenFlag) {
		grpcServer := plainServer
		if p.secure {
			grpcServer = tlsServer
		}
		running.Go(func() { stop(grpcServer.Serve(p.listener)) })
	}

	running.Go(func() { stop(s.mirror.Run(working)) })
	running.Go(func() { s.warnOfMissingRights(working, s.log) })
	running.Go(func() { s.cache.Run(working) })
	running.Go(func() { s.authority.Run(working) })
	running.Go(func() { s.ads.Run(working) })
	running.Go(func() { s.files.onHangup(working, hangups) })

	var err error
	select {
	case <-working.Done():
		err = context.Cause(working)
	case <-ctx.Done():
		s.log.Info("shutting down")
		s.ads.Drain(s.flags.drain)
	}
	stop(nil)
	plainServer.Stop()
	if tlsServer != nil {
		tlsServer.Stop()
	}
	for _, httpServer := range httpServers {
		err = errors.Join(err, httpServer.Close())
	}
	running.Wait()
	s.authority.Wait()
	return err
}
