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

// judge returns what becomes of the calls of a caller with a verdict. Equal verdicts get the same pointer.
type judge func(mesh.Verdict) *outcome

// callerMatcher finds the outcome for a caller's certificate. It reads the URI SAN alone: RBAC's "authenticated"
// principal also tries DNS SANs, which the holder of any service's token can have Consul sign.
func callerMatcher(access mesh.Access, outcomeOf judge) *xdsmatcherv3.Matcher {
	deny := rbacAction(false)
	if access.TrustDomain == "" {
		return firstOf(nil, deny)
	}
	localPrefix := localIDPrefix(access)

	// A local caller with a plain verdict costs one hash lookup, however many there are. The others are found by the end
	// of their IDs, so that Envoy compiles each set of permissions once.
	plainLocal := outcomes{}
	var results []*outcome
	suffixes := map[*outcome][]*predicate{}
	for _, caller := range namedCallers(access) {
		result := outcomeOf(caller.verdict)
		if result.GetAction() != nil {
			plainLocal[caller.localID] = result
		}
		if suffixes[result] == nil {
			results = append(results, result)
		}
		suffix := "/svc/" + strings.TrimPrefix(caller.localID, localPrefix)
		suffixes[result] = append(suffixes[result], hasSuffix(uriSAN(), suffix))
	}
	isLocal := hasPrefix(uriSAN(), localPrefix)
	var named []*matchCase
	for _, result := range results {
		condition := anyOf(suffixes[result])
		if result.GetAction() != nil {
			condition = allOf([]*predicate{invertedIf(true, isLocal), condition})
		}
		named = append(named, when(condition, result))
	}

	inTrustDomain := hasPrefix(uriSAN(), anyDatacenterPrefix(access))
	rest := firstOf([]*matchCase{when(inTrustDomain, nested(firstOf(named, outcomeOf(access.Others))))}, deny)
	return lookUp(uriSAN(), plainLocal, nested(rest))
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

func rbacAction(allow bool) *outcome {
	if allow {
		return action("action", &rbacv3.Action{Name: "allow"})
	}
	return action("action", &rbacv3.Action{Name: "deny", Action: rbacv3.RBAC_DENY})
}

func uriSAN() *matchInput { return matcherExtension("uri_san", &sslinputsv3.UriSanInput{}) }
