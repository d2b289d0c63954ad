package diagnose

import (
	"cmp"
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// listenersOf returns a proxy's listeners with the public one first, and the transparent one next.
func listenersOf(proxy mesh.Proxy) []mesh.Listener {
	rank := func(l mesh.Listener) int {
		switch {
		case checksCallers(l):
			return 0
		case l.Dispatch == mesh.ByDestination:
			return 1
		}
		return 2
	}
	listeners := slices.Clone(proxy.Listeners)
	slices.SortStableFunc(listeners, func(a, b mesh.Listener) int { return cmp.Compare(rank(a), rank(b)) })
	return listeners
}

func checksCallers(l mesh.Listener) bool {
	_, found := mesh.FilterOf[mesh.Intentions](l.Chains[0])
	return found
}

// transparentListener returns the listener to which iptables redirects, if the proxy has one.
func transparentListener(proxy mesh.Proxy) (mesh.Listener, bool) {
	for _, l := range proxy.Listeners {
		if l.Dispatch == mesh.ByDestination {
			return l, true
		}
	}
	return mesh.Listener{}, false
}

// mainChain returns the chain that stands for a whole listener. It is zero for one whose chains lead to different
// services, each with its own protocol.
func mainChain(l mesh.Listener) mesh.Chain {
	if len(l.Chains) == 0 || l.Dispatch == mesh.ByDestination || l.Dispatch == mesh.ByServerName && checksCallers(l) {
		return mesh.Chain{}
	}
	return l.Chains[0]
}

// routerOf returns the HTTP side of a listener's main chain. If some hosts have a chain with a certificate of their own,
// it returns that of such a chain, whose route table has all hosts.
func routerOf(l mesh.Listener) mesh.HTTPRouter {
	chain := mainChain(l)
	if l.Dispatch == mesh.ByServerName {
		chain = l.Chains[len(l.Chains)-1]
	}
	router, _ := mesh.FilterOf[mesh.HTTPRouter](chain)
	return router
}

// appOf returns where a sidecar's app listens, or the zero Address.
func appOf(proxy mesh.Proxy) mesh.Address {
	for _, inbound := range proxy.Inbounds {
		if inbound.App != nil {
			return *inbound.App
		}
	}
	return mesh.Address{}
}
