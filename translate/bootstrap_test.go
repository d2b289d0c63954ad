package translate

import (
	"net/netip"
	"testing"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/xds/xds/internal/mesh"
)

func TestABootstrapWithACAVerifiesTheServersName(t *testing.T) {
	for name, want := range map[string]struct {
		sanType tlsv3.SubjectAltNameMatcher_SanType
		sni     string
	}{
		"xds.example": {tlsv3.SubjectAltNameMatcher_DNS, "xds.example"},
		"192.0.2.1":   {tlsv3.SubjectAltNameMatcher_IP_ADDRESS, ""},
	} {
		bootstrap := Bootstrap(mesh.Bootstrap{ServerHost: name, ServerPort: 18000, CAFile: "ca.pem", ServerName: name})
		tls := &tlsv3.UpstreamTlsContext{}
		socket := bootstrap.GetStaticResources().GetClusters()[0].GetTransportSocket()
		if err := socket.GetTypedConfig().UnmarshalTo(tls); err != nil {
			t.Fatalf("%s is called without TLS: %v", name, err)
		}
		validation := tls.GetCommonTlsContext().GetValidationContext()
		if validation.GetTrustedCa().GetFilename() != "ca.pem" || tls.GetSni() != want.sni {
			t.Errorf("%s has the wrong CA or SNI: %v", name, tls)
		}
		sans := validation.GetMatchTypedSubjectAltNames()
		if len(sans) != 1 || sans[0].GetSanType() != want.sanType || sans[0].GetMatcher().GetExact() != name {
			t.Errorf("%s is matched by %v", name, sans)
		}
	}
}

// Without that, /public/../admin would take the route of /public.
func TestABootstrapsGatewayNormalizesPaths(t *testing.T) {
	bootstrap := Bootstrap(mesh.Bootstrap{Own: map[string]any{}, Listeners: []mesh.OwnListener{{Address: netip.MustParseAddrPort("127.0.0.1:8080")}}})
	manager := httpManagerOf(bootstrap.GetStaticResources().GetListeners()[0].GetFilterChains()[0])
	if !manager.GetNormalizePath().GetValue() {
		t.Errorf("paths are not normalized: %v", manager)
	}
}
