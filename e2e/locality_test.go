package e2e

import (
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// nearby starts a sidecar of "api" on a node of its own, and returns a function that sets its health.
func nearby(t *testing.T, m *h.Mesh, name, nodeMeta, serviceMeta string) (setHealth func(status string)) {
	t.Helper()
	p, app := h.FreePort(t), h.HTTPApp(t, name)
	setHealth = func(status string) {
		m.Catalog(`{Node: %s, Address: 127.0.0.1, NodeMeta: {%s}, Check: {CheckID: alive, Name: alive, Status: %s},
			Service: {Kind: connect-proxy, ID: %[1]s, Service: api-sidecar-proxy, Port: %[4]d, Meta: {%s}, Proxy: {DestinationServiceName: api, LocalServicePort: %d}}}`,
			name, nodeMeta, status, p, serviceMeta, app.Port)
	}
	setHealth("passing")
	m.Bootstrapped("--proxy-id", name).AwaitReady()
	return setHealth
}

func TestCallsPreferTheCallersZoneAndThenItsRegion(t *testing.T) {
	m := start(t, h.ConsulOptions{Config: map[string]any{"node_meta": map[string]string{"az": "a", "region": "east"}}})
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	same := nearby(t, m, "same", "az: A, region: east", "")
	near := nearby(t, m, "near", "az: b, region: east", "")
	nearby(t, m, "far", "az: a, region: west", "")
	p, address := port(t)
	m.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"api": p}, Proxy: "Config: {xds_locality: {zone_key: az}}"})
	web := h.Request{Address: address}
	awaitApps(t, h.Request{Address: caller(t, m, "cron", "api")}, "far", "near", "same")
	awaitApps(t, web, "same")
	awaitAnswer(t, m, "explain web api", 0, `the 1 in the zone "a" take all calls`)
	underLoad(t, func() error { return web.Do().Is(200) }, func() {
		same("critical")
		awaitApps(t, web, "near")
		awaitAnswer(t, m, "explain web api", 0, `in the region "east"`)
		near("critical")
		awaitApps(t, web, "far")
		// A failover comes after the farthest instance.
		m.Write(`{Kind: service-resolver, Name: api, Failover: {"*": {Service: spare}}}`)
		near("passing")
		awaitApps(t, web, "near")
		same("passing")
		awaitApps(t, web, "same")
	})
}

func TestPrioritizeByLocalityGoesByTheLocalityOfInstances(t *testing.T) {
	f := startNewer(t)
	f.put(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}, PrioritizeByLocality: {Mode: failover}}`)
	same := nearby(t, f.Mesh, "same", "", "locality: east/a")
	nearby(t, f.Mesh, "near", "", "locality: east/b")
	nearby(t, f.Mesh, "far", "", "locality: west/a")
	p, address := port(t)
	f.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"api": p}, Both: "Meta: {locality: east/a}"})
	awaitApps(t, h.Request{Address: address}, "same")
	same("critical")
	awaitApps(t, h.Request{Address: address}, "near")
	f.put(`{Kind: service-resolver, Name: api, PrioritizeByLocality: {Mode: none}}`)
	awaitApps(t, h.Request{Address: address}, "far", "near")
}
