package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// explainedCall is a real request, and the names under which xds explain is asked about it.
type explainedCall struct {
	t                   *testing.T
	m                   *h.Mesh
	source, destination string
	h.Request
}

func (c explainedCall) explain() (e explanation, o outcome) {
	args := []string{"explain", c.source, c.destination, "--json", "--path", c.Path, "--method", c.Method}
	for _, header := range c.Headers {
		args = append(args, "--header", header)
	}
	o = ask(c.t, c.m, args...)
	_ = json.Unmarshal([]byte(o.stdout), &e) // the callers check the exit code
	return e, o
}

func (c explainedCall) works() {
	c.t.Helper()
	h.Eventually(c.t, "the call to work", func() error {
		if got := spread(c.Request, 10); len(got) != 1 || c.Do().Is(200) != nil {
			return fmt.Errorf("got %v", got)
		}
		_, o := c.explain()
		return o.is(0)
	})
}

// turnedAway returns nil if a proxy took the request, and answered with an error or closed the connection.
func turnedAway(reply h.Reply) error {
	if reply.Status >= 400 {
		return reply.Err
	}
	return h.Closed(reply.Err)
}

func nobodyListens(reply h.Reply) error { return h.NobodyListens(reply.Err) }

// failsAt waits until a proxy turns real calls away and the last step names the cause. It returns that step's fix.
func (c explainedCall) failsAt(name, cause string) (fix string) {
	c.t.Helper()
	return c.failsWith(turnedAway, name, cause)
}

// failsWith is failsAt for calls that show another symptom.
func (c explainedCall) failsWith(symptom func(h.Reply) error, name, cause string) (fix string) {
	c.t.Helper()
	h.Eventually(c.t, "the call to fail because "+cause, func() error {
		if err := symptom(c.Do()); err != nil {
			return err
		}
		e, o := c.explain()
		if err := o.is(1); err != nil {
			return err
		}
		last := e.Steps[len(e.Steps)-1]
		if fix = last.Fix; last.Name != name || last.Result != "broken" || !strings.Contains(last.Text, cause) || fix == "" {
			return fmt.Errorf("the last step is %+v", last)
		}
		return nil
	})
	return fix
}

// webAndAPI is a call that works.
func webAndAPI(t *testing.T, m *h.Mesh) (c explainedCall, web, callee h.Service, ports [2]int) {
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	m.Intend("api", "web allow")
	upstream, address := port(t)
	web, callee = h.Service{Name: "web", Upstreams: map[string]int{"api": upstream}}, h.Service{Name: "api", App: h.HTTPApp(t, "api")}
	ports = [2]int{m.Sidecar(web).Port, m.Sidecar(callee).Port}
	c = explainedCall{t, m, "web", "api", h.Request{Address: address, Method: "GET", Path: "/orders"}}
	c.works()
	return c, web, callee, ports
}

func TestExplainFindsTheIntentionThatDenies(t *testing.T) {
	need(t, "curl")
	m := start(t, h.ConsulOptions{ACL: true})
	c, _, callee, ports := webAndAPI(t, m)
	applyFix := func(fix string) {
		runIn(t, "", []string{"CONSUL_HTTP_ADDR=" + m.HTTP, "CONSUL_HTTP_TOKEN=" + m.Token}, "sh", "-c", fix)
		c.works()
	}
	m.Delete("service-intentions", "api")
	applyFix(c.failsAt("intention", `with no intention from "web" to "api", the default denies`))
	m.Intend("api", "* deny")
	applyFix(c.failsAt("intention", `the intention from "*" to "api" denies`))
	m.Intend("api", "web deny")
	applyFix(c.failsAt("intention", `the intention from "web" to "api" denies`))

	m.Write(`{Kind: service-intentions, Name: api, Sources: [{Name: web, Permissions: [
		{Action: deny, HTTP: {PathPrefix: /admin}}, {Action: allow, HTTP: {Methods: [GET]}}]}]}`)
	post := c
	post.Method = "POST"
	post.failsAt("intention", "no permission")
	c.works()
	// The callee judges the path as the router has rewritten it.
	m.Write(`{Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /orders}}, Destination: {PrefixRewrite: /admin}}]}`)
	c.failsAt("intention", `permission 1 (prefix /admin) of the intention from "web" to "api" denies GET /admin`)
	m.Delete("service-router", "api")
	c.works()

	callee.Proxy = "Config: {protocol: tcp}"
	m.RegisterService(callee, ports[1])
	c.failsAt("intention", "it has HTTP permissions but this proxy's protocol is tcp")

	m.Sidecar(h.Service{Name: "next", App: h.HTTPApp(t, "next")})
	m.Write(`{Kind: service-resolver, Name: api, Redirect: {Service: next}}`)
	applyFix(c.failsAt("intention", `from "web" to "next"`))
}

