package e2e

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// newer is the Consul that the front poses as where its version does not matter.
var newer = pose{version: "1.22.0"}

// meshReader is the flag that gives xds a token which can read routes and providers.
func meshReader(t *testing.T, consul *h.Consul) []string {
	t.Helper()
	token := consul.NewToken(h.ReadPolicy + ` mesh = "read" agent_prefix "" { policy = "read" }`).SecretID
	return []string{"--consul-token-file", h.WriteFile(t, "token", token)}
}

// startNewer has no ACLs, and allows all calls by default.
func startNewer(t *testing.T, args ...string) *front {
	t.Helper()
	return startPosing(t, h.ConsulOptions{}, newer, args...)
}

// apiGateway registers the gateway "edge" with some config, and starts its Envoy. The real Consul's agent takes no such kind.
func (f *front) apiGateway(config string, args ...string) *h.Envoy {
	f.t.Helper()
	f.Catalog(`{Node: border, Address: 127.0.0.1, Service: {Kind: api-gateway, ID: edge, Service: edge, Address: 127.0.0.1, Port: 1, Proxy: {Config: {%s}}}}`, config)
	envoy := f.Bootstrapped(append(args, "--proxy-id", "edge")...)
	envoy.AwaitReady()
	return envoy
}

// httpGateway also gives it one HTTP listener, whose address it returns.
func (f *front) httpGateway(config string) (*h.Envoy, string) {
	f.t.Helper()
	p, address := port(f.t)
	f.put(`{Kind: api-gateway, Name: edge, Listeners: [{Name: web, Port: %d, Protocol: http}]}`, p)
	return f.apiGateway(config), address
}

// route writes an http-route of the gateway, with more YAML fields.
func (f *front) route(name, fields string) {
	f.t.Helper()
	f.put(`{Kind: http-route, Name: %s, Parents: [{Kind: api-gateway, Name: edge}], %s}`, name, fields)
}

func TestAnAPIGatewayRoutesByEveryMatchAndExplainAgrees(t *testing.T) {
	f := startNewer(t)
	startHTTPServices(t, f.Mesh, "a", "b")
	_, address := f.httpGateway("")
	h.Check(t, h.Get(address, "/").Is(404))
	rule := func(service, matches string) string {
		return fmt.Sprintf("{Services: [{Name: %s}], Matches: [%s]},", service, matches)
	}
	f.route("exact-host", "Hostnames: [WWW.shop.test], Rules: ["+rule("b", "{Path: {Match: prefix, Value: /only}}")+"]")
	f.route("pattern", `Hostnames: ["*.shop.test"], Rules: [`+rule("a", "")+"]")
	f.route("y-tie", "Rules: ["+rule("a", "{Path: {Match: prefix, Value: /tie}}")+"]")
	f.route("z-rest", "Rules: ["+
		rule("b", "{Path: {Match: prefix, Value: /tie}}")+
		rule("a", "{Path: {Match: prefix, Value: /dev}}")+
		rule("b", "{Path: {Match: prefix, Value: /dev}, Query: [{Match: exact, Name: v, Value: '2'}]}")+
		rule("a", "{Path: {Match: prefix, Value: /dev}, Headers: [{Match: present, Name: X-Old}]}")+
		rule("b", "{Path: {Match: exact, Value: /dev/null}}, {Path: {Match: regex, Value: '/id/[0-9]+'}, Method: PUT}")+
		rule("b", "{Headers: [{Match: exact, Name: x-a, Value: a}, {Match: prefix, Name: x-b, Value: b}, {Match: suffix, Name: x-c, Value: c}, {Match: regex, Name: x-d, Value: d+}]}")+
		rule("a", "{Query: [{Match: regex, Name: n, Value: '[0-9]+'}, {Match: present, Name: m}]}")+
		rule("b", "{Path: {Match: exact, Value: /anonymous}, Headers: [{Match: present, Name: x-user, Invert: true}]}")+"]")
	awaitApp(t, h.Request{Address: address, Path: "/dev"}, "a")
	awaitAnswer(t, f.Mesh, "explain edge b --path /dev/null", 0, `rule 5 of http-route "z-rest"`)
	for call, want := range map[string]string{
		"GET /only|Host: www.shop.test:8080":       "b",
		"GET /other|Host: www.shop.test":           "",
		"GET /only|Host: api.shop.test":            "a",
		"GET /tie":                                 "a",
		"GET /deviate":                             "a",
		"GET /dev?v=2":                             "b",
		"GET /dev?v=2|X-Old: 1":                    "a",
		"GET /dev/null|X-Old: 1":                   "b",
		"PUT /id/42":                               "b",
		"GET /id/42":                               "",
		"GET /|x-a: a|x-b: be|x-c: arc|x-d: ddd":   "b",
		"GET /|x-a: a|x-b: be|x-c: arc|x-d: daddy": "",
		"GET /?n=7&m":                              "a",
		"GET /?n=x&m":                              "",
		"GET /anonymous":                           "b",
		"GET /anonymous|x-user: u":                 "",
	} {
		request := parseCall(address, call)
		request.Authority = "any.test"
		if last := len(request.Headers) - 1; last >= 0 && strings.HasPrefix(request.Headers[last], "Host: ") {
			request.Authority, request.Headers = strings.TrimPrefix(request.Headers[last], "Host: "), request.Headers[:last]
		}
		reply := request.Do()
		equal(t, "who answers "+call, reply.Seen.App, want)
		equal(t, call+" gets 404", reply.Status == 404, want == "")
		request.Headers = append(request.Headers, "Host: "+request.Authority)
		for _, service := range []string{"a", "b"} {
			e := explained(t, f.Mesh, "edge", service, request)
			equal(t, fmt.Sprintf("that %s reaches %s, by %v,", call, service, e.Steps), e.Result == "ok", service == want)
		}
	}
}

