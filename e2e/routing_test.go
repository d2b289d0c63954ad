package e2e

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// startVersions starts the HTTP service api, with the instances v1 and v2, the service other, and their caller.
func startVersions(t *testing.T, m *h.Mesh) (web string, apps map[string]*h.App) {
	t.Helper()
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	apps = map[string]*h.App{"other": h.HTTPApp(t, "other")}
	m.Sidecar(h.Service{Name: "other", App: apps["other"]})
	for _, id := range []string{"v1", "v2"} {
		apps[id] = h.HTTPApp(t, id)
		m.Sidecar(h.Service{Name: "api", ID: id, App: apps[id], Both: "Meta: {version: " + id + "}"})
	}
	return caller(t, m, "web", "api"), apps
}

const versionSubsets = `Subsets: {v1: {Filter: "Service.Meta.version == v1", OnlyPassing: true}, v2: {Filter: "Service.Meta.version == v2"}}`

func TestRoutersMatchRewriteRetryAndTimeOut(t *testing.T) {
	f := startFront(t, h.ConsulOptions{})
	web, apps := startVersions(t, f.Mesh)
	f.Write(`{Kind: service-resolver, Name: api, DefaultSubset: v1, %s}`, versionSubsets)
	f.Write(`{Kind: service-router, Name: api, Routes: [
		{Match: {HTTP: {PathRegex: "/(?=broken)"}}, Destination: {Service: other}},
		{Match: {HTTP: {PathExact: /exact}}, Destination: {Service: other, PrefixRewrite: /moved}},
		{Match: {HTTP: {PathPrefix: /v2}}, Destination: {ServiceSubset: v2, PrefixRewrite: /}},
		{Match: {HTTP: {PathRegex: '/n/\d+', Methods: [put]}}, Destination: {Service: other}},
		{Match: {HTTP: {Header: [{Name: x-a, Prefix: b}, {Name: x-b, Present: true, Invert: true}]}}, Destination: {Service: other}},
		{Match: {HTTP: {QueryParam: [{Name: a, Exact: "1"}, {Name: b, Present: true}, {Name: c, Regex: "x+"}]}}, Destination: {Service: other}},
		{Match: {HTTP: {PathPrefix: /retry}}, Destination: {Service: other, NumRetries: 2, RetryOnStatusCodes: [409], RetryOnConnectFailure: true}},
		{Match: {HTTP: {PathPrefix: /hasty}}, Destination: {RequestTimeout: 50ms}},
		{Match: {HTTP: {PathPrefix: /headers}}, Destination: {
			RequestHeaders: {Add: {x-add: "100%%"}, Set: {x-set: "%%PROTOCOL%%", x-odd: "%%RESPONSE_CODE:3%% %%HOSTNAME(x)%% %%REQ(a?b?c)%%"}, Remove: [x-drop]}, ResponseHeaders: {Set: {x-reply: "yes"}}}}]}`)
	awaitApp(t, h.Request{Address: web, Path: "/exact"}, "other")
	f.XDS.AwaitProblem("bad_value", "route 1", "RE2")
	for call, want := range map[string]string{
		"GET /": "v1 /", "GET /exact?q": "other /moved?q", "GET /exact/": "v1 /exact/", "GET /v2/x": "v2 /x", "GET /v2": "v2 /",
		"PUT /n/7": "other /n/7", "GET /n/7": "v1 /n/7", "GET /|x-a: bc": "other /", "GET /|x-a: bc|x-b: 1": "v1 /",
		"GET /?a=1&b&c=xx": "other /?a=1&b&c=xx", "GET /?a=1&c=xx": "v1 /?a=1&c=xx",
	} {
		seen := parseCall(web, call).Do().Seen
		equal(t, call, seen.App+" "+seen.Path, want)
	}
	before := apps["other"].Requests.Load()
	h.Check(t, h.Get(web, "/retry?status=409").Is(409))
	equal(t, "attempts", apps["other"].Requests.Load()-before, 3)
	h.Check(t, h.Get(web, "/hasty?sleep=10s").Is(504))
	reply := h.Get(web, "/headers", "x-add: 1", "x-set: 1", "x-drop: 1")
	equal(t, "the request's headers", fmt.Sprint(reply.Seen.Header["X-Add"], reply.Seen.Header["X-Set"], reply.Seen.Header["X-Drop"]), "[1 100%] [HTTP/1.1] []")
	f.XDS.AwaitProblem("bad_value", "x-odd", "HOSTNAME(x)")
	equal(t, "the response's header", reply.Header.Get("X-Reply"), "yes")

	f.writeNewer("", `{Kind: service-router, Name: api, Routes: [
		{Match: {HTTP: {PathPrefix: /Any, CaseInsensitive: true}}, Destination: {Service: other, RetryOn: [retriable-4xx]}},
		{Match: {HTTP: {PathPrefix: /idle}}, Destination: {IdleTimeout: 50ms}}]}`)
	awaitApp(t, h.Request{Address: web, Path: "/aNY"}, "other")
	before = apps["other"].Requests.Load()
	h.Check(t, h.Get(web, "/any?status=409").Is(409))
	equal(t, "attempts", apps["other"].Requests.Load()-before, 2)
	equal(t, "an idle request's answer", h.Get(web, "/idle?sleep=10s").Body, "stream timeout")
	f.writeNewer("", `{Kind: service-resolver, Name: api, RequestTimeout: 50ms}`)
	awaitStatus(t, h.Request{Address: web, Path: "/?sleep=500ms"}, 504)
}

