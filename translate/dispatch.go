package translate

import (
	"cmp"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	originaldstv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/original_dst/v3"
	tlsinspectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	networkinputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// Each dispatchBy function makes a listener choose among its chains. The chains of both arguments are in one order.

// refusedChain names no chain, so Envoy closes the connection at once.
const refusedChain = "refused"

func dispatchBySocket(listener *listenerv3.Listener, l mesh.Listener) {
	for i, chain := range l.Chains {
		listener.FilterChains[i].FilterChainMatch = socketMatch(chain.Match)
	}
	if slices.ContainsFunc(l.Chains, func(chain mesh.Chain) bool { return chain.Match.Port != 0 }) {
		listener.ListenerFilters = append(listener.ListenerFilters, originalDestination())
	}
}

func socketMatch(m mesh.ChainMatch) *listenerv3.FilterChainMatch {
	if m.Default {
		return nil
	}
	match := &listenerv3.FilterChainMatch{DestinationPort: positiveUint32(uint32(m.Port))}
	for _, source := range m.Sources {
		match.SourcePrefixRanges = append(match.SourcePrefixRanges, &corev3.CidrRange{
			AddressPrefix: source.Addr().String(),
			PrefixLen:     wrapperspb.UInt32(uint32(source.Bits())),
		})
	}
	return match
}

// dispatchByServerName keeps the names in the listener's matcher, so that adding one changes no chain. An exact name
// wins, then the longest pattern. Of two chains with one name, the first gets it.
func dispatchByServerName(listener *listenerv3.Listener, l mesh.Listener) {
	exact := outcomes{}
	patterns := outcomes{}
	for _, chain := range l.Chains {
		for _, name := range chain.Match.ServerNames {
			table := exact
			if strings.Contains(name, "*") {
				table = patterns
			}
			// Envoy sees server names in lower case.
			name = strings.ToLower(name)
			table[name] = cmp.Or(table[name], chainNamed(chain.Name))
		}
	}
	longestFirst := sortedKeys(patterns)
	slices.SortStableFunc(longestFirst, func(a, b string) int { return len(b) - len(a) })
	var cases []*matchCase
	for _, pattern := range longestFirst {
		cases = append(cases, when(serverNameFits(pattern), patterns[pattern]))
	}
	listener.ListenerFilters = append(listener.ListenerFilters, tlsInspector())
	listener.FilterChainMatcher = lookUp(serverName(), exact, nested(firstOf(cases, defaultChain(l))))
}

func serverNameFits(pattern string) *predicate {
	text, anyStart := strings.CutPrefix(pattern, "*")
	text, anyEnd := strings.CutSuffix(text, "*")
	switch {
	case anyStart && anyEnd:
		return matchesValue(serverName(), mesh.ValueMatch{Contains: text})
	case anyStart:
		return hasSuffix(serverName(), text)
	}
	return hasPrefix(serverName(), text)
}

func defaultChain(l mesh.Listener) *outcome {
	for _, chain := range l.Chains {
		if chain.Match.Default {
			return chainNamed(chain.Name)
		}
	}
	return chainNamed(refusedChain)
}

func chainNamed(name string) *outcome { return action("chain", wrapperspb.String(name)) }

func serverName() *matchInput {
	return matcherExtension("server_name", &networkinputsv3.ServerNameInput{})
}

func tlsInspector() *listenerv3.ListenerFilter {
	return listenerFilter("envoy.filters.listener.tls_inspector", &tlsinspectorv3.TlsInspector{})
}

// originalDestination gives a redirected connection back the address that its client dialled.
func originalDestination() *listenerv3.ListenerFilter {
	return listenerFilter("envoy.filters.listener.original_dst", &originaldstv3.OriginalDst{})
}