func TestExplainFindsWhereARouteEndsInNothing(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	c, _, _, _ := webAndAPI(t, m)
	for _, broken := range []struct{ kind, entry, cause string }{
		{"service-resolver", `DefaultSubset: v2, Subsets: {v2: {Filter: "Service.Meta.version == 2"}}`, `there is no instance of "api" where Service.Meta.version == 2`},
		{"service-splitter", `Splits: [{Weight: 70}, {Weight: 30, Service: apy}]`, `for 30% of calls, Consul has no instance of "apy"; did you mean "api"?`},
		{"service-router", `Routes: [{Match: {HTTP: {PathExact: /orders}}, Destination: {Service: legacy}}]`, `"legacy" has no sidecar`},
	} {
		plainService(t, m.Consul, "legacy", "legacy", "")
		m.Write(`{Kind: %s, Name: api, %s}`, broken.kind, broken.entry)
		c.failsAt("instances", broken.cause)
		m.Delete(broken.kind, "api")
		c.works()
	}

	h.Check(t, m.Put("/v1/agent/check/register", `{Name: "disk space", ServiceID: api-sidecar-proxy, TTL: 1h}`))
	c.failsAt("instances", `"api-sidecar-proxy" on "node-1" fails "disk space"`)
	m.Sidecar(h.Service{Name: "spare", App: h.HTTPApp(t, "spare")})
	m.Intend("spare", "web allow")
	m.Write(`{Kind: service-resolver, Name: api, Failover: {"*": {Service: spare}}}`)
	c.works()
	h.Check(t, ask(t, m, "explain", "web", "api").is(0, `instances of "spare" are healthy, and take the calls by failover`))
}

func TestExplainFindsWhatIsWrongWithAProxy(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	c, web, callee, ports := webAndAPI(t, m)
	m.RegisterService(h.Service{Name: "web", Upstreams: map[string]int{"apii": web.Upstreams["api"]}}, ports[0])
	c.failsAt("upstream", `"web" has no upstream for "api", but one for "apii", which does not exist`)
	m.RegisterService(h.Service{Name: "web", Upstreams: map[string]int{"api": ports[0]}}, ports[0])
	c.failsWith(nobodyListens, "upstream", "the public listener already listens on")
	m.RegisterService(web, ports[0])
	c.works()

	m.RegisterService(h.Service{Name: "api"}, ports[1])
	c.failsAt("callee", "has no local port")
	m.RegisterService(callee, ports[1])
	c.works()

	m.Intend("api", "* allow")
	from := func(name string) (explainedCall, h.Service) {
		p, address := port(t)
		return explainedCall{t, m, name, "api", h.Request{Address: address}}, h.Service{Name: name, Upstreams: map[string]int{"api": p}}
	}
	c, s := from("stranger")
	m.Proxy(m.RegisterService(s, h.FreePort(t)), h.EnvoyOptions{Token: m.ServiceToken("web")})
	equal(t, "the fix", c.failsWith(nobodyListens, "source", `lacks service:write on "stranger"`),
		"restart its Envoy with a token from: consul acl token create -service-identity stranger")

	c, s = from("forgotten")
	m.Bootstrapped("--proxy-id", m.RegisterService(s, h.FreePort(t)), "--token", "11111111-2222-3333-4444-555555555555")
	c.failsWith(nobodyListens, "source", "has no configuration")
	listed := awaitAnswer(t, m, "status forgotten-sidecar-proxy", 1, "forgotten-sidecar-proxy connect-proxy forgotten node-1")
	equal(t, "it is also listed as absent", strings.Contains(listed.stdout, "absent"), false)

	c, s = from("narrow")
	s.Token = m.NewToken(`service_prefix "narrow" { policy = "write" } node_prefix "" { policy = "read" }`).SecretID
	m.Sidecar(s)
	c.failsAt("instances", `the proxy's token may not read "api"`)

	c, s = from("crowded")
	squatter := local.Listen(t, c.Address)
	h.ServeHTTP(t, "squatter", squatter)
	id := m.RegisterService(s, h.FreePort(t))
	crowded := m.Proxy(id, h.EnvoyOptions{Token: m.ServiceToken("crowded")})
	crowded.MayReject = true
	c.failsWith(func(reply h.Reply) error { return reply.From("squatter") }, "upstream", "Address already in use")
	awaitAnswer(t, m, "status "+id, 1, "serving synced synced synced rejected", "has rejected listeners", "cannot bind")
	h.Check(t, squatter.Close())
	c.works()
	awaitAnswer(t, m, "status "+id, 0, "serving synced synced synced synced")

	crowded.Kill()
	awaitAnswer(t, m, "explain crowded api", 2, "has no TCP check to show that it runs", "cannot tell")
	h.Check(t, m.Client.Agent().CheckRegister(&api.AgentCheckRegistration{
		Name: "listening", ServiceID: id, AgentServiceCheck: api.AgentServiceCheck{TCP: c.Address, Interval: "1s"},
	}))
	c.failsWith(nobodyListens, "source", `is not connected here, and its check "listening" fails`)

	c, _ = from("ghost")
	m.Bootstrapped("--proxy-id", "ghost", "--token", m.ServiceToken("ghost"))
	awaitAnswer(t, m, "status", 1, "ghost is waiting: no proxy in the catalog")
	c.failsWith(nobodyListens, "source", "no proxy in the catalog has its node.id")
}