func TestSplittersAndClusterSettingsChangeUnderLoad(t *testing.T) {
	m := startPlain(t)
	web, _ := startVersions(t, m)
	call, held := h.Request{Address: web}, hold(t, local, web)
	underLoad(t, func() error { return errors.Join(call.Do().Is(200), held.Do(call).Is(200)) }, func() {
		for range 2 {
			m.Write(`{Kind: service-resolver, Name: api, %s}`, versionSubsets)
			m.Write(`{Kind: service-splitter, Name: api, Splits: [{Weight: 100, ServiceSubset: v1}, {Weight: 0, ServiceSubset: v2}]}`)
			awaitApps(t, call, "v1")
			m.Write(`{Kind: service-splitter, Name: api, Splits: [{Weight: 50, ServiceSubset: v2},
				{Weight: 50, Service: other, RequestHeaders: {Set: {x-split: other}}}]}`)
			awaitApps(t, call, "other", "v2")
			equal(t, "the split's header", awaitApp(t, call, "other").Seen.Header.Get("X-Split"), "other")
			m.Write(`{Kind: service-resolver, Name: api, ConnectTimeout: 7s, LoadBalancer: {Policy: least_request}, %s}`, versionSubsets)
			m.Write(`{Kind: service-splitter, Name: other, Splits: [{Weight: 100, Service: api, ServiceSubset: v1}]}`)
			awaitApps(t, call, "v1", "v2")
			for _, name := range []string{"api", "other"} {
				m.Delete(api.ServiceSplitter, name)
			}
			m.Write(`{Kind: service-resolver, Name: api, Redirect: {Service: other}}`)
			awaitApps(t, call, "other")
			m.Delete(api.ServiceResolver, "api")
			awaitApps(t, call, "v1", "v2")
		}
	})
}

