package diagnose

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/snapshot"
)

// ProxyChange is a proxy that would be sent something else.
type ProxyChange struct {
	Proxy
	Changes []ResourceChange `json:"changes"`
	// Drains say which of its open connections would end.
	Drains []string `json:"drains,omitempty"`
}

// ResourceChange is one of Envoy's resources.
type ResourceChange struct {
	Type string `json:"type"`
	Name string `json:"name"`
	// Change is added, changed or removed.
	Change string `json:"change"`
	// Diff is an index of the Plan's Diffs.
	Diff *int `json:"diff,omitempty"`
}

// proxyComparison collects what differs between the proxies of a fork's sides.
type proxyComparison struct {
	fork          *fork
	before, after *planSide
	// diffs makes none unless they are asked for.
	diffs   diffList
	drained map[resourcePair]string

	problems *problemComparison
	changes  []ProxyChange
	notes    Steps
}

// resourcePair is a resource before and after. One of them may be nil.
type resourcePair struct{ before, after *resource.Resource }

func newProxyComparison(f *fork, withDiffs bool) *proxyComparison {
	draft := snapshot.NewDraft()
	return &proxyComparison{
		fork:     f,
		before:   newPlanSide(f.before, draft),
		after:    newPlanSide(f.after, draft),
		diffs:    diffList{wanted: withDiffs, indexes: map[[2]uint64]int{}},
		drained:  map[resourcePair]string{},
		problems: newProblemComparison(f),
		changes:  []ProxyChange{},
	}
}

func (c *proxyComparison) sorted() []ProxyChange {
	slices.SortStableFunc(c.changes, func(a, b ProxyChange) int { return falseFirst(a.Drains == nil, b.Drains == nil) })
	return c.changes
}

// compareAll compares the proxies of a service, and reports whether the edits may affect any. It also returns calls to
// their implicit upstreams that may change, which no Map need list.
func (c *proxyComparison) compareAll(pairs []proxyPair) (isAffected bool, calls []resolve.Call) {
	for n, pair := range pairs {
		if old, next := c.begin(pair); next != nil {
			isAffected = true
			c.compare(old, next)
			calls = append(calls, c.implicitCalls(old, next)...)
		}
		// The calls need only a few.
		if n >= maxProxiesChecked {
			delete(c.fork.before.configs, pair.before)
			delete(c.fork.after.configs, pair.after)
		}
	}
	return isAffected, calls
}

// begin returns no next for a proxy that the edits do not affect.
func (c *proxyComparison) begin(pair proxyPair) (old, next *draftProxy) {
	before, after := c.fork.before, c.fork.after
	switch {
	case pair.before == none:
		old = c.before.begin(resolvedProxy{Proxy: after.proxies[pair.after]})
		old.isNew = true
		return old, c.after.begin(after.resolve(pair.after))
	case pair.after == none:
		return c.before.begin(before.resolve(pair.before)), c.after.begin(resolvedProxy{Proxy: before.proxies[pair.before]})
	case c.fork.leavesAlone(pair.before):
		c.problems.skipped = append(c.problems.skipped, pair.before)
		return nil, nil
	}
	hits := before.state.Hits()
	resolved := before.resolve(pair.before)
	if before.state.Hits() == hits {
		after.configs[pair.after] = resolved.config
	}
	old = c.before.begin(resolved)
	if before.state.Hits() == hits {
		c.problems.keep(old)
		return old, nil
	}
	return old, c.after.begin(after.resolve(pair.after))
}

// compare takes an empty configuration for a proxy that one side lacks.
func (c *proxyComparison) compare(old, next *draftProxy) {
	isWhole := old.needsWhole() || next.needsWhole()
	oldParts, nextParts := old.config, next.config
	if !isWhole {
		oldParts, nextParts = withoutEqualParts(withoutUnusedRoutes(old.config), withoutUnusedRoutes(next.config))
	}
	old.addResources(oldParts)
	next.addResources(nextParts)
	hasSameAccess := reflect.DeepEqual(old.accesses, next.accesses)
	// Callers that stay make no difference between the sides. They are most of the cost, and only a diff shows them.
	// Among several inbounds, equal accesses may have moved from one service to another.
	withCallers := c.diffs.takesMore() || !hasSameAccess || len(old.accesses) > 1
	if isWhole || !hasSameAccess || !reflect.DeepEqual(oldParts.Inbounds, nextParts.Inbounds) {
		old.addIntentions(withCallers)
		next.addIntentions(withCallers)
	}
	if isWhole {
		old.dropUnnamed()
		next.dropUnnamed()
	}
	c.problems.compare(old, next)

	pairs := differing(old, next)
	change := ProxyChange{Proxy: next.Proxy, Changes: make([]ResourceChange, 0, len(pairs))}
	for _, pair := range pairs {
		described := pair.describe()
		// The urgent resources are those that hold the callers.
		if withCallers || !cmp.Or(pair.before, pair.after).Urgent {
			described.Diff = c.diffs.add(pair)
		}
		change.Changes = append(change.Changes, described)
		if text := c.describeDrain(pair); text != "" {
			change.Drains = append(change.Drains, text)
		}
	}
	change.Drains = append(change.Drains, revocations(old, next)...)
	if reason := next.relayReason(); reason != "" && old.relayReason() == "" {
		const text = "%s would be relayed to Consul, which closes its open TCP connections, because %s"
		c.notes.add(warningStep(stepPlan, text, "a proxy of "+describeService(next.config.Identity), reason))
	}
	if len(change.Changes) > 0 {
		c.changes = append(c.changes, change)
		if old.State == ads.Relayed {
			c.notes.add(warningStep(stepPlan, "relayed proxies get Consul's configuration, which differs from that shown"))
		}
	}
}

