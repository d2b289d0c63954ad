package translate

import (
	"maps"
	"slices"
	"strings"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	sslinputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/ssl/v3"

	"github.com/xds/xds/internal/mesh"
)

// The names of callerMatcher's actions, besides that of a set of permissions.
const (
	allowAction = "allow"
	denyAction  = "deny"
)

func actionName(allow bool) string {
	if allow {
		return allowAction
	}
	return denyAction
}

// callerMatcher finds the RBAC action for a caller's certificate; nameOf names the action for a verdict. It reads the
// URI SAN alone: RBAC's "authenticated" principal also tries DNS SANs, which the holder of any service's token can have
// Consul sign. Local callers cost one hash lookup, however many there are.
func callerMatcher(access mesh.Access, nameOf func(mesh.Verdict) string) *xdsmatcherv3.Matcher {
	deny := rbacAction(denyAction)
	if access.TrustDomain == "" {
		return firstOf(nil, deny)
	}
	localPrefix := localIDPrefix(access)

	// A named caller is found by its whole ID if it is local, and by the end of that in another datacenter.
	namedLocal := outcomes{}
	suffixesByAction := map[string][]*predicate{}
	for _, caller := range namedCallers(access) {
		name := nameOf(caller.verdict)
		namedLocal[caller.localID] = rbacAction(name)
		suffix := "/svc/" + strings.TrimPrefix(caller.localID, localPrefix)
		suffixesByAction[name] = append(suffixesByAction[name], hasSuffix(uriSAN(), suffix))
	}
	var namedRemote []*matchCase
	for _, name := range sortedKeys(suffixesByAction) {
		namedRemote = append(namedRemote, when(anyOf(suffixesByAction[name]), rbacAction(name)))
	}

	others := rbacAction(nameOf(access.Others))
	rest := firstOf([]*matchCase{
		when(hasPrefix(uriSAN(), localPrefix), others),
		when(hasPrefix(uriSAN(), anyDatacenterPrefix(access)), nested(firstOf(namedRemote, others))),
	}, deny)
	return lookUp(uriSAN(), namedLocal, nested(rest))
}

// namedCaller is a caller with a verdict of its own.
type namedCaller struct {
	// localID is the SPIFFE ID that it has in the local datacenter.
	localID string
	verdict mesh.Verdict
}

// namedCallers returns those of the local trust domain, by name. A foreign namesake must not lend its verdict.
func namedCallers(access mesh.Access) (callers []namedCaller) {
	byName := func(a, b mesh.Caller) int { return strings.Compare(a.Name, b.Name) }
	for _, caller := range slices.SortedFunc(maps.Keys(access.Callers), byName) {
		if caller.TrustDomain == access.TrustDomain {
			callers = append(callers, namedCaller{
				localID: mesh.SPIFFEID(access.TrustDomain, access.Datacenter, caller.Name),
				verdict: access.Callers[caller],
			})
		}
	}
	return callers
}

// localIDPrefix is a local SPIFFE ID up to the service's name.
func localIDPrefix(access mesh.Access) string {
	return mesh.SPIFFEID(access.TrustDomain, access.Datacenter, "")
}

// anyDatacenterPrefix is a SPIFFE ID of the trust domain up to the datacenter's name.
func anyDatacenterPrefix(access mesh.Access) string {
	local := localIDPrefix(access)
	return local[:strings.LastIndex(local, "/dc/")+len("/dc/")]
}

// rbacAction allows, unless it is denyAction. Either way, Envoy leaves its name in the request's metadata.
func rbacAction(name string) *outcome {
	config := &rbacv3.Action{Name: name}
	if name == denyAction {
		config.Action = rbacv3.RBAC_DENY
	}
	return action("action", config)
}

func uriSAN() *matchInput { return matcherExtension("uri_san", &sslinputsv3.UriSanInput{}) }
