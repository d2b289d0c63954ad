package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	h "github.com/xds/xds/e2e/harness"
)

// caller starts a sidecar with one upstream, and returns its address.
func caller(t testing.TB, m *h.Mesh, name, upstream string) string {
	t.Helper()
	p := h.FreePort(t)
	m.Sidecar(h.Service{Name: name, Upstreams: map[string]int{upstream: p}})
	return h.Local(p)
}

// parseCall reads a request written as "METHOD PATH|Header: value|...".
func parseCall(address, call string) h.Request {
	parts := strings.Split(call, "|")
	method, path, _ := strings.Cut(parts[0], " ")
	return h.Request{Address: address, Method: method, Path: path, Headers: parts[1:]}
}

// expectStatuses also holds xds explain to the answers of the real calls from a source to api.
func expectStatuses(t *testing.T, m *h.Mesh, source, address string, calls map[string]int) {
	t.Helper()
	for call, status := range calls {
		if err := parseCall(address, call).Do().Is(status); err != nil {
			t.Errorf("%s: %v", call, err)
		}
		// Envoy's HTTP parser refuses such a path before any rule sees it.
		if e := explained(t, m, source, "api", parseCall(address, call)); (e.Result == "ok") != (status == 200) && utf8.ValidString(call) {
			t.Errorf("%s gets %d, but is explained as %+v", call, status, e)
		}
	}
}

func TestPermissionsApplyInOrderOnEachProtocol(t *testing.T) {
	for _, protocol := range []string{"http", "http2", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			m := start(t, h.ConsulOptions{ACL: true})
			m.Write(`{Kind: service-defaults, Name: api, Protocol: %s}`, protocol)
			m.Write(`{Kind: service-intentions, Name: api, Sources: [{Name: web, Permissions: [
				{Action: deny, HTTP: {PathExact: /v1/secret}},
				{Action: deny, HTTP: {PathPrefix: /v1/guarded, Header: [{Name: x-key, Exact: sesame, Invert: true}]}},
				{Action: allow, HTTP: {PathPrefix: /v1/, Methods: [GET, PUT]}},
				{Action: allow, HTTP: {PathRegex: '/img/[^/]+\.png'}},
				{Action: allow, HTTP: {PathExact: /a.b}},
				{Action: allow, HTTP: {PathExact: /grpc.health.v1.Health/Check}},
				{Action: allow, HTTP: {Header: [{Name: X-Present, Present: true}, {Name: x-prefix, Prefix: ab}]}},
				{Action: allow, HTTP: {Header: [{Name: x-suffix, Suffix: yz}]}},
				{Action: allow, HTTP: {Header: [{Name: x-regex, Regex: '\d+'}]}}]},
				{Name: cron, Action: allow},
				{Name: "*", Permissions: [{Action: allow, HTTP: {PathExact: /status}}]}]}`)
			m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
			web := caller(t, m, "web", "api")
			expectStatuses(t, m, "web", web, map[string]int{
				"GET /v1/orders": 200, "PUT /v1/orders?x=1": 200, "DELETE /v1/orders": 403, "GET /v1/secret": 403, "GET /v1/secret?x": 403,
				"GET /v1/guarded": 403, "GET /v1/guarded|x-key: wrong": 403, "GET /v1/guarded|x-key: sesame": 200,
				"GET /img/a.png": 200, "GET /img/a?.png": 403, "GET /img/a.png.exe": 403, "GET /a.b": 200, "GET /axb": 403, "GET /status": 403,
				"GET /|x-present: 1|x-prefix: abc": 200, "GET /|x-prefix: abc": 403, "GET /|x-present: 1|x-prefix: cab": 403,
				"GET /|x-suffix: xyz": 200, "GET /|x-suffix: yzx": 403, "GET /|x-regex: 42": 200, "GET /|x-regex: 42a": 403,
			})
			if protocol != "http" {
				h.Check(t, grpcHealth(web))
			}
			expectStatuses(t, m, "cron", caller(t, m, "cron", "api"), map[string]int{"DELETE /v1/secret": 200})
			expectStatuses(t, m, "cron2", caller(t, m, "cron2", "api"), map[string]int{"GET /status": 200, "GET /v1/orders": 403})
		})
	}
}