// withoutUnusedRoutes drops the route tables that no listener names, such as those under their older names.
func withoutUnusedRoutes(proxy mesh.Proxy) mesh.Proxy {
	named := map[string]bool{}
	for _, listener := range proxy.Listeners {
		for _, chain := range listener.Chains {
			if router, ok := mesh.FilterOf[mesh.HTTPRouter](chain); ok {
				named[router.Routes] = true
			}
		}
	}
	proxy.Routes = filter(proxy.Routes, func(table mesh.RouteTable) bool { return named[table.Name] })
	return proxy
}

// withoutEqualParts saves the translation of the listeners, routes and clusters that stay as they are.
func withoutEqualParts(old, next mesh.Proxy) (_, _ mesh.Proxy) {
	if reflect.DeepEqual(old.FetchTimeout, next.FetchTimeout) {
		old.Listeners, next.Listeners = withoutEqual(old.Listeners, next.Listeners)
		old.Routes, next.Routes = withoutEqual(old.Routes, next.Routes)
		old.Clusters, next.Clusters = withoutEqual(old.Clusters, next.Clusters)
	}
	return old, next
}

// withoutEqual drops the items that two lists have in the same place.
func withoutEqual[T any](a, b []T) (restOfA, restOfB []T) {
	var equal []int
	for i := range min(len(a), len(b)) {
		if reflect.DeepEqual(&a[i], &b[i]) {
			equal = append(equal, i)
		}
	}
	return withoutIndexes(a, equal), withoutIndexes(b, equal)
}

// withoutIndexes takes them in rising order.
func withoutIndexes[T any](items []T, indexes []int) []T {
	if len(indexes) == 0 {
		return items
	}
	rest, from := make([]T, 0, len(items)-len(indexes)), 0
	for _, i := range indexes {
		rest, from = append(rest, items[from:i]...), i+1
	}
	return append(rest, items[from:]...)
}

// differing returns the resources that a proxy takes and that differ, by type and name.
func differing(old, next *draftProxy) (pairs []resourcePair) {
	for id, before := range old.resources {
		if after := next.resources[id]; after == nil || after.Hash != before.Hash {
			pairs = append(pairs, resourcePair{before, after})
		}
	}
	for id, after := range next.resources {
		if old.resources[id] == nil {
			pairs = append(pairs, resourcePair{nil, after})
		}
	}
	slices.SortFunc(pairs, func(a, b resourcePair) int {
		x, y := cmp.Or(a.before, a.after), cmp.Or(b.before, b.after)
		return cmp.Or(cmp.Compare(x.Type, y.Type), cmp.Compare(x.Name, y.Name))
	})
	return pairs
}

func (pair resourcePair) describe() ResourceChange {
	either := cmp.Or(pair.before, pair.after)
	change := ResourceChange{Type: either.Type.String(), Name: either.Name, Change: "changed"}
	if pair.before == nil {
		change.Change = "added"
	} else if pair.after == nil {
		change.Change = "removed"
	}
	return change
}

// implicitCalls takes the upstreams that no registration names, where they come or go, or an edit touches them.
func (c *proxyComparison) implicitCalls(old, next *draftProxy) (calls []resolve.Call) {
	if !old.config.Implicit && !next.config.Implicit && !old.isOwn() || old.config.Identity.IsZero() {
		return nil
	}
	sides := map[mesh.ServiceID]int{}
	for side, upstreams := range [][]mesh.Upstream{old.config.Upstreams, next.config.Upstreams} {
		for _, upstream := range upstreams {
			sides[upstream.Service] |= 1 << side
		}
	}
	for service, onSides := range sides {
		// Nobody calls itself through its sidecar without saying so.
		isItself := isSameService(service, old.config.Identity)
		if !isItself && (onSides != 1|2 || c.fork.touchesAll || c.fork.touched[service.Folded().Name]) {
			calls = append(calls, resolve.Call{From: spelledOnce(c.fork.after.state, old.config.Identity), To: service})
		}
	}
	if len(sides) >= c.after.view.narrowing.others && c.fork.touchesAll && !old.isOwn() {
		c.notes.add(warningStep(stepPlan, "some proxies have too many implicit upstreams to check them all; "+
			"those on the map were checked, and at least %d more", c.after.view.narrowing.others))
	}
	return calls
}
