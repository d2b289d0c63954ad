package resource

import (
	"slices"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"
)

// Drained says which connections Envoy closes, at the end of its drain time, when one listener replaces another. If
// only filter chains differ, it keeps the connections of those that stay as they are. After is nil for a removal.
func Drained(before, after *Resource) (all bool, chains []string) {
	if after == nil {
		return true, nil
	}
	old, oldChains := cutChains(before)
	next, nextChains := cutChains(after)
	for _, chain := range oldChains {
		stays := func(other *listenerv3.FilterChain) bool {
			return other.GetName() == chain.GetName() && proto.Equal(other, chain)
		}
		if !slices.ContainsFunc(nextChains, stays) {
			chains = append(chains, chain.GetName())
		}
	}
	if len(chains) == len(oldChains) || !proto.Equal(old, next) {
		return len(oldChains) > 0, nil
	}
	return false, chains
}

// cutChains returns a listener without its filter chains and their matcher, and those chains.
func cutChains(r *Resource) (*listenerv3.Listener, []*listenerv3.FilterChain) {
	listener := &listenerv3.Listener{}
	_ = r.Body.UnmarshalTo(listener) // New marshalled it
	chains := listener.GetFilterChains()
	if listener.GetDefaultFilterChain() != nil {
		chains = append(chains, listener.GetDefaultFilterChain())
	}
	listener.FilterChains, listener.DefaultFilterChain, listener.FilterChainMatcher = nil, nil, nil
	return listener, chains
}
