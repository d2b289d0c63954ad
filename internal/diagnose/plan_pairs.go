package diagnose

import (
	"cmp"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// proxyPair is one proxy on both sides of a fork. Each is an index of that side's proxies, or none.
type proxyPair struct{ before, after int }

const none = -1

// pairsOf returns the proxies of a lower-case name, with the new ones last. It leaves out the clients that are sent no
// configuration, whatever the edits.
func (f *fork) pairsOf(name string) (pairs []proxyPair) {
	type client struct{ node, id, peer, replica string }
	clientOf := func(p Proxy) client { return client{p.Node, p.ID, p.Peer, p.Replica} }
	unpaired := map[client]int{}
	for _, k := range f.after.byService[name] {
		unpaired[clientOf(f.after.proxies[k])] = k
	}
	for _, i := range f.before.byService[name] {
		proxy := f.before.proxies[i]
		k, stays := unpaired[clientOf(proxy)]
		delete(unpaired, clientOf(proxy))
		if !stays {
			k = none
		}
		isClaim := proxy.isOwn() && proxy.isUnadmitted()
		if proxy.Kind != certsKind && proxy.isIdentified() && !isClaim {
			pairs = append(pairs, proxyPair{i, k})
		}
	}
	for _, k := range slices.Sorted(maps.Values(unpaired)) {
		pairs = append(pairs, proxyPair{none, k})
	}
	return pairs
}

// queryCalls returns the calls of some proxies to prepared queries. No Map lists them, and any edit may concern one.
func (f *fork) queryCalls(pairs []proxyPair) (calls []resolve.Call) {
	add := func(v meshView, i int) {
		if i == none || v.proxies[i].registered == nil || v.proxies[i].registered.Proxy == nil {
			return
		}
		for _, upstream := range v.proxies[i].registered.Proxy.Upstreams {
			if upstream.DestinationType == api.UpstreamDestTypePreparedQuery {
				from := registeredID(f.after.state, v.proxies[i].Service)
				calls = append(calls, resolve.Call{From: from, To: mesh.Local(upstream.DestinationName)})
			}
		}
	}
	for _, pair := range pairs {
		add(f.before, pair.before)
		add(f.after, pair.after)
	}
	return calls
}

// withoutTwinPairs keeps one of the pairs whose calls fare alike on both sides, and none of a proxy that goes.
func (f *fork) withoutTwinPairs(pairs []proxyPair) (kept []proxyPair) {
	alike := func(v meshView, a, b int) bool {
		return a == b || a != none && b != none && v.areTwins(v.proxies[a], v.proxies[b])
	}
	for _, pair := range pairs {
		isTwin := func(other proxyPair) bool {
			return alike(f.before, pair.before, other.before) && alike(f.after, pair.after, other.after)
		}
		if pair.after != none && len(kept) < maxUnlikeProxies && !slices.ContainsFunc(kept, isTwin) {
			kept = append(kept, pair)
		}
	}
	return kept
}

// modelOf returns the proxy before whose calls a new one is expected to make, or none. That is one with the same
// upstreams, or else one that it replaces.
func (f *fork) modelOf(next int, pairs []proxyPair) int {
	pairs = filter(pairs, func(pair proxyPair) bool { return pair.before != none })
	if len(pairs) == 0 {
		return none
	}
	proxy := f.after.proxies[next]
	isSameKind := func(pair proxyPair) bool { return f.before.proxies[pair.before].Kind == proxy.Kind }
	isAlike := func(pair proxyPair) bool {
		other := f.before.proxies[pair.before].registered
		return isSameKind(pair) && other != nil && proxy.registered != nil &&
			callAlike(other.Proxy, proxy.registered.Proxy)
	}
	return slices.MinFunc(pairs, func(a, b proxyPair) int {
		return cmp.Or(
			falseFirst(!isAlike(a), !isAlike(b)),
			falseFirst(a.after != none, b.after != none),
			falseFirst(!isSameKind(a), !isSameKind(b)),
		)
	}).before
}
