package e2e

import (
	"fmt"
	"testing"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

// expectBurst makes many calls against a limit of one a second. Its burst must pass, and no more than their time adds.
func expectBurst(t *testing.T, what string, burst int, passes func() bool) {
	t.Helper()
	passed, since := 0, time.Now()
	for range burst + 60 {
		if passes() {
			passed++
		}
	}
	if most := burst + int(time.Since(since).Seconds()) + 1; passed < burst || passed > most {
		t.Errorf("%d of %s pass, want %d to %d", passed, what, burst, most)
	}
}

// requestAs returns a call on one connection, and fails the test for any status but 200 and refusal.
func requestAs(t *testing.T, m *h.Mesh, name string, to *h.Sidecar, refusal int) func(path string) func() bool {
	conn, _, err := dialMesh(h.Local(to.Port), leafOf(t, m.Consul, name))
	h.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	return func(path string) func() bool {
		return func() bool {
			reply := conn.Do(h.Request{Path: path})
			if reply.Status != 200 {
				h.Check(t, reply.Is(refusal))
			}
			return reply.Status == 200
		}
	}
}

func TestARateLimitByPathAndCallerSpendsNothingOnDeniedCalls(t *testing.T) {
	m := startPlain(t)
	m.Intend("api", "intruder deny")
	m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	api := m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api"), Proxy: `Config: {xds_rate_limit: {requests_per_second: 1, burst: 20, rules: [
		{path_prefix: /login, requests_per_second: 1, burst: 40}, {caller: cron, requests_per_second: 1, burst: 5},
		{path_exact: /search, caller: "*", requests_per_second: 1, burst: 30}]}}`})
	web, cron, app := requestAs(t, m, "web", api, 429), requestAs(t, m, "cron", api, 429), requestAs(t, m, "app", api, 429)
	denied := requestAs(t, m, "intruder", api, 403)("/")
	for range 50 {
		equal(t, "a denied call passes", denied(), false)
	}
	expectBurst(t, "the plain requests", 20, web("/"))
	expectBurst(t, "those of one caller", 5, cron("/"))
	// Another spelling does not get around the rule.
	expectBurst(t, "those of one path", 40, cron("/%6cogin"))
	if h.Classic() {
		m.XDS.AwaitProblem("unsupported", "each caller")
	} else {
		expectBurst(t, "one caller's searches", 30, web("/search"))
		expectBurst(t, "another's", 30, app("/search"))
	}
	caller(t, m, "cron", "api")
	awaitAnswer(t, m, "explain cron api", 0, `takes 1 requests a second from "cron", 5 at once`, "429")
	awaitAnswer(t, m, "explain cron api --path /login", 0, "for prefix /login, 40 at once")
	awaitAnswer(t, m, "explain cron api --path //login", 0, "for prefix /login, which this spelling may mean", `from "cron"`)
}

func TestARateLimitOnTCPAndOnGateways(t *testing.T) {
	f := startNewer(t)
	const limit = "xds_rate_limit: {requests_per_second: 1, burst: 10}"
	db := f.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db"), Proxy: "Config: {" + limit + "}"})
	web := leafOf(t, f.Consul, "web")
	expectBurst(t, "the connections", 10, func() bool { return pingAs(h.Local(db.Port), "db", web) == nil })
	equal(t, "some are counted", db.Stat(`local_rate_limit\.rate_limit\.rate_limited`) > 0, true)

	f.put(`{Kind: service-defaults, Name: api, Protocol: http}`)
	api := f.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	p, ingress := port(t)
	f.Write(`{Kind: ingress-gateway, Name: ingress, Listeners: [{Port: %d, Protocol: http, Services: [{Name: api, Hosts: [app]}]}]}`, p)
	f.Ingress("ingress", "Address: 127.0.0.1, Proxy: {Config: {"+limit+"}}")
	f.route("shop", "Rules: [{Services: [{Name: api}]}]")
	_, edge := f.httpGateway(limit)
	for name, address := range map[string]string{"ingress": ingress, "edge": edge} {
		awaitAnswer(t, f.Mesh, "explain "+name+" api", 0, "10 at once")
		expectBurst(t, "the requests to "+name, 10, func() bool { return h.Get(address, "/").Status != 429 })
	}

	f.put(`{Kind: service-defaults, Name: api, Protocol: http,
		RateLimits: {InstanceLevel: {RequestsPerSecond: 1, RequestsMaxBurst: 7, Routes: [{PathRegex: "/id/[0-9]+", RequestsPerSecond: 1, RequestsMaxBurst: 15}]}}}`)
	api.AwaitAdmin("/config_dump?resource=dynamic_listeners&mask=active_state", "local_ratelimit", true)
	api.AwaitStat(`listener_manager\.listener_create_success`, 2)
	call := requestAs(t, f.Mesh, "web", api, 429)
	expectBurst(t, "the requests under RateLimits", 7, call("/"))
	expectBurst(t, "those of its route", 15, call("/id/4"))
}

func TestADetourGetsAroundNoRateLimit(t *testing.T) {
	m := startPlain(t)
	for i, c := range []struct{ path, limit string }{
		{"//login", "rules: [{path_prefix: /login, requests_per_second: 1, burst: 5}]"},
		{"/%72eset", `rules: [{path_regex: "/reset.*", requests_per_second: 1, burst: 5}]`},
		{"/static/../login", "rules: [{path_prefix: /static, requests_per_second: 1000}, {path_exact: /login, requests_per_second: 1, burst: 5}]"},
		{"/static/../other", "requests_per_second: 1, burst: 5, rules: [{path_prefix: /static, requests_per_second: 1000}]"},
	} {
		name := fmt.Sprint("api-", i)
		api := m.Sidecar(h.Service{Name: name, App: h.HTTPApp(t, name), Proxy: "Config: {protocol: http, xds_rate_limit: {" + c.limit + "}}"})
		web := requestAs(t, m, "web", api, 429)
		expectBurst(t, "the requests for "+c.path, 5, web(c.path))
		equal(t, "a plain request passes after "+c.path, web("/static")(), true)
	}
}
