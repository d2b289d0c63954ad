package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// describeDrain returns "" unless a change makes Envoy drain connections.
func (c *proxyComparison) describeDrain(pair resourcePair) string {
	if pair.before == nil || pair.before.Type != resource.Listener {
		return ""
	}
	text, known := c.drained[pair]
	if known {
		return text
	}
	switch all, chains := resource.Drained(pair.before, pair.after); {
	case all:
		text = fmt.Sprintf("the listener %q drains all of its connections", pair.before.Name)
	case len(chains) > 0:
		for i, name := range chains {
			chains[i] = cmp.Or(name, "one with no name")
		}
		text = fmt.Sprintf("the listener %q drains those of some filter chains: %s", pair.before.Name, summarize(chains))
	}
	c.drained[pair] = text
	return text
}

// revocations names the callers whose open TCP connections a new deny ends.
func revocations(old, next *draftProxy) (texts []string) {
	for i, inbound := range old.config.Inbounds {
		k := slices.IndexFunc(next.config.Inbounds, func(other mesh.Inbound) bool { return other.Callee == inbound.Callee })
		if k < 0 || inbound.HTTP || inbound.Proxyless || old.stream.Node.Profile != mesh.CurrentEnvoy {
			continue
		}
		if callers := revoked(old.accesses[i], next.accesses[k]); len(callers) > 0 {
			const text = "a deny closes the connections to %q from %s"
			texts = append(texts, fmt.Sprintf(text, inbound.Service.Name, summarize(callers)))
		}
	}
	return texts
}

// revoked describes the callers that may connect under one Access, and not under the next.
func revoked(old, next mesh.Access) (callers []string) {
	for _, part := range append([]mesh.Access{old}, old.Peers...) {
		whose := ""
		if part.TrustDomain != old.TrustDomain {
			whose = " of a peer"
		}
		isRevoked := func(name string) bool {
			caller := mesh.Caller{TrustDomain: part.TrustDomain, Name: name}
			return old.VerdictFor(caller).AllowsConnection() && !next.VerdictFor(caller).AllowsConnection()
		}
		names := part.Exceptions()
		for _, nextPart := range append([]mesh.Access{next}, next.Peers...) {
			names = append(names, nextPart.Exceptions()...)
		}
		slices.Sort(names)
		for _, name := range filter(slices.Compact(names), isRevoked) {
			callers = append(callers, fmt.Sprintf("%q%s", name, whose))
		}
		if isRevoked("") {
			callers = append(callers, "every caller"+whose+" that no intention allows")
		}
	}
	return callers
}
