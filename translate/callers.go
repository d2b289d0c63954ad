package translate

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	sslinputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/ssl/v3"

	"github.com/xds/xds/internal/mesh"
)

// judge returns what becomes of the calls of a caller with a verdict. Equal verdicts get the same pointer.
type judge func(mesh.Verdict) *outcome

// actor returns the RBAC action for a decision, given the Origin of what has made it.
type actor func(allow bool, origin string) *outcome

func plainAction(allow bool, _ string) *outcome { return rbacAction(allow) }

func newJudge(act actor) judge {
	known := map[string]*outcome{}
	return func(verdict mesh.Verdict) *outcome {
		key := strconv.FormatBool(verdict.Allow) + verdict.Origin
		if !verdict.IsPlain() {
			encoded, _ := json.Marshal(verdict) // plain data always encodes
			key = string(encoded)
		}
		if known[key] == nil {
			known[key] = firstRule(verdict, act)
		}
		return known[key]
	}
}

// callerMatcher finds the outcome for a caller's certificate. It reads the URI SAN alone: RBAC's "authenticated"
// principal also tries DNS SANs, which the holder of any service's token can have Consul sign. Further cases take the
// certificates that are no service's.
func callerMatcher(access mesh.Access, outcomeOf judge, further ...*matchCase) *xdsmatcherv3.Matcher {
	deny := outcomeOf(mesh.Verdict{})
	if access.TrustDomain == "" {
		return firstOf(nil, deny)
	}
	// A local caller with a plain verdict costs one hash lookup, however many there are.
	plainLocal := make(outcomes, len(access.Callers))
	localPrefix := localIDPrefix(access)
	for _, caller := range namedCallers(access) {
		if result := outcomeOf(caller.verdict); result.GetAction() != nil {
			plainLocal[localPrefix+caller.nameInID] = result
		}
	}
	var domains []*matchCase
	for _, domain := range withPeers(access) {
		var named []*matchCase
		for _, group := range groupCallers(domain, outcomeOf) {
			var suffixes []*predicate
			for _, name := range group.namesInID {
				suffixes = append(suffixes, hasSuffix(uriSAN(), "/svc/"+name))
			}
			condition := anyOf(suffixes)
			if group.result.GetAction() != nil && domain.TrustDomain == access.TrustDomain {
				isLocal := hasPrefix(uriSAN(), localPrefix)
				condition = allOf([]*predicate{invertedIf(true, isLocal), condition})
			}
			named = append(named, when(condition, group.result))
		}
		inDomain := hasPrefix(uriSAN(), anyDatacenterPrefix(domain))
		domains = append(domains, when(inDomain, nested(firstOf(named, outcomeOf(domain.Others)))))
	}
	return lookUp(uriSAN(), plainLocal, nested(firstOf(append(domains, further...), deny)))
}

// withPeers returns the Access of each trust domain, the local one first.
func withPeers(access mesh.Access) []mesh.Access {
	return append([]mesh.Access{access}, access.Peers...)
}

// callerGroup holds the callers with one outcome, so that Envoy compiles each set of permissions once.
type callerGroup struct {
	result    *outcome
	namesInID []string
}

func groupCallers(access mesh.Access, outcomeOf judge) (groups []*callerGroup) {
	byResult := map[*outcome]*callerGroup{}
	for _, caller := range namedCallers(access) {
		result := outcomeOf(caller.verdict)
		if byResult[result] == nil {
			byResult[result] = &callerGroup{result: result}
			groups = append(groups, byResult[result])
		}
		byResult[result].namesInID = append(byResult[result].namesInID, caller.nameInID)
	}
	return groups
}

// namedCaller is a caller with a verdict of its own.
type namedCaller struct {
	// nameInID is its name as a SPIFFE ID spells it.
	nameInID string
	verdict  mesh.Verdict
}

// namedCallers returns those of the Access's own trust domain, by name. A foreign namesake must not lend its verdict.
func namedCallers(access mesh.Access) []namedCaller {
	all := slices.AppendSeq(make([]mesh.Caller, 0, len(access.Callers)), maps.Keys(access.Callers))
	slices.SortFunc(all, func(a, b mesh.Caller) int { return strings.Compare(a.Name, b.Name) })
	callers := make([]namedCaller, 0, len(all))
	for _, caller := range all {
		if caller.TrustDomain == access.TrustDomain {
			callers = append(callers, namedCaller{nameInID: asInID(caller.Name), verdict: access.Callers[caller]})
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

// idPattern is an expression for a SPIFFE ID of the trust domain, in any datacenter, up to the service's name.
func idPattern(access mesh.Access) string {
	return regexp.QuoteMeta(anyDatacenterPrefix(access)) + `[^/]+/svc/`
}

func rbacAction(allow bool) *outcome {
	if allow {
		return action("action", &rbacv3.Action{Name: "allow"})
	}
	return action("action", &rbacv3.Action{Name: "deny", Action: rbacv3.RBAC_DENY})
}

// uriSAN is shared, since each caller's rule has it. It must not be changed.
var uriSAN = sync.OnceValue(func() *matchInput { return matcherExtension("uri_san", &sslinputsv3.UriSanInput{}) })
