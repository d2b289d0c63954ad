// Package admin is the HTTP side of the server: health, readiness and metrics.
package admin

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/http/pprof"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/xds/xds/internal/ads"
)

// Handler returns the admin port's routes. Authorize judges the token of any request but those for health and metrics.
func Handler(server *ads.Server, metrics prometheus.Gatherer, authorize func(ctx context.Context, token string) error, profiles bool) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := server.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(metrics, promhttp.HandlerOpts{}))

	guarded := http.NewServeMux()
	guarded.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "xds: /healthz /readyz /metrics") })
	if profiles {
		// The command line is left out, since it may hold a token.
		guarded.HandleFunc("GET /debug/pprof/", pprof.Index)
		guarded.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		guarded.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		token := cmp.Or(r.Header.Get("X-Consul-Token"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		if err := authorize(r.Context(), token); err != nil {
			http.Error(w, err.Error(), http.StatusForbidden)
			return
		}
		guarded.ServeHTTP(w, r)
	})
	return mux
}