func TestAPathRuleHoldsForEachSpellingAndCutsNobody(t *testing.T) {
	f := startFront(t, h.ConsulOptions{})
	f.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	api := f.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api"), EnvoyOptions: h.EnvoyOptions{Prepare: draining}})
	web := caller(t, f.Mesh, "web", "api")
	equal(t, "the path with no rule", h.Get(web, "/a//b%2Fc").Seen.Path, "/a//b%2Fc")
	held, _, err := dialMesh(h.Local(api.Port), leafOf(t, f.Consul, "web"))
	h.Check(t, err)
	defer held.Close()
	h.Check(t, held.Do(h.Request{Path: "/admin"}).Is(200))

	underLoad(t, func() error { return h.Get(web, "/public").From("api") }, func() {
		f.Write(`{Kind: service-intentions, Name: api, Sources: [{Name: web, Permissions: [
			{Action: deny, HTTP: {PathPrefix: /admin}}, {Action: deny, HTTP: {PathExact: /x/y}},
			{Action: deny, HTTP: {PathExact: "/%%7Eroot"}}, {Action: deny, HTTP: {PathPrefix: "/café:x"}},
			{Action: deny, HTTP: {PathRegex: '^/re/[^\x00-\x2f]+\.(?i:png)$'}}, {Action: deny, HTTP: {PathRegex: '/re/\pL:é|/re/[\x01-\x{10ffff}]?!'}}]}]}`)
		awaitStatus(t, h.Request{Address: web, Path: "/admin"}, 403)
	})
	h.Check(t, held.Do(h.Request{Path: "/admin"}).Is(403))
	h.Check(t, held.Do(h.Request{Path: "/public"}).Is(200))
	expectStatuses(t, f.Mesh, "web", web, map[string]int{
		"GET /%61dmin": 403, "GET /x/../admin": 403, "GET /./admin": 403, "GET //admin": 403, "GET /x//y": 403, "GET /x/%2e%2e/admin": 403,
		"GET /~root": 403, "GET /%7eroot": 403, "GET /caf%c3%A9:x": 403, "GET /caf%C3%A9%3ax/y": 403, "GET /cafe:x": 200,
		"GET /x/..%2fadmin": 403, "GET /x%5Cy": 403, "GET /x/..;/admin": 403, "GET /x/..%3B/admin": 403, `GET /x\..\admin`: 403, "GET /x/y?z": 403,
		"GET /re/a.PNG": 403, "GET /re/a.png?b": 403, "GET /re/a?b.png": 200, "GET /re/%61.png": 403, "GET /re/a:%C3%A9": 403, "GET /re/a%21": 403, "GET /re/?!": 200, "GET /x?/admin": 200,
		"GET /ADMIN": 200, "GET /%2561dmin": 200, "GET /ok?next=%2F//": 200,
	})
	for _, path := range []string{"/admin/\xff", "/caf\xc3\xa9:x"} {
		if reply := h.Get(web, path); reply.Status != 400 && reply.Status != 403 {
			t.Errorf("%q got %+v", path, reply)
		}
	}
	equal(t, "the path at the app", h.Get(web, "/b/a%40b|?c=//").Seen.Path, "/b/a%40b|?c=//")
	cron := caller(t, f.Mesh, "cron", "api")
	for _, path := range []string{"/fix%2Ftypo", "/a//b", "/b/a/../key"} {
		equal(t, "the path of a caller with no limit", h.Get(cron, path).Seen.Path, path)
	}
	equal(t, "listener changes", api.Stat(`listener_(modified|in_place_updated)$`), 0)

	// The held connection stays on the old listener, which normalises nothing.
	f.writeNewer("", `{Kind: mesh, HTTP: {Incoming: {RequestNormalization: {HeadersWithUnderscoresAction: REJECT_REQUEST}}}}`)
	api.AwaitAdmin("/config_dump?resource=dynamic_listeners", "REJECT_REQUEST", true)
	h.Check(t, held.Do(h.Request{Path: "/x/../admin"}).Is(403))
	expectStatuses(t, f.Mesh, "web", web, map[string]int{"GET /x/..%2fadmin": 403, "GET //admin": 403})

	f.writeNewer("", `{Kind: mesh, HTTP: {Incoming: {RequestNormalization: {
		PathWithEscapedSlashesAction: UNESCAPE_AND_FORWARD, MergeSlashes: true, HeadersWithUnderscoresAction: REJECT_REQUEST}}}}`)
	awaitStatus(t, h.Request{Address: web, Path: "/a%2Fb"}, 200)
	expectStatuses(t, f.Mesh, "web", web, map[string]int{"GET /x/..%2fadmin": 403, "GET //admin": 403, "GET /|a_b: 1": 400})
}

func TestAClassInAPathRuleHoldsForEscapedPunctuation(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	m.Write(`{Kind: service-intentions, Name: api, Sources: [
		{Name: web, Permissions: [
			{Action: deny, HTTP: {PathRegex: '/users/[a-z@]+/keys'}},
			{Action: deny, HTTP: {PathRegex: '/job[:/]delete|/job.stop'}}]},
		{Name: cron, Permissions: [
			{Action: allow, HTTP: {PathRegex: '/users/[^/@]+'}},
			{Action: deny, HTTP: {PathPrefix: /}}]}]}`)
	m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	expectStatuses(t, m, "web", caller(t, m, "web", "api"), map[string]int{
		"GET /users/a@b/keys": 403, "GET /users/a%40b/keys": 403, "GET /users/a%40b": 200,
		"GET /job:delete": 403, "GET /job%3Adelete": 403, "GET /job%3astop": 403, "GET /job%3Bdelete": 200,
	})
	expectStatuses(t, m, "cron", caller(t, m, "cron", "api"), map[string]int{
		"GET /users/a@b": 403, "GET /users/a%40b": 403, "GET /users/a%3Ab": 200, "GET /users/a%20b": 200,
	})
}

