// Package admin is the HTTP side of the server: health, metrics, the answers of diagnosis, and the page that shows
// them.
package admin

import (
	"cmp"
	"context"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/pprof"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/fleet"
)

//go:embed page
var pageFiles embed.FS

// Ready is the answer of /readyz, by which it can be told from another program's.
const Ready = "xds is ready\n"

// Options are the parts of the server that the admin port shows.
type Options struct {
	Inspector *diagnose.Inspector
	Metrics   prometheus.Gatherer
	// Authorize judges a request's token. Health, metrics and the page's own files need none.
	Authorize func(ctx context.Context, token string) error
	// Profiles serves Go's profiles under /debug/pprof/.
	Profiles bool
}

// Handler returns the admin port's routes.
func Handler(options Options) http.Handler {
	page, _ := fs.Sub(pageFiles, "page") // the name is valid

	mux := options.monitoringRoutes()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.Handle("GET /v1/", options.requireToken(questionRoutes(options.Inspector)))
	// Without ACLs, any site that an operator visits could otherwise have the browser post plans.
	plans := http.NewCrossOriginProtection().Handler(options.requireToken(planHandler(options.Inspector)))
	mux.Handle("POST /v1/plan", plans)
	if options.Profiles {
		// The command line is left out, since it may hold a token.
		mux.Handle("GET /debug/pprof/", options.requireToken(http.HandlerFunc(pprof.Index)))
		mux.Handle("GET /debug/pprof/profile", options.requireToken(http.HandlerFunc(pprof.Profile)))
		mux.Handle("GET /debug/pprof/trace", options.requireToken(http.HandlerFunc(pprof.Trace)))
	}
	return withSecurityHeaders(mux)
}

// MonitoringHandler returns the routes of health and metrics alone.
func MonitoringHandler(options Options) http.Handler { return options.monitoringRoutes() }

func (o Options) monitoringRoutes() *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", serveHealth)
	mux.HandleFunc("GET /readyz", o.serveReadiness)
	mux.Handle("GET /metrics", promhttp.HandlerFor(o.Metrics, promhttp.HandlerOpts{}))
	return mux
}

func serveHealth(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") }

func (o Options) serveReadiness(w http.ResponseWriter, _ *http.Request) {
	if err := o.Inspector.Server.Ready(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprint(w, Ready)
}

func withSecurityHeaders(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		next.ServeHTTP(w, r)
	})
}

// requireToken passes on the requests whose token Authorize accepts.
func (o Options) requireToken(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		bearer := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		token := cmp.Or(r.Header.Get("X-Consul-Token"), bearer)
		if err := o.Authorize(r.Context(), token); err != nil {
			writeError(w, err)
			return
		}
		next.ServeHTTP(w, r.WithContext(fleet.WithToken(r.Context(), token)))
	})
}
