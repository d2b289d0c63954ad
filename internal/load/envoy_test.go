package load

import (
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/proto"
)

var (
	overADS = &corev3.ConfigSource{
		ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}},
	}

	upstreamTLS = &tlsv3.UpstreamTlsContext{CommonTlsContext: &tlsv3.CommonTlsContext{
		TlsCertificateSdsSecretConfigs: []*tlsv3.SdsSecretConfig{{Name: "leaf", SdsConfig: overADS}},
	}}
	tlsCluster = &clusterv3.Cluster{
		Name:             "db",
		EdsClusterConfig: &clusterv3.Cluster_EdsClusterConfig{EdsConfig: overADS},
		TransportSocket: &corev3.TransportSocket{
			ConfigType: &corev3.TransportSocket_TypedConfig{TypedConfig: pack(upstreamTLS)},
		},
	}

	ecdsFilter = &listenerv3.Filter{
		Name: "guard",
		ConfigType: &listenerv3.Filter_ConfigDiscovery{
			ConfigDiscovery: &corev3.ExtensionConfigSource{ConfigSource: overADS},
		},
	}
	rdsFilter = &listenerv3.Filter{
		Name: "http",
		ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: pack(&hcmv3.HttpConnectionManager{
			RouteSpecifier: &hcmv3.HttpConnectionManager_Rds{
				Rds: &hcmv3.Rds{RouteConfigName: "routes", ConfigSource: overADS},
			},
		})},
	}
	guardedListener = &listenerv3.Listener{
		Name:         "in",
		FilterChains: []*listenerv3.FilterChain{{Filters: []*listenerv3.Filter{ecdsFilter, rdsFilter}}},
	}
)

// one is a response with one resource, whose nonce and versions are all the same.
func one(t Type, nonce, name string, message proto.Message) *Response {
	resource := Resource{
		Name:    name,
		Version: nonce,
		Message: message,
		needs:   references(message),
	}
	return &Response{
		Type:      t,
		Nonce:     nonce,
		Version:   nonce,
		Resources: []Resource{resource},
	}
}

func expect(t *testing.T, got []Request, want ...Request) {
	t.Helper()
	diff := cmp.Diff(want, got, cmpopts.EquateEmpty())
	if diff != "" {
		t.Fatalf("requests (-want +got):\n%s", diff)
	}
}

func TestDeltaProxy(t *testing.T) {
	e := newEnvoy(true)
	expect(t, e.connected(), Request{Type: Cluster})
	expect(t, e.receive(one(Cluster, "1", "db", tlsCluster)),
		Request{Type: Endpoint, Names: []string{"db"}}, Request{Type: Secret, Names: []string{"leaf"}})
	expect(t, e.receive(one(Endpoint, "2", "db", nil)), Request{Type: Endpoint, Nonce: "2"})
	expect(t, e.receive(one(Secret, "3", "leaf", nil)),
		Request{Type: Secret, Nonce: "3"}, Request{Type: Cluster, Nonce: "1"}, Request{Type: Listener})
	expect(t, e.receive(one(Listener, "4", "in", guardedListener)),
		Request{Type: Route, Names: []string{"routes"}},
		Request{Type: Extension, Names: []string{"guard"}},
		Request{Type: Listener, Nonce: "4"})
	e.receive(one(Route, "5", "routes", nil))
	if e.Ready {
		t.Error("it is ready without its extension")
	}
	e.receive(one(Extension, "6", "guard", nil))
	if !e.Ready {
		t.Error("it is not ready with everything")
	}

	// A changed cluster warms until its endpoints come again, even across a reconnect.
	expect(t, e.receive(one(Cluster, "7", "db", tlsCluster)))
	expect(t, e.connected()[:1], Request{Type: Endpoint, Names: []string{"db"}, Held: map[string]string{"db": "2"}})
	expect(t, e.receive(one(Endpoint, "8", "db", nil)),
		Request{Type: Endpoint, Nonce: "8"}, Request{Type: Cluster, Held: map[string]string{"db": "7"}})

	expect(t, e.receive(&Response{Type: Cluster, Nonce: "9", Removed: []string{"db"}}),
		Request{Type: Endpoint, Unsubscribe: []string{"db"}},
		Request{Type: Secret, Unsubscribe: []string{"leaf"}},
		Request{Type: Cluster, Nonce: "9"})
}

func TestStateOfTheWorldProxy(t *testing.T) {
	e := newEnvoy(false)
	e.connected()
	e.receive(one(Cluster, "1", "db", tlsCluster))
	expect(t, e.receive(one(Endpoint, "2", "db", nil)),
		Request{Type: Endpoint, Names: []string{"db"}, Nonce: "2", Version: "2"})
	e.receive(one(Secret, "3", "leaf", nil))
	expect(t, e.receive(&Response{Type: Cluster, Nonce: "4", Version: "4"}),
		Request{Type: Endpoint, Nonce: "2", Version: "2"},
		Request{Type: Secret, Nonce: "3", Version: "3"},
		Request{Type: Cluster, Nonce: "4", Version: "4"})
	n := len(e.Resources[Cluster]) + len(e.Resources[Endpoint])
	if n > 0 {
		t.Errorf("it holds %d resources of a cluster that was left out", n)
	}
}
