package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc"

	"github.com/xds/xds/internal/ads"
)

// server is xds serve, with its ports open.
type server struct {
	stages
	flags    *serveFlags
	log      *slog.Logger
	xdsPorts []port
	// adminPorts and metricsPorts may be empty.
	adminPorts   []port
	metricsPorts []port
	// xdsTLS and httpTLS are nil unless one of their ports is secure.
	xdsTLS  *tls.Config
	httpTLS *tls.Config
}

// serve opens the ports, and runs the server until ctx ends or a part of it fails.
func serve(ctx context.Context, f *serveFlags, log *slog.Logger) error {
	s := &server{flags: f, log: log}
	defer func() {
		for _, p := range slices.Concat(s.xdsPorts, s.adminPorts, s.metricsPorts) {
			p.Close()
		}
	}()
	err := s.open(ctx)
	if err != nil {
		return err
	}
	s.xdsTLS, s.httpTLS, err = f.tls.configsFor(s.xdsPorts, slices.Concat(s.adminPorts, s.metricsPorts), log)
	if err != nil {
		return err
	}
	requireACLs := !f.insecure && slices.ContainsFunc(s.xdsPorts, port.remote)
	s.stages, err = newStages(f, requireACLs, log)
	if err != nil {
		return err
	}
	var adminAddresses []string
	for _, p := range s.adminPorts {
		adminAddresses = append(adminAddresses, p.Addr().String())
	}
	log.Info("listening",
		"version", currentVersion(),
		"xds", strings.Join(trimmed(f.listen), ","),
		"admin", cmp.Or(strings.Join(adminAddresses, ","), "off"))
	return s.run(ctx)
}

func (s *server) open(ctx context.Context) (err error) {
	s.xdsPorts, err = openPorts(ctx, trimmed(s.flags.listen), s.flags.insecure)
	if err != nil {
		return err
	}
	s.adminPorts, err = openHTTPPorts(ctx, "admin", strings.Split(s.flags.admin, ","))
	if err != nil {
		return err
	}
	s.metricsPorts, err = openHTTPPorts(ctx, "metrics-addr", s.flags.metrics)
	return err
}

func (s *server) run(ctx context.Context) error {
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
		tlsServer = s.ads.GRPC(grpc.Creds(ads.Credentials(s.xdsTLS, s.log)), grpc.ReadBufferSize(0))
	}
	for _, p := range s.xdsPorts {
		grpcServer := plainServer
		if p.secure {
			grpcServer = tlsServer
		}
		running.Go(func() { stop(grpcServer.Serve(p.Listener)) })
	}

	running.Go(func() { stop(s.mirror.Run(working)) })
	running.Go(func() { s.warnOfMissingRights(working, s.log) })
	running.Go(func() { s.cache.Run(working) })
	running.Go(func() { s.authority.Run(working) })
	running.Go(func() { s.ads.Run(working) })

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