func TestAnAPIGatewayAppliesFiltersAndWeights(t *testing.T) {
	f := startNewer(t)
	startHTTPServices(t, f.Mesh, "a", "b")
	edge, address := f.httpGateway("envoy_suppress_envoy_headers: true")
	f.route("shop", `Rules: [
		{Matches: [{Path: {Match: prefix, Value: /v1}}, {Path: {Match: regex, Value: "/old/[a-z]+"}}],
			Filters: {URLRewrite: {Path: /}, Headers: [{Add: {X-List: b}, Set: {X-Set: new}, Remove: [X-Gone]}]},
			ResponseFilters: {Headers: [{Set: {X-Rule: "1"}}]},
			Services: [{Name: a, Filters: {Headers: [{Set: {X-To: a}}]}, ResponseFilters: {Headers: [{Add: {X-From: a}}]}}]},
		{Matches: [{Path: {Match: prefix, Value: /retry}}], Filters: {RetryFilter: {NumRetries: 2, RetryOnStatusCodes: [409]}}, Services: [{Name: a}]},
		{Matches: [{Path: {Match: prefix, Value: /slow}}], Filters: {TimeoutFilter: {RequestTimeout: 200ms}}, Services: [{Name: a}]},
		{Services: [{Name: a, Weight: 3}, {Name: b}]}]`)
	reply := awaitApp(t, h.Request{Address: address, Path: "/v1/x?q=1", Headers: []string{"X-List: a", "X-Set: old", "X-Gone: 1"}}, "a")
	equal(t, "the path", reply.Seen.Path, "/x?q=1")
	seen := reply.Seen.Header
	equal(t, "the request's headers", fmt.Sprint(seen["X-List"], seen["X-Set"], seen["X-Gone"], seen["X-To"], seen["X-Forwarded-For"]), "[a b] [new] [] [a] [127.0.0.1]")
	equal(t, "the response's headers", fmt.Sprint(reply.Header["X-Rule"], reply.Header["X-From"], reply.Header["Server"]), "[1] [a] []")
	equal(t, "the path after an expression", h.Get(address, "/old/x?q=1").Seen.Path, "/?q=1")
	equal(t, "its route", explained(t, f.Mesh, "edge", "a", h.Request{Path: "/old/x"}).Steps[2].Text,
		`GET /old/x takes rule 1 of http-route "shop" (expression /old/[a-z]+) to a, as /`)

	h.Check(t, h.Get(address, "/retry?status=409").Is(409))
	equal(t, "the retries", edge.Stat(`\.upstream_rq_retry$`), 2)
	h.Check(t, h.Get(address, "/slow?sleep=20s").Is(504))

	awaitApps(t, h.Request{Address: address}, "a", "b")
	// The bounds are six standard deviations from 100.
	if got := spread(h.Request{Address: address}, 400); got["b"] < 48 || got["b"] > 152 || len(got) != 2 {
		t.Errorf("weights of 3 and 1 give %v", got)
	}
}

func TestARouteIsServedOnlyWhileConsulAcceptsIt(t *testing.T) {
	f := startNewer(t)
	startHTTPServices(t, f.Mesh, "a")
	_, address := f.httpGateway("")
	awaitAnswer(t, f.Mesh, "explain edge a", 1, `no route of "edge" leads to "a"`)
	const rules = "Rules: [{Services: [{Name: a}]}]"
	for reason, conditions := range map[string]string{
		"InvalidDiscoveryChain": `{Type: Accepted, Status: "False", Reason: InvalidDiscoveryChain}`,
		"FailedToBind":          `{Type: Accepted, Status: "True"}, {Type: Bound, Status: "False", Reason: FailedToBind, Resource: {Kind: api-gateway, Name: edge}}`,
	} {
		f.route("shop", rules)
		awaitApp(t, h.Request{Address: address}, "a")
		f.route("shop", rules+", Status: {Conditions: ["+conditions+"]}")
		awaitStatus(t, h.Request{Address: address}, 404)
		f.XDS.AwaitProblem("unreachable", "shop", reason)
		awaitAnswer(t, f.Mesh, "explain edge a", 1, `http-route "shop"`, reason)
	}
}

