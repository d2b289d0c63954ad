package resolve

import (
	"testing"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"github.com/google/go-cmp/cmp"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/translate"
)

// If Envoy rejects a listener, it gets in the end the one that it would have had without the user's Envoy settings: with
// all of its TLS and intentions. Only one with TLS then goes on to deny.
func TestTheSubstituteOfEveryListenerIsItsPlainForm(t *testing.T) {
	const services = `
DefaultAllow: true
Sidecars: [api, db]
Entries:
- {Kind: service-defaults, Name: api, Protocol: http}
- {Kind: ingress-gateway, Name: edge, TLS: {Enabled: true}, Listeners: [{Port: 80, Protocol: http, Services: [{Name: api}]}]}
- {Kind: terminating-gateway, Name: egress, Services: [{Name: api}, {Name: db}]}
`
	const userSettings = `- {Kind: proxy-defaults, Name: global, AccessLogs: {Enabled: true}, Config: {envoy_listener_tracing_json: "{}"}}`
	for _, proxy := range []string{
		`Proxy: {Proxy: {Upstreams: [{DestinationName: db, LocalBindPort: 1}], Expose: {Paths: [{Path: /, ListenerPort: 2}]}}}`,
		`Proxy: {Proxy: {Mode: transparent, Config: {protocol: http, xds_egress_port: 1}}}`,
		`Proxy: {Kind: ingress-gateway, Service: edge}`,
		`Proxy: {Kind: terminating-gateway, Service: egress}`,
	} {
		plain, none := listenersAndSubstitutes(t, parseWorld(t, proxy+services).resolve())
		_, substitutes := listenersAndSubstitutes(t, parseWorld(t, proxy+services+userSettings).resolve())
		if len(plain) == 0 || len(none) > 0 {
			t.Fatalf("%s has %d listeners and %d needless substitutes", proxy, len(plain), len(none))
		}
		if diff := cmp.Diff(plain, substitutes, protocmp.Transform()); diff != "" {
			t.Errorf("%s (-plain +substitute):\n%s", proxy, diff)
		}
	}
}

func listenersAndSubstitutes(t *testing.T, proxy mesh.Proxy) (listeners, substitutes []proto.Message) {
	for _, part := range translate.Parts(proxy, mesh.CurrentEnvoy) {
		built, _ := part.Build()
		if _, isListener := built[0].(*listenerv3.Listener); !isListener {
			continue
		}
		listeners = append(listeners, built...)
		var plainest []proto.Message
		for part.Substitute != nil {
			if part = part.Substitute(); !part.Denies {
				plainest, _ = part.Build()
			}
		}
		substitutes = append(substitutes, plainest...)
		if hasTLS := built[0].(*listenerv3.Listener).GetFilterChains()[0].GetTransportSocket() != nil; part.Denies != hasTLS {
			t.Errorf("the last substitute of %v denies: %t", built[0], part.Denies)
		}
	}
	return listeners, substitutes
}
