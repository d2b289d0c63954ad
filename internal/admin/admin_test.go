package admin_test

import (
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/xds/xds/internal/admin"
)

var (
	openRoutes = []string{"/healthz", "/readyz", "/metrics", "/", "/main.js"}
	questions  = []string{
		"/v1/status",
		"/v1/map",
		"/v1/proxy?id=web",
		"/v1/config?id=web",
		"/v1/explain?source=web&destination=api",
	}
	profiles = []string{
		"/debug/pprof/",
		"/debug/pprof/heap",
		"/debug/pprof/profile",
		"/debug/pprof/trace",
	}
)

func TestOpenRoutesNeedNoToken(t *testing.T) {
	s := newServer(t)
	for _, c := range []struct{ route, contentType, text string }{
		{"/healthz", "text/plain", "ok\n"},
		{"/readyz", "text/plain", "xds is ready\n"},
		{"/metrics", "text/plain", "# TYPE xds_streams gauge"},
		{"/", "text/html", "<title>"},
		{"/main.js", "text/javascript", "import "},
		{"/style.css", "text/css", "body"},
		{"/icon.svg", "image/svg+xml", "<svg"},
	} {
		got := s.get(c.route)
		got.expect(t, c.route, http.StatusOK, c.text)
		if contentType := got.header.Get("Content-Type"); !strings.HasPrefix(contentType, c.contentType) {
			t.Errorf("%s is of the type %s, want %s", c.route, contentType, c.contentType)
		}
	}
	if calls := s.consul.Calls("/v1/acl"); len(calls) > 0 {
		t.Errorf("Consul was asked about a token: %v", calls)
	}
}

func TestEveryFileThatThePageNamesIsServed(t *testing.T) {
	s := newServer(t)
	reference := regexp.MustCompile(`(?:src=|href=|from )["'](?:\./)?([\w-]+\.\w+)["']`)
	found := []string{""}
	for i := 0; i < len(found); i++ {
		got := s.get("/" + found[i])
		got.expect(t, found[i], http.StatusOK, "")
		for _, match := range reference.FindAllStringSubmatch(got.body, -1) {
			if !slices.Contains(found, match[1]) {
				found = append(found, match[1])
			}
		}
	}
	files, err := os.ReadDir("page")
	check(t, err)
	if len(found) != len(files) {
		t.Errorf("the page leads to %q, but it has %d files", found, len(files))
	}
}

func TestOnlyReadinessFollowsTheServer(t *testing.T) {
	s := newUnsyncedServer(t)
	s.get("/readyz").expect(t, "before the sync", http.StatusServiceUnavailable, "waiting for the first full sync")
	s.get("/healthz").expect(t, "before the sync", http.StatusOK, "ok")
	s.store.MarkSynced()
	s.get("/readyz").expect(t, "after the sync", http.StatusOK, admin.Ready)
	s.options.Inspector.Server.Drain(0)
	s.get("/readyz").expect(t, "while draining", http.StatusServiceUnavailable, "shutting down")
	s.get("/healthz").expect(t, "while draining", http.StatusOK, "ok")
}

func TestOtherRoutesNeedAnOperatorsToken(t *testing.T) {
	s := newServer(t)
	s.options.Profiles = true
	for _, route := range slices.Concat(questions, profiles, []string{"/v1/unknown"}) {
		for header, cause := range map[string]string{
			"Accept: */*":                  "ACL not found",
			"X-Consul-Token: forgotten":    "ACL not found",
			"X-Consul-Token: reader":       `accessor \"reader-id\" lacks operator:read`,
			"Authorization: Bearer reader": `accessor \"reader-id\" lacks operator:read`,
		} {
			got := s.get(route, header)
			got.expect(t, route+" with "+header, http.StatusForbidden, cause)
			expectKeys(t, route, got, "error")
		}
	}
}

