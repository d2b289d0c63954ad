package e2e

import (
	"fmt"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// seenBy returns what the app behind a sidecar sees of a request from the mesh.
func seenBy(t *testing.T, consul *h.Consul, port int, app string, request h.Request) (seen h.Seen) {
	t.Helper()
	leaf := leafOf(t, consul, "web")
	h.Eventually(t, app+" to answer", func() error {
		conn, _, err := dialMesh(h.Local(port), leaf)
		if err != nil {
			return err
		}
		defer conn.Close()
		reply := conn.Do(request)
		seen = reply.Seen
		return reply.From(app)
	})
	return seen
}

func TestTheClientCertHeaderReachesAppsOnlyBeforeConsulStoppedThat(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{})
	const header = "X-Forwarded-Client-Cert"
	for i, c := range []struct {
		version   string
		forwarded map[string]bool
	}{
		{"2.0.0", map[string]bool{"http": true}},
		{"2.0.1", map[string]bool{"http": false, "grpc": true}},
		{"2.0.3", map[string]bool{"grpc": false}},
	} {
		f := newPosingFront(t, consul, pose{version: c.version})
		for protocol, forwarded := range c.forwarded {
			name := fmt.Sprint(protocol, i)
			sidecar := f.Sidecar(h.Service{Name: name, App: h.HTTPApp(t, name), Proxy: "Config: {protocol: " + protocol + "}"})
			got := seenBy(t, consul, sidecar.Port, name, h.Request{Headers: []string{header + ": forged"}}).Header.Get(header)
			if forwarded && !strings.Contains(got, "/svc/web") || !forwarded && got != "" {
				t.Errorf("on %s, a %s app gets %.80q", c.version, protocol, got)
			}
		}
	}
}

// ownHTTPListener is an envoy_public_listener_json that passes all requests to the app.
const ownHTTPListener = `{"@type": "type.googleapis.com/envoy.config.listener.v3.Listener",
		"filter_chains": [{"filters": [{"name": "envoy.filters.network.http_connection_manager", "typed_config": {
		"@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager", "stat_prefix": "mine",
		"route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [{"match": {"prefix": "/"}, "route": {"cluster": "local_app"}}]}]},
		"http_filters": [{"name": "envoy.filters.http.router",
		"typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"}}]}}]}]}`

func TestAnOverridesHTTPChainsNormalizePathsOnANewerConsul(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{})
	for i, c := range []struct{ version, path string }{{"1.19.0", "/x/../admin"}, {"2.0.3", "/admin"}} {
		f := newPosingFront(t, consul, pose{version: c.version})
		name := fmt.Sprint("api", i)
		config := fmt.Sprintf("Config: {protocol: http, envoy_public_listener_json: %q}", ownHTTPListener)
		sidecar := f.Sidecar(h.Service{Name: name, App: h.HTTPApp(t, name), Proxy: config})
		equal(t, "the path on "+c.version, seenBy(t, consul, sidecar.Port, name, h.Request{Path: "/x/../admin"}).Path, c.path)
		sidecar.AwaitStat(`http\.mine\.downstream_rq_total`, 1)
	}
}
