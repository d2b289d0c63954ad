package translate

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	networkrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"

	"github.com/xds/xds/internal/mesh"
)

// connectionIntentions returns the two filters of TCP intentions. A change of intentions changes neither, since any
// edit to a chain cuts all of its connections.
//
// The first admits new connections by rules that arrive over ECDS; without them it denies. But a connection keeps the
// rules that admitted it. So the second, in revocation.go, closes the open connections of a caller that is now denied.
func (t translator) connectionIntentions(intentions mesh.Intentions) []*listenerv3.Filter {
	admission := &listenerv3.Filter{
		Name: intentions.Name,
		ConfigType: &listenerv3.Filter_ConfigDiscovery{ConfigDiscovery: &corev3.ExtensionConfigSource{
			ConfigSource: adsSource(),
			TypeUrls:     []string{pack(&networkrbacv3.RBAC{}).GetTypeUrl()},
		}},
	}
	return []*listenerv3.Filter{admission, t.revocationFilter(intentions.Cluster)}
}

// connectionRules returns the ECDS resource that admits new connections.
func connectionRules(name string, access mesh.Access) *corev3.TypedExtensionConfig {
	return extension(name, &networkrbacv3.RBAC{
		// The stat prefix is Consul's, so that dashboards keep counting denials.
		StatPrefix: "connect_authz",
		Matcher: callerMatcher(access, func(verdict mesh.Verdict) string {
			return actionName(verdict.AllowsConnection())
		}),
	})
}