func TestWhatCannotBeEnforcedDeniesTheCallersConcerned(t *testing.T) {
	f := startFront(t, h.ConsulOptions{})
	f.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	f.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	web, cron := h.Request{Address: caller(t, f.Mesh, "web", "api")}, h.Request{Address: caller(t, f.Mesh, "cron", "api")}
	intend := func(permission string) {
		f.writeNewer(`Sources: [{Name: web, Action: allow}]`, `{Kind: service-intentions, Name: api, Sources: [{Name: web, Permissions: [`+permission+`]}]}`)
	}
	intend(`{Action: deny, HTTP: {Header: [{Name: x-a, Contains: bad, IgnoreCase: true}]}}`)
	awaitStatus(t, h.Request{Address: web.Address, Headers: []string{"x-a: veryBADone"}}, 403)
	jwtCause := "sso"
	if h.Classic() {
		jwtCause = "requires a JWT, which an Envoy before 1.34 cannot check"
	}
	for cause, permission := range map[string]string{
		jwtCause:    `{Action: allow, HTTP: {PathPrefix: /}, JWT: {Providers: [{Name: sso}]}}`,
		"sway":      `{Action: deny, HTTP: {PathRegex: '/x$\b'}}`,
		"RE2":       `{Action: deny, HTTP: {PathRegex: "/(?=x)"}}`,
		"Letter":    `{Action: deny, HTTP: {PathRegex: '/\p{Letter}'}}`,
		"query":     `{Action: deny, HTTP: {PathExact: "/q?x=1"}}`,
		"a header ": `{Action: deny, HTTP: {Header: [{Name: "a b", Present: true}]}}`,
	} {
		intend(`{Action: allow, HTTP: {PathPrefix: /}}`)
		awaitApp(t, web, "api")
		intend(permission)
		awaitStatus(t, web, 403)
		f.XDS.AwaitProblem("unenforceable", cause)
		h.Check(t, cron.Do().From("api"))
	}
	f.writeNewer("Protocol: http", `{Kind: service-defaults, Name: api, Protocol: http, EnvoyExtensions: [{Name: builtin/ext-authz}]}`)
	awaitStatus(t, cron, 403)
	f.XDS.AwaitProblem("unenforceable", "ext-authz")
}

func TestPermissionsOnATCPProxyDeny(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: service-defaults, Name: db, Protocol: http}`)
	m.Write(`{Kind: service-intentions, Name: db, Sources: [{Name: web, Permissions: [{Action: allow, HTTP: {PathPrefix: /}}]}]}`)
	db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db"), Proxy: "Config: {protocol: tcp}"})
	h.Check(t, h.Closed(pingAs(h.Local(db.Port), "db", leafOf(t, m.Consul, "web"))))
	h.Check(t, pingAs(h.Local(db.Port), "db", leafOf(t, m.Consul, "cron")))
	m.XDS.AwaitProblem("unenforceable", "protocol is tcp")
}

func manySources(n int, last string) []string {
	sources := make([]string, n)
	for i := range sources {
		sources[i] = fmt.Sprintf("service-%d allow", i)
	}
	return append(sources, last)
}

func TestTwoThousandSources(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	m.Intend("api", manySources(2000, "web allow")...)
	m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	h.Check(t, h.Get(caller(t, m, "web", "api"), "/").From("api"))
	h.Check(t, h.Get(caller(t, m, "service-2000", "api"), "/").Is(403))
}

// BenchmarkManySources alternates requests to a service with one source and to one with 2,000.
func BenchmarkManySources(b *testing.B) {
	need(b)
	m := h.StartMesh(b, binary, h.ConsulOptions{ACL: true})
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	conns, times := map[string]*h.Conn{}, map[string][]time.Duration{}
	for name, n := range map[string]int{"one": 0, "many": 1999} {
		m.Intend(name, manySources(n, "web allow")...)
		sidecar := m.Sidecar(h.Service{Name: name, App: h.HTTPApp(b, name)})
		conn, _, err := dialMesh(h.Local(sidecar.Port), leafOf(b, m.Consul, "web"))
		h.Check(b, err)
		defer conn.Close()
		conns[name] = conn
	}
	for b.Loop() {
		for name, conn := range conns {
			started := time.Now()
			h.Check(b, conn.Do(h.Request{}).From(name))
			times[name] = append(times[name], time.Since(started))
		}
	}
	for name, taken := range times {
		slices.Sort(taken)
		b.ReportMetric(float64(taken[len(taken)/2].Microseconds()), "median-µs-"+name)
	}
}
