package main

import (
	"context"
	"crypto/tls"
	"net/http"
	"slices"
	"time"

	"github.com/xds/xds/internal/admin"
)

// openHTTPPorts opens those of --admin or --metrics-addr. It returns what it has opened even with an error.
func openHTTPPorts(ctx context.Context, flag string, addresses []string) (ports []port, err error) {
	for _, address := range trimmed(addresses) {
		if rest, isHTTPS := cutScheme(address, "https://"); isHTTPS {
			address = "tls://" + rest
		}
		opened, err := openPort(ctx, flag, address)
		if err != nil {
			return ports, err
		}
		ports = append(ports, opened)
	}
	return ports, nil
}

// serveHTTP starts a server on each of the admin and metrics ports, through run. It returns them, to be closed.
func (s *server) serveHTTP(run func(serve func() error)) (servers []*http.Server) {
	options := admin.Options{
		Inspector: s.inspector,
		Metrics:   s.metrics,
		Authorize: s.authority.MayOperate,
		Profiles:  s.flags.pprof,
	}
	for i, p := range slices.Concat(s.adminPorts, s.metricsPorts) {
		handler := admin.MonitoringHandler(options)
		if i < len(s.adminPorts) {
			handler = admin.Handler(options)
		}
		listener := p.Listener
		if p.secure {
			listener = tls.NewListener(listener, s.httpTLS)
		}
		server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: time.Minute}
		run(func() error { return server.Serve(listener) })
		servers = append(servers, server)
	}
	return servers
}