func TestWhereATokenMayBe(t *testing.T) {
	s := newServer(t)
	for _, c := range []struct {
		query   string
		headers []string
		want    int
	}{
		{"", []string{"X-Consul-Token: operator"}, http.StatusOK},
		{"", []string{"Authorization: Bearer operator"}, http.StatusOK},
		{"", []string{"X-Consul-Token: operator", "Authorization: Bearer reader"}, http.StatusOK},
		{"", []string{"X-Consul-Token: reader", "Authorization: Bearer operator"}, http.StatusForbidden},
		{"", []string{"Authorization: Basic operator"}, http.StatusForbidden},
		{"", []string{"Cookie: token=operator"}, http.StatusForbidden},
		{"?token=operator", nil, http.StatusForbidden},
	} {
		s.get("/v1/status"+c.query, c.headers...).expect(t, c.query+strings.Join(c.headers, ", "), c.want, "")
	}
}

func TestWithoutACLsNoTokenIsNeeded(t *testing.T) {
	s := newServer(t)
	s.consul.DisableACLs()
	s.get("/v1/status").expect(t, "the status", http.StatusOK, "web-proxy")
}

func TestATokenThatCannotBeCheckedIsNeitherAdmittedNorDenied(t *testing.T) {
	s := newServer(t)
	s.consul.FailWith(http.StatusInternalServerError)
	got := s.get("/v1/status", asOperator)
	got.expect(t, "the status", http.StatusServiceUnavailable, "the token cannot be checked while Consul is away")
	expectKeys(t, "the status", got, "error")
}

func TestOnlyGETAndHEADAreAnswered(t *testing.T) {
	s := newServer(t)
	for _, route := range slices.Concat(openRoutes, questions) {
		s.do(s.ctx, http.MethodPost, route, asOperator).expect(t, "POST "+route, http.StatusMethodNotAllowed, "")
	}
	s.do(s.ctx, http.MethodHead, "/v1/status", asOperator).expect(t, "HEAD", http.StatusOK, "")
}

func TestUnknownRoutesAreNotFound(t *testing.T) {
	s := newServer(t)
	for _, route := range []string{"/unknown", "/v1/unknown", "/v1/status/more", "/admin.go", "/page/main.js"} {
		s.get(route, asOperator).expect(t, route, http.StatusNotFound, "")
	}
}

func TestEveryAnswerHasTheSecurityHeaders(t *testing.T) {
	s := newServer(t)
	for _, route := range slices.Concat(openRoutes, questions, []string{"/unknown"}) {
		for _, got := range []reply{s.get(route), s.get(route, asOperator)} {
			got.expectHeader(t, route, "Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'")
			got.expectHeader(t, route, "X-Content-Type-Options", "nosniff")
			got.expectHeader(t, route, "Access-Control-Allow-Origin", "")
		}
	}
}

func TestProfilesAreServedOnlyOnRequest(t *testing.T) {
	s := newServer(t)
	for _, route := range profiles {
		s.get(route, asOperator).expect(t, route, http.StatusNotFound, "")
	}
	s.options.Profiles = true
	s.get("/debug/pprof/", asOperator).expect(t, "the index", http.StatusOK, "goroutine")
	s.get("/debug/pprof/heap?debug=1", asOperator).expect(t, "the heap", http.StatusOK, "heap profile")
	s.get("/debug/pprof/cmdline", asOperator).expect(t, "the command line", http.StatusNotFound, "")

	// These two record until their client leaves.
	s.get("/v1/map", asOperator).expect(t, "a first use of the token", http.StatusOK, "")
	for route, name := range map[string]string{"/debug/pprof/profile": "profile", "/debug/pprof/trace": "trace"} {
		got := s.do(cancelled(s.ctx), http.MethodGet, route, asOperator)
		got.expect(t, route, http.StatusOK, "")
		got.expectHeader(t, route, "Content-Disposition", `attachment; filename="`+name+`"`)
	}
}