func TestExplainStartsAtGatewaysAndOwnEnvoys(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	plainService(t, m.Consul, "legacy", "legacy", "")
	listener, address := port(t)
	publish := func(service string) {
		m.Write(`{Kind: ingress-gateway, Name: door, Listeners: [{Port: %d, Protocol: http, Services: [{Name: %s, Hosts: [%[2]s.test]}]}]}`, listener, service)
	}
	publish("legacy")
	m.Ingress("door", "")
	toAPI := explainedCall{t, m, "door", "api", h.Request{Address: address, Authority: "api.test"}}
	toLegacy := explainedCall{t, m, "door", "legacy", h.Request{Address: address, Authority: "legacy.test"}}
	toAPI.failsAt("upstream", `no listener of "door" leads to "api"`)
	toLegacy.failsAt("instances", "has no sidecar")
	m.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: legacy}]}`)
	terminating(t, m, "egress", h.EnvoyOptions{})
	toLegacy.works()
	h.Check(t, m.Client.Agent().EnableServiceMaintenance("legacy", ""))
	toLegacy.failsAt("callee", `behind the gateway, no instance of "legacy" is healthy`)
	h.Check(t, m.Client.Agent().DisableServiceMaintenance("legacy"))
	publish("api")
	toAPI.works()
	h.Check(t, ask(t, m, "explain", " DOOR", "Api.virtual.consul").is(0, "dial "+address+" with Host: api.test", "can call"))

	_, call := gateway(t, m, "delta", "--identity", "edge", "--services", "legacy.service.consul")
	fix := explainedCall{t, m, "edge", "api", call("api")}.failsAt("upstream", `has no cluster for "api"`)
	equal(t, "the fix", fix, "add api.virtual.consul to node.metadata.xds.services")
	m.Intend("*", "* deny")
	explainedCall{t, m, "edge", "legacy", call("legacy")}.works()
	_, call = gateway(t, m, "sotw", "--identity", "wide", "--services", "*.virtual.consul")
	explainedCall{t, m, "wide", "api", call("api")}.failsAt("intention", `the intention from "*" to "*" denies`)

	h.Check(t, ask(t, m, "explain", "egress", "legacy").is(2, "name the caller as the source"))
	h.Check(t, ask(t, m, "explain", "door", "api-sidecar-proxy").is(2, `did you mean "api"?`))
	h.Check(t, ask(t, m, "explain", "dor", "api").is(2, `did you mean "door"?`))
	h.Check(t, ask(t, m, "explain", "door", "legasy").is(2, `did you mean "legacy"?`))
	h.Check(t, ask(t, m, "explain", "door", "api", "--header", "oops").is(2, "'Name: value'"))
	h.Check(t, ask(t, m, "explain", "door").is(2, "accepts 2 arg"))
}

func TestExplainTakesTheRouteThatEnvoyTakes(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	m.Write(`{Kind: service-router, Name: api, Routes: [
		{Match: {HTTP: {PathPrefix: /v1, Methods: [PUT]}}, Destination: {Service: other, PrefixRewrite: /}},
		{Match: {HTTP: {PathRegex: '/n/\d+'}}, Destination: {Service: other}},
		{Match: {HTTP: {PathExact: /q, QueryParam: [{Name: a, Exact: "1"}, {Name: b, Present: true}]}}, Destination: {Service: other}},
		{Match: {HTTP: {PathExact: /text, Header: [{Name: x-a, Prefix: ab, Invert: true}]}}, Destination: {Service: other}},
		{Match: {HTTP: {PathExact: /absent, Header: [{Name: x-a, Present: true, Invert: true}]}}, Destination: {Service: other}},
		{Match: {HTTP: {PathExact: /own, Header: [{Name: x-forwarded-proto, Exact: http}, {Name: x-request-id, Present: true}]}}, Destination: {Service: other}},
		{Match: {HTTP: {Header: [{Name: x-b, Exact: "1,2"}]}}, Destination: {Service: other}}]}`)
	for _, name := range []string{"api", "other"} {
		m.Sidecar(h.Service{Name: name, App: h.HTTPApp(t, name)})
	}
	web := caller(t, m, "web", "api")
	for _, call := range []string{
		"PUT /v1/x", "GET /v1/x", "PUT /V1", "GET /n/12", "GET /n/12x", "GET /n/1?x", "GET /q?a=1&b", "GET /q?a=2&b", "GET /q?a=1", "GET /text",
		"GET /text|x-a: abc", "GET /text|X-A: z", "GET /absent", "GET /absent|x-a: 1", "GET /|x-b: 1,2", "GET /|x-b: 1",
		"GET /own", "GET /own|x-forwarded-proto: https",
	} {
		r := parseCall(web, call)
		seen, want := r.Do().Seen, " to "
		if want += seen.App; seen.Path != r.Path {
			want += ", as " + seen.Path
		}
		if route := explained(t, m, "web", "api", r).Steps[2].Text; !strings.HasSuffix(route, want) {
			t.Errorf("%s goes%s, but is explained as: %s", call, want, route)
		}
	}
}

func TestExplainTakesTheHostThatEnvoyTakes(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	m.Write(`{Kind: service-router, Name: front, Routes: [{Match: {HTTP: {PathPrefix: /hidden}}, Destination: {Service: hidden}}]}`)
	services := []string{"front", "wild", "unnamed", "hidden"}
	for _, name := range services {
		m.Sidecar(h.Service{Name: name, App: h.HTTPApp(t, name)})
	}
	listener, address := port(t)
	m.Write(`{Kind: ingress-gateway, Name: door, Listeners: [{Port: %d, Protocol: http, Services: [
		{Name: front, Hosts: [www.shop.test, "a.test:81"]}, {Name: wild, Hosts: ["*.shop.test", a.test]}, {Name: unnamed}]}]}`, listener)
	m.Ingress("door", "")
	for _, host := range []string{
		"www.shop.test", "WWW.Shop.test:8080", "www.shop.test.", "x.shop.test", "shop.test", "a.test", "a.test:81", "a.test:82",
		"unnamed.ingress.consul", "unnamed.ingress.shop.test", "unnamed",
	} {
		for _, path := range []string{"/", "/hidden"} {
			app := h.Request{Address: address, Authority: host, Path: path}.Do().Seen.App
			for _, name := range services {
				// A call that the router of front sends on is still a call to front.
				reached := name == app || name == "front" && app == "hidden"
				if e := explained(t, m, "door", name, h.Request{Path: path, Headers: []string{"Host: " + host}}); (e.Result == "ok") != reached {
					t.Errorf("%s%s reaches %q, but the way to %q is explained as %+v", host, path, app, name, e)
				}
			}
		}
	}
	h.Check(t, ask(t, m, "explain", "door", "unnamed", "--header", "Host: shop.test").is(1, "the answer is 404", "send Host: unnamed.ingress.*"))
	h.Check(t, ask(t, m, "explain", "door", "hidden").is(1, "takes the default route to front", "send what takes the route for prefix /hidden"))

	m.Write(`{Kind: ingress-gateway, Name: door, TLS: {Enabled: true}, Listeners: [{Port: %d, Protocol: http, Services: [{Name: front}]}]}`, listener)
	awaitAnswer(t, m, "explain door front", 0, "dial "+address+" over TLS")
}
