package diagnose

import (
	"cmp"
	"context"
	"maps"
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

	// skipped holds the indexes of the proxies before that the fork leavesAlone.
	skipped []int
	changes []ProxyChange
	notes   Steps
}

// resourcePair is a resource before and after. One of them may be nil.
type resourcePair struct{ before, after *resource.Resource }

func newProxyComparison(f *fork, withDiffs bool) *proxyComparison {
	draft := snapshot.NewDraft()
	return &proxyComparison{
		fork:    f,
		before:  newPlanSide(f.before, draft),
		after:   newPlanSide(f.after, draft),
		diffs:   diffList{wanted: withDiffs, indexes: map[[2]uint64]int{}},
		drained: map[resourcePair]string{},
		changes: []ProxyChange{},
	}
}

func (c *proxyComparison) sorted() []ProxyChange {
	slices.SortStableFunc(c.changes, func(a, b ProxyChange) int { return falseFirst(a.Drains == nil, b.Drains == nil) })
	return c.changes
}

// compareService compares the proxies of a lower-case name, and reports whether the edits may affect any. It also
// returns calls to their implicit upstreams that may change, which no Map need list.
func (c *proxyComparison) compareService(name string) (isAffected bool, calls []resolve.Call) {
	before, after := c.fork.before, c.fork.after
	type client struct{ node, id, peer, replica string }
	clientOf := func(p Proxy) client { return client{p.Node, p.ID, p.Peer, p.Replica} }
	unpaired := map[client]int{}
	for _, k := range after.byService[name] {
		unpaired[clientOf(after.proxies[k])] = k
	}
	compare := func(old, next *draftProxy) {
		isAffected = true
		c.compare(old, next)
		calls = append(calls, c.implicitCalls(old, next)...)
	}
	for n, i := range before.byService[name] {
		proxy := before.proxies[i]
		k, stays := unpaired[clientOf(proxy)]
		delete(unpaired, clientOf(proxy))
		if proxy.Kind == certsKind || !proxy.isIdentified() || proxy.isOwn() && proxy.isUnadmitted() {
			continue
		}
		if stays && c.fork.leavesAlone(i) {
			c.skipped = append(c.skipped, i)
			continue
		}
		hits := before.state.Hits()
		resolved := before.resolve(i)
		if stays && before.state.Hits() == hits {
			after.configs[k] = resolved.config
		}
		switch old := c.before.begin(resolved); {
		case !stays:
			compare(old, c.after.begin(resolvedProxy{Proxy: proxy}))
		case before.state.Hits() > hits:
			compare(old, c.after.begin(after.resolve(k)))
		default:
			c.reportUnchanged(old)
		}
		// No call is judged from the others.
		if n >= maxProxiesChecked {
			delete(before.configs, i)
			delete(after.configs, k)
		}
	}
	for _, k := range slices.Sorted(maps.Values(unpaired)) {
		compare(c.before.begin(resolvedProxy{Proxy: after.proxies[k]}), c.after.begin(after.resolve(k)))
	}
	return isAffected, calls
}

func (c *proxyComparison) reportUnchanged(p *draftProxy) {
	p.problems.Add(p.translationProblems()...)
	c.before.report(p)
	c.after.report(p)
}

// problems returns those that come and go. A Problem does neither if a proxy that was skipped has it.
func (c *proxyComparison) problems(ctx context.Context) (coming, going []mesh.Finding) {
	before, after := c.before.problems, c.after.problems
	if len(after.without(before))+len(before.without(after)) > 0 {
		for _, i := range c.skipped {
			if ctx.Err() == nil {
				c.reportUnchanged(c.before.begin(c.fork.before.resolve(i)))
				delete(c.fork.before.configs, i)
			}
		}
	}
	return after.without(before), before.without(after)
}

// compare takes an empty configuration for a proxy that one side lacks.
func (c *proxyComparison) compare(old, next *draftProxy) {
	isWhole := old.needsWhole() || next.needsWhole()
	oldParts, nextParts := old.config, next.config
	if !isWhole {
		oldParts, nextParts = withoutEqualParts(old.config, next.config)
	}
	old.addResources(oldParts)
	next.addResources(nextParts)
	hasSameAccess := reflect.DeepEqual(old.accesses, next.accesses)
	if isWhole || !hasSameAccess || !reflect.DeepEqual(oldParts.Inbounds, nextParts.Inbounds) {
		old.addIntentions()
		next.addIntentions()
	}
	if isWhole {
		old.dropUnnamed()
		next.dropUnnamed()
	}
	c.before.report(old)
	c.after.report(next)

	change := ProxyChange{Proxy: next.Proxy}
	for _, pair := range differing(old, next) {
		change.Changes = append(change.Changes, c.describe(pair))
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
	shared := min(len(a), len(b))
	for i := range shared {
		if !reflect.DeepEqual(&a[i], &b[i]) {
			restOfA, restOfB = append(restOfA, a[i]), append(restOfB, b[i])
		}
	}
	return append(restOfA, a[shared:]...), append(restOfB, b[shared:]...)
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

func (c *proxyComparison) describe(pair resourcePair) ResourceChange {
	either := cmp.Or(pair.before, pair.after)
	change := ResourceChange{Type: either.Type.String(), Name: either.Name, Change: "changed", Diff: c.diffs.add(pair)}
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
