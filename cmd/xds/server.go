package main

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/xds/xds/internal/admin"
	"github.com/xds/xds/internal/ads"
)

// server is xds serve, with its ports open.
type server struct {
	stages
	flags    *serveFlags
	log      *slog.Logger
	xdsPorts []xdsPort
	// adminPort is nil if it is turned off.
	adminPort net.Listener
	// tlsConfig is nil unless one of xdsPorts is secure.
	tlsConfig *tls.Config
}

// serve opens the ports, and runs the server until ctx ends or a part of it fails.
func serve(ctx context.Context, f *serveFlags, log *slog.Logger) error {
	addresses := trimmed(f.listen)
	ports, err := openPorts(ctx, addresses, f.insecure)
	for _, port := range ports {
		defer port.Close()
	}
	if err != nil {
		return err
	}
	s := &server{flags: f, log: log, xdsPorts: ports}
	s.tlsConfig, err = f.tls.configFor(ports, log)
	if err != nil {
		return err
	}
	requireACLs := !f.insecure && slices.ContainsFunc(ports, xdsPort.remote)
	s.stages, err = newStages(f, requireACLs, log)
	if err != nil {
		return err
	}
	adminAddress := "off"
	if strings.TrimSpace(f.admin) != "" {
		s.adminPort, err = listen(ctx, "admin", f.admin)
		if err != nil {
			return err
		}
		adminAddress = s.adminPort.Addr().String()
	}
	log.Info("listening",
		"version", currentVersion(),
		"xds", strings.Join(addresses, ","),
		"admin", adminAddress)
	return s.run(ctx)
}

func (s *server) run(ctx context.Context) error {
	// The stages outlive ctx, so that streams stay current while they drain.
	working, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stop(nil)
	var running sync.WaitGroup

	adminServer := s.newAdminServer()
	if s.adminPort != nil {
		running.Go(func() { stop(adminServer.Serve(s.adminPort)) })
	}

	plainServer := s.ads.GRPC(grpc.Creds(ads.Credentials(nil, s.log)))
	var tlsServer *grpc.Server
	if s.tlsConfig != nil {
		// TLS has a read buffer of its own.
		tlsServer = s.ads.GRPC(grpc.Creds(ads.Credentials(s.tlsConfig, s.log)), grpc.ReadBufferSize(0))
	}
	for _, port := range s.xdsPorts {
		grpcServer := plainServer
		if port.secure {
			grpcServer = tlsServer
		}
		running.Go(func() { stop(grpcServer.Serve(port.Listener)) })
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
	err = errors.Join(err, adminServer.Close())
	running.Wait()
	s.authority.Wait()
	return err
}

func (s *server) newAdminServer() *http.Server {
	handler := admin.Handler(admin.Options{
		Inspector: s.inspector,
		Metrics:   s.metrics,
		Authorize: s.authority.MayOperate,
		Profiles:  s.flags.pprof,
	})
	return &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
}