func TestResolversFailOverAndHash(t *testing.T) {
	m := startPlain(t)
	web, _ := startVersions(t, m)
	call, agent := h.Request{Address: web}, m.Client.Agent()
	m.Write(`{Kind: service-resolver, Name: api, DefaultSubset: v1, Failover: {v1: {Targets: [{ServiceSubset: v2}, {Service: other}]}}, %s}`, versionSubsets)
	awaitApps(t, call, "v1")
	for _, id := range []string{"v1", "v2"} {
		h.Check(t, m.Put("/v1/agent/check/register", fmt.Sprintf(`{Name: %s, ServiceID: %[1]s-sidecar-proxy, TTL: 1h, Status: warning}`, id)))
	}
	awaitApps(t, call, "v2")
	h.Check(t, agent.UpdateTTL("v2", "", api.HealthCritical))
	awaitApps(t, call, "other")
	for _, id := range []string{"v1", "v2"} {
		h.Check(t, agent.UpdateTTL(id, "", api.HealthPassing))
	}
	awaitApps(t, call, "v1")

	for policy, key := range map[string]string{
		`Policy: ring_hash, RingHashConfig: {MinimumRingSize: 2048}, HashPolicies: [{Field: header, FieldValue: x-user}]`: "GET /|x-user: %d",
		`Policy: maglev, HashPolicies: [{Field: query_parameter, FieldValue: user}]`:                                      "GET /?user=%d",
		`Policy: maglev, HashPolicies: [{Field: cookie, FieldValue: user, CookieConfig: {TTL: 1h}}]`:                      "GET /|cookie: user=%d",
	} {
		m.Write(`{Kind: service-resolver, Name: api, LoadBalancer: {%s}}`, policy)
		h.Eventually(t, policy, func() error {
			var chosen []string
			for user := range 24 {
				got := spread(parseCall(web, fmt.Sprintf(key, user)), 3)
				if len(got) != 1 {
					return fmt.Errorf("one user reached %v", got)
				}
				chosen = slices.AppendSeq(chosen, maps.Keys(got))
			}
			if !slices.Contains(chosen, "v1") || !slices.Contains(chosen, "v2") {
				return fmt.Errorf("the users reached %v", chosen)
			}
			return nil
		})
		if strings.Contains(policy, "cookie") {
			equal(t, "a cookie is set", strings.HasPrefix(call.Do().Header.Get("Set-Cookie"), "user="), true)
		}
	}
}

func TestALongRouteTimeoutHoldsAtTheCallee(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	m.Write(`{Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /report}}, Destination: {RequestTimeout: 120s}}]}`)
	m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	web := caller(t, m, "web", "api")
	h.Check(t, h.Get(web, "/report?sleep=16s").From("api"))
	m.Write(`{Kind: service-defaults, Name: api, Protocol: http, LocalRequestTimeoutMs: 50}`)
	m.XDS.AwaitProblem("timeout_cut", "api-sidecar-proxy", "service-router")
	awaitStatus(t, h.Request{Address: web, Path: "/report?sleep=500ms"}, 504)
}

func TestUpstreamsSelectByTagOrPreparedQuery(t *testing.T) {
	m := startPlain(t)
	for _, id := range []string{"primary", "replica"} {
		m.Sidecar(h.Service{Name: "db", ID: id, App: h.TCPApp(t, id), Both: "Tags: [" + id + "]"})
	}
	m.Sidecar(h.Service{Name: "cache", App: h.TCPApp(t, "cache")})
	tagPort, tag := port(t)
	queryPort, query := port(t)
	m.Sidecar(h.Service{Name: "web", Proxy: fmt.Sprintf(`Upstreams: [{DestinationName: db, LocalBindPort: %d, Config: {xds_tag: Primary}},
		{DestinationType: prepared_query, DestinationName: reads, LocalBindPort: %d},
		{DestinationName: db, DestinationPeer: partner, LocalBindPort: %d}]`, tagPort, queryPort, h.FreePort(t))})
	m.XDS.AwaitProblem("lookup_failed", "reads")
	m.XDS.AwaitProblem("bad_peering", "partner")
	definition := &api.PreparedQueryDefinition{Name: "reads", Service: api.ServiceQuery{Service: "db", Tags: []string{"replica"}}}
	var err error
	definition.ID, _, err = m.Client.PreparedQuery().Create(definition, nil)
	h.Check(t, err)
	awaitPing(t, local, query, "replica")
	for range 4 {
		h.Check(t, errors.Join(local.Ping(tag, "primary"), local.Ping(query, "replica")))
	}
	definition.Service = api.ServiceQuery{Service: "cache"}
	_, err = m.Client.PreparedQuery().Update(definition, nil)
	h.Check(t, err)
	awaitPing(t, local, query, "cache")
}

