package translate

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	networkrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"

	"github.com/xds/xds/internal/mesh"
)

// connectionIntentionsFilter is Consul's name for it.
const connectionIntentionsFilter = "envoy.filters.network.rbac"

// connectionIntentions returns the filters of TCP intentions. A change of intentions changes neither of the two, since
// any edit to a chain cuts all of its connections.
//
// The first admits new connections by rules that arrive over ECDS; without them it denies. But a connection keeps the
// rules that admitted it. So the second, in revocation.go, closes the open connections of a caller that is now denied.
//
// Classic Envoy can do neither. It gets the rules in the chain, as from Consul, so that a change drains it.
func (t translator) connectionIntentions(intentions mesh.Intentions) []*listenerv3.Filter {
	if t.profile == mesh.ClassicEnvoy {
		return []*listenerv3.Filter{networkFilter(connectionIntentionsFilter, connectionRules(intentions.Access))}
	}
	admission := &listenerv3.Filter{
		Name: intentions.Name,
		ConfigType: &listenerv3.Filter_ConfigDiscovery{ConfigDiscovery: &corev3.ExtensionConfigSource{
			ConfigSource: adsSource(),
			TypeUrls:     []string{pack(&networkrbacv3.RBAC{}).GetTypeUrl()},
		}},
	}
	return []*listenerv3.Filter{admission, t.revocationFilter(intentions)}
}

// connectionRules admit new connections.
func connectionRules(access mesh.Access) *networkrbacv3.RBAC {
	rules := &networkrbacv3.RBAC{
		// The stat prefix is Consul's, so that dashboards keep counting denials.
		StatPrefix: "connect_authz",
		Matcher:    callerMatcher(access, newConnectionJudge(plainAction)),
	}
	if access.LogsDenials {
		rules.ShadowMatcher = callerMatcher(access, newConnectionJudge(namedAction))
	}
	return rules
}

func newConnectionJudge(act actor) judge {
	outcomeOf := newJudge(act)
	return func(verdict mesh.Verdict) *outcome {
		return outcomeOf(mesh.Verdict{Allow: verdict.AllowsConnection(), Origin: verdict.Origin})
	}
}
