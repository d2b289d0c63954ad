package resolve

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// No metadata gives an invalid resource, or a mesh cluster to an Envoy with no identity.
func FuzzNodeMetadata(f *testing.F) {
	for _, seed := range []string{
		`null`, `true`, `"api"`, `[{}]`, `{"identity": 7, "services": [1, {}]}`, `{"Services": "*.virtual.consul, *.service.consul"}`,
		`{"identity": "edge", "services": ["a%2eb.virtual.consul", "*.virtual.consul", "A*.service.consul.", "api.service.dc1.consul"]}`,
		`{"services": "*.service.consul", "publish": "tags names", "forwarded": ["api.service.v1.subset.consul"], "certificates": [{"cert_file": "a", "key_file": "b"}],
			"defaults": {"retries": 1, "discovery_chain": true, "load_balancer": "maglev", "hash_cookie": "c", "active_health_check": {"path": "/", "interval_ms": "1ns"}},
			"overrides": [{"name": "*", "routes": "a.test/b *.test /", "passive_health_check": {"max_failures": 1}}]}`,
	} {
		f.Add(seed, "API.virtual.consul")
	}
	f.Fuzz(func(t *testing.T, metadata, asked string) {
		var value any
		if json.Unmarshal([]byte(metadata), &value) != nil {
			return
		}
		w := parseWorld(t, "{Sidecars: [api, a.b], DefaultAllow: true}")
		// Protobuf strings are valid UTF-8.
		w.Metadata, w.Asked = map[string]any{"xds": value}, []string{string([]rune(asked))}
		proxy := w.resolve()
		w.translated(t, proxy)
		for _, cluster := range proxy.Clusters {
			if proxy.Identity.IsZero() && len(cluster.Servers) > 0 {
				t.Errorf("%s is a mesh cluster", cluster.Name)
			}
		}
		w.Listeners, w.profile = w.Asked, mesh.Proxyless
		w.translated(t, w.resolve())
	})
}

// No config map gives an invalid resource, removes the public listener or changes who may call.
func FuzzConfigMaps(f *testing.F) {
	for _, seed := range []string{
		`{"protocol": "http", "bind_port": "9001", "limits": [{"max_connections": 1e9}], "xds_upgrades": ["a", 1]}`,
		`{"connect_timeout_ms": "1ns", "local_connect_timeout_ms": 9e12, "passive_health_check": {"interval": 1}}`,
		`{"xds_egress_port": 1, "xds_upstreams": "*", "xds_expose": [{"listener_port": 2, "prefix": "/"}], "xds_keepalive": []}`,
		`{"envoy_cluster_json": {"name": "mine"}, "envoy_public_listener_json": "{}"}`,
		`{"envoy_gateway_bind_addresses": {"a": {"address": "::"}, "b": 1}, "xds_check_ports": {"": -1}}`,
	} {
		f.Add(seed)
	}
	const input = `
Sidecars: [api]
DefaultAllow: true
Entries: [{Kind: service-intentions, Name: web, Sources: [{Name: api, Action: deny}]}]`
	plain := parseWorld(f, input)
	want := plain.show(plain.resolve()).Inbounds[0].Access
	f.Fuzz(func(t *testing.T, text string) {
		var config map[string]any
		if json.Unmarshal([]byte(text), &config) != nil {
			return
		}
		w := parseWorld(t, input)
		w.Proxy.Proxy.Config, w.Proxy.Proxy.Upstreams = config, []api.Upstream{{DestinationName: "api", LocalBindPort: 9001, Config: config}}
		proxy := w.resolve()
		w.checkHalves(t)
		w.translated(t, proxy)
		access := w.show(proxy).Inbounds[0].Access
		access.Handshake = nil // it only refuses the same callers earlier
		if !strings.HasPrefix(proxy.Listeners[0].Name, "public_listener:") || !reflect.DeepEqual(access, want) {
			t.Errorf("the first listener is %v and access is %v", proxy.Listeners[0], access)
		}
	})
}