func TestOtherDatacentersAreReachedDirectly(t *testing.T) {
	first := startFront(t, h.ConsulOptions{})
	second := secondDatacenter(t, first.Consul, h.ConsulOptions{}).WithXDS(binary)
	second.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db-dc2")})
	near := first.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db-dc1")})
	equal(t, "requests about dc2 before it is wanted", first.remote.Load(), 0)
	first.Write(`{Kind: service-resolver, Name: far-db, Redirect: {Service: db, Datacenter: dc2}}`)
	first.Write(`{Kind: service-resolver, Name: db, Failover: {"*": {Datacenters: [dc2]}}}`)
	ports := []int{h.FreePort(t), h.FreePort(t), h.FreePort(t), h.FreePort(t)}
	web := first.Sidecar(h.Service{Name: "web", Proxy: fmt.Sprintf(`Upstreams: [{DestinationName: db, Datacenter: dc2, LocalBindPort: %d},
		{DestinationName: far-db, LocalBindPort: %d}, {DestinationName: db, LocalBindPort: %d},
		{DestinationName: gated, Datacenter: dc2, MeshGateway: {Mode: local}, LocalBindPort: %d}]`, ports[0], ports[1], ports[2], ports[3])})
	awaitPing(t, local, h.Local(ports[0]), "db-dc2")
	h.Check(t, errors.Join(local.Ping(h.Local(ports[1]), "db-dc2"), local.Ping(h.Local(ports[2]), "db-dc1")))
	first.XDS.AwaitProblem("no_gateway", "dc1", "it has no mesh gateway")

	// Intentions name a caller in whatever datacenter, for new connections and for open ones.
	p, address := port(t)
	second.Sidecar(h.Service{Name: "cron", Proxy: fmt.Sprintf(`Upstreams: [{DestinationName: db, Datacenter: dc1, LocalBindPort: %d}]`, p)})
	first.Intend("db", "* deny")
	awaitClosed(t, local, address, "db-dc1")
	first.Intend("db", "* deny", "cron allow", "web allow")
	awaitPing(t, local, address, "db-dc1")
	if !h.Classic() {
		near.AwaitAdmin("/config_dump?include_eds&resource=dynamic_endpoint_configs", "/svc/cron", true)
	}
	held := hold(t, local, address)
	h.Check(t, errors.Join(held.Ping("db-dc1"), held.Ping("db-dc1")))
	first.Intend("db", "cron deny")
	h.Eventually(t, "the open connection to end", func() error { return h.Closed(held.Ping("db-dc1")) })
	awaitClosed(t, local, address, "db-dc1")

	first.Deregister(near.ID)
	awaitPing(t, local, h.Local(ports[2]), "db-dc2")
	web.Kill()
	h.Eventually(t, "the watch of dc2 to end", func() error {
		if open := first.remote.Load(); open > 0 {
			return fmt.Errorf("%d are open", open)
		}
		return nil
	})
}

func TestADeadFailoverDatacenterDoesNotFreezeTheLocalInstances(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	m.Intend("*", "* allow")
	old := m.Sidecar(h.Service{Name: "db", ID: "old", App: h.TCPApp(t, "old")})
	web := caller(t, m, "web", "db")
	m.Write(`{Kind: service-resolver, Name: db, Failover: {"*": {Datacenters: [dc9]}}}`)
	m.Sidecar(h.Service{Name: "db", ID: "new", App: h.TCPApp(t, "new")})
	m.Deregister(old.ID)
	awaitPing(t, local, web, "new")
}

func TestAClusterSettingCutsNoTCPConnection(t *testing.T) {
	m := startPlain(t)
	m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db"), Both: "Tags: [primary]"})
	ports := []int{h.FreePort(t), h.FreePort(t)}
	web := m.Sidecar(h.Service{Name: "web", Proxy: fmt.Sprintf(`Upstreams: [{DestinationName: db, LocalBindPort: %d},
		{DestinationName: db, Datacenter: dc1, LocalBindPort: %d, Config: {xds_tag: primary}}]`, ports[0], ports[1])})
	first, second := hold(t, local, h.Local(ports[0])), hold(t, local, h.Local(ports[1]))
	both := func() error { return errors.Join(first.Ping("db"), second.Ping("db")) }
	underLoad(t, both, func() {
		m.Write(`{Kind: service-resolver, Name: db, ConnectTimeout: 7s, Failover: {"*": {Datacenters: [dc9]}}}`)
		web.AwaitAdmin("/config_dump?resource=dynamic_active_clusters", `"connect_timeout": "7s"`, true)
		m.XDS.AwaitProblem("lookup_failed", "dc9")
	})
	h.Check(t, both())
	equal(t, "listener changes", web.Stat(`listener_(modified|in_place_updated)$`), 0)
	m.Deregister("db-sidecar-proxy")
	awaitClosed(t, local, h.Local(ports[0]), "db")
}
