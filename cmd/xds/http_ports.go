package main

import (
	"crypto/tls"
	"net/http"
	"time"

	"github.com/xds/xds/internal/admin"
)

// serveHTTP starts a server on each of the admin and metrics ports, through run. It returns them, to be closed.
func (s *server) serveHTTP(run func(serve func() error)) (servers []*http.Server) {
	options := admin.Options{
		Inspector: s.inspector,
		Metrics:   s.metrics,
		Authorize: s.authority.MayOperate,
		Profiles:  s.flags.pprof,
	}
	for _, p := range s.ports.of(adminFlag, metricsFlag) {
		handler := admin.MonitoringHandler(options)
		if p.flag == adminFlag {
			handler = admin.Handler(options)
		}
		listener := p.listener
		if p.secure {
			listener = tls.NewListener(listener, s.httpTLS.forListener())
		}
		server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
		run(func() error { return server.Serve(listener) })
		servers = append(servers, server)
	}
	return servers
}
