package diagnose

import (
	"cmp"
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// sortedListeners returns a proxy's listeners with the public one first, and the transparent one next.
func sortedListeners(config mesh.Proxy) []mesh.Listener {
	rank := func(listener mesh.Listener) int {
		switch {
		case enforcesIntentions(listener):
			return 0
		case listener.Dispatch == mesh.ByDestination:
			return 1
		}
		return 2
	}
	listeners := slices.Clone(config.Listeners)
	slices.SortStableFunc(listeners, func(a, b mesh.Listener) int { return cmp.Compare(rank(a), rank(b)) })
	return listeners
}

func enforcesIntentions(listener mesh.Listener) bool {
	_, found := mesh.FilterOf[mesh.Intentions](listener.Chains[0])
	return found
}

// listenerNamed returns the zero Listener if the proxy has none of that name.
func listenerNamed(config mesh.Proxy, name string) mesh.Listener {
	for _, listener := range config.Listeners {
		if listener.Name == name {
			return listener
		}
	}
	return mesh.Listener{}
}

// transparentListener returns the listener to which iptables redirects, if the proxy has one.
func transparentListener(config mesh.Proxy) (mesh.Listener, bool) {
	for _, listener := range config.Listeners {
		if listener.Dispatch == mesh.ByDestination {
			return listener, true
		}
	}
	return mesh.Listener{}, false
}

// mainChain returns the chain that stands for a whole listener. It is zero for one whose chains lead to different
// services, each with its own protocol.
func mainChain(listener mesh.Listener) mesh.Chain {
	if len(listener.Chains) == 0 {
		return mesh.Chain{}
	}
	isTransparent := listener.Dispatch == mesh.ByDestination
	isTerminating := listener.Dispatch == mesh.ByServerName && enforcesIntentions(listener)
	if isTransparent || isTerminating || listener.Transit {
		return mesh.Chain{}
	}
	return listener.Chains[0]
}

// routerOf returns the HTTP router that takes the calls to a host: that of the chain with the host's certificate, or
// else of the listener's main chain.
func routerOf(listener mesh.Listener, host string) mesh.HTTPRouter {
	chain := mainChain(listener)
	for _, candidate := range listener.Chains {
		if slices.Contains(candidate.Match.ServerNames, resolve.CleanName(host)) {
			chain = candidate
		}
	}
	router, _ := mesh.FilterOf[mesh.HTTPRouter](chain)
	return router
}

// servesTLS reports whether a listener speaks TLS to the clients of a host.
func servesTLS(listener mesh.Listener, host string) bool {
	serverName := resolve.CleanName(host)
	return slices.ContainsFunc(listener.Chains, func(chain mesh.Chain) bool {
		matches := chain.Match.Default || slices.Contains(chain.Match.ServerNames, serverName)
		return matches && chain.TLS != nil
	})
}

// inboundChain returns a service as a proxy serves it, and the filter chain that a call to it meets. A sidecar has one
// chain for all calls.
func inboundChain(config mesh.Proxy, service mesh.ServiceID) (mesh.Callee, mesh.Chain, bool) {
	for _, inbound := range config.Inbounds {
		isSidecar := inbound.App != nil
		if !isSidecar && inbound.Service != service {
			continue
		}
		for _, listener := range config.Listeners {
			for _, chain := range listener.Chains {
				intentions, _ := mesh.FilterOf[mesh.Intentions](chain)
				if intentions.Name == inbound.Name {
					return inbound.Callee, chain, true
				}
			}
		}
	}
	return mesh.Callee{}, mesh.Chain{}, false
}

// appAddress returns where a sidecar's app listens, or the zero Address.
func appAddress(config mesh.Proxy) mesh.Address {
	for _, inbound := range config.Inbounds {
		if inbound.App != nil {
			return *inbound.App
		}
	}
	return mesh.Address{}
}
