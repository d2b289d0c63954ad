// Package admin is the HTTP side of the server: health, metrics, the answers of diagnosis, and the page that shows them.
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
)

//go:embed page
var files embed.FS

// Ready is the answer of /readyz, by which it can be told from another program's.
const Ready = "xds is ready\n"

// Options are the parts of the server that the admin port shows.
type Options struct {
	Inspector *diagnose.Inspector
	Metrics   prometheus.Gatherer
	// Authorize judges the token of any request but those for health, metrics and the page's own files.
	Authorize func(ctx context.Context, token string) error
	Profiles  bool
}

// Handler returns the admin port's routes.
func Handler(o Options) http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if err := o.Inspector.Server.Ready(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, Ready)
	})
	mux.Handle("GET /metrics", promhttp.HandlerFor(o.Metrics, promhttp.HandlerOpts{}))
	page, _ := fs.Sub(files, "page") // the name is valid
	mux.Handle("GET /", http.FileServerFS(page))
	mux.Handle("GET /v1/", o.guard(questions(o.Inspector)))
	if o.Profiles {
		// The command line is left out, since it may hold a token.
		mux.Handle("GET /debug/pprof/", o.guard(http.HandlerFunc(pprof.Index)))
		mux.Handle("GET /debug/pprof/profile", o.guard(http.HandlerFunc(pprof.Profile)))
		mux.Handle("GET /debug/pprof/trace", o.guard(http.HandlerFunc(pprof.Trace)))
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		mux.ServeHTTP(w, r)
	})
}

func (o Options) guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token := cmp.Or(r.Header.Get("X-Consul-Token"), strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		if err := o.Authorize(r.Context(), token); err != nil {
			fail(w, err)
			return
		}
		next.ServeHTTP(w, r)
	})
}