func TestRouteEditsCutNoConnection(t *testing.T) {
	f := startNewer(t)
	startHTTPServices(t, f.Mesh, "a", "b")
	for _, name := range []string{"old", "new"} {
		f.put(`{Kind: service-defaults, Name: %s, Protocol: tcp}`, name)
		f.Sidecar(h.Service{Name: name, App: h.TCPApp(t, name)})
	}
	httpPort, httpAddress := port(t)
	tcpPort, tcpAddress := port(t)
	f.put(`{Kind: api-gateway, Name: edge, Listeners: [{Name: web, Port: %d, Protocol: http}, {Name: db, Port: %d, Protocol: tcp}]}`, httpPort, tcpPort)
	routeTo := func(httpService, tcpService string) {
		f.route("shop", "Rules: [{Services: [{Name: "+httpService+"}]}]")
		f.put(`{Kind: tcp-route, Name: db, Parents: [{Name: edge, SectionName: db}], Services: [{Name: %s}]}`, tcpService)
	}
	routeTo("a", "old")
	edge := f.apiGateway("")
	awaitApp(t, h.Request{Address: httpAddress}, "a")
	awaitPing(t, local, tcpAddress, "old")
	awaitAnswer(t, f.Mesh, "explain edge old", 0, `tcp-route "db" leads to old`)
	requests, bytes := hold(t, local, httpAddress), hold(t, local, tcpAddress)
	h.Check(t, bytes.Ping("old"))
	changes := edge.Stat(`listener_manager\.listener_modified`)

	underLoad(t, func() error {
		err := local.Ping(tcpAddress, "old")
		if err != nil && strings.Contains(err.Error(), `"new\n" answered`) {
			err = nil
		}
		return cmp.Or(err, requests.Do(h.Request{}).Is(200))
	}, func() {
		routeTo("b", "new")
		awaitApp(t, h.Request{Address: httpAddress}, "b")
		awaitPing(t, local, tcpAddress, "new")
		edge.AwaitAdmin("/clusters", "old.default", false)
	})
	h.Check(t, bytes.Ping("old"))
	h.Check(t, requests.Do(h.Request{}).From("b"))
	equal(t, "the changes of listeners", edge.Stat(`listener_manager\.listener_modified`), changes)
}

func TestTheKindsOfANewerConsulFollowItsLeader(t *testing.T) {
	f := startNewer(t, "--consul-wait", "1s")
	startHTTPServices(t, f.Mesh, "a", "b")
	_, address := f.httpGateway("")
	f.route("shop", "Rules: [{Services: [{Name: a}]}]")
	awaitApp(t, h.Request{Address: address}, "a")

	// Under an older leader the routes stay, and other entries keep changing.
	f.newerKinds.unknown.Store(true)
	f.Write(`{Kind: service-resolver, Name: a, Redirect: {Service: b}}`)
	awaitApp(t, h.Request{Address: address}, "b")
	f.XDS.Restart()
	awaitAnswer(t, f.Mesh, "status", 1, "no api-gateway config entry")
	f.newerKinds.unknown.Store(false)
	awaitAnswer(t, f.Mesh, "explain edge a", 0, `http-route "shop"`)
	awaitApp(t, h.Request{Address: address}, "b")
}

func TestNoSpellingGetsAroundAGuardedRuleOfAnAPIGateway(t *testing.T) {
	f := startNewer(t)
	startHTTPServices(t, f.Mesh, "a")
	_, address := f.httpGateway("")
	f.route("shop", `Rules: [{Services: [{Name: a}]},
		{Matches: [{Path: {Match: prefix, Value: /admin}}, {Path: {Match: exact, Value: /me@home}}], Filters: {JWT: {Providers: [{Name: okta}]}}, Services: [{Name: a}]},
		{Matches: [{Path: {Match: regex, Value: "/pay.*"}}], Filters: {ExtAuthz: {Enabled: true}}, Services: [{Name: a}]}]`)
	awaitApp(t, h.Request{Address: address}, "a")
	for _, path := range []string{"/admin", "//admin", "/%61dmin", "/x/../admin", "/x%2f..%2fadmin", "/me%40home", "/pay", "/p%61y"} {
		equal(t, "the status for "+path, h.Get(address, path).Status, 403)
	}
	h.Check(t, h.Get(address, "/a%20b?next=https://c/../%61").From("a"))
	awaitAnswer(t, f.Mesh, "explain edge a --path /admin", 1, "403", "rule 2", "JWT rules on a gateway")
	awaitAnswer(t, f.Mesh, "explain edge a --path /pay", 1, "403", "no ext-authz extension", "ProxyType")
	awaitAnswer(t, f.Mesh, "explain edge a --path //admin", 1, "403", "could read this one as another")
	awaitAnswer(t, f.Mesh, "explain edge a --path /open", 0)
}
