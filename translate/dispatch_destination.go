package translate

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"time"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	networkinputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// inspectTimeout is how long a client on a port with TLS destinations may stay silent before it counts as not TLS.
const inspectTimeout = time.Second

// dispatchByDestination keeps the addresses in the listener's matcher, not in its chains: a chain that does not change
// keeps its connections when services come and go.
func dispatchByDestination(listener *listenerv3.Listener, l mesh.Listener) {
	byAddressAndPort := twoLevelTable{}
	byPortAndServerName := twoLevelTable{}
	var tlsPorts []uint16
	for _, chain := range l.Chains {
		target := chainNamed(chain.Name)
		for _, destination := range chain.Match.Destinations {
			port := anyKey
			if destination.Port != 0 {
				port = strconv.Itoa(int(destination.Port))
			}
			for _, ip := range destination.Addresses {
				byAddressAndPort.put(ip.String(), port, target)
			}
			if len(destination.Addresses) == 0 {
				byPortAndServerName.put(port, destination.ServerName, target)
			}
			if destination.ServerName != "" {
				tlsPorts = append(tlsPorts, destination.Port)
			}
		}
	}

	ip := matcherExtension("destination_ip", &networkinputsv3.DestinationIPInput{})
	port := matcherExtension("destination_port", &networkinputsv3.DestinationPortInput{})
	// Passing on a virtual IP would hang, and passing on the listener's own address would loop.
	own := l.Address.IP.Addr()
	deadEnds := append(slices.Clip(l.VirtualRanges), netip.PrefixFrom(own, own.BitLen()))
	outsideMesh := byPortAndServerName.matcher(port, serverName(), defaultChain(l))
	unknownAddress := inRanges(ip, own, deadEnds, chainNamed(refusedChain), nested(outsideMesh))
	listener.FilterChainMatcher = byAddressAndPort.matcher(ip, port, nested(unknownAddress))

	listener.ListenerFilters = append(listener.ListenerFilters, originalDestination())
	if len(tlsPorts) > 0 {
		listener.ListenerFilters = append(listener.ListenerFilters, tlsInspectorOn(tlsPorts))
		listener.ListenerFiltersTimeout = positiveDuration(inspectTimeout)
		listener.ContinueOnListenerFiltersTimeout = true
	}
}

// inRanges chooses by whether an input's address is in one of some ranges. It keeps to the family of the address like,
// since Envoy rejects an IPv6 range on a host without IPv6.
func inRanges(
	input *matchInput, like netip.Addr, ranges []netip.Prefix, then, otherwise *outcome,
) *xdsmatcherv3.Matcher {
	within := func(result *outcome, prefixes ...netip.Prefix) *xdsmatcherv3.IPMatcher_IPRangeMatcher {
		match := &xdsmatcherv3.IPMatcher_IPRangeMatcher{OnMatch: result}
		for _, prefix := range prefixes {
			if prefix.Addr().Is4() == like.Is4() {
				match.Ranges = append(match.Ranges, &xdscorev3.CidrRange{
					AddressPrefix: prefix.Addr().String(),
					PrefixLen:     wrapperspb.UInt32(uint32(prefix.Bits())),
				})
			}
		}
		return match
	}
	// The longest prefix wins. An older Envoy may not apply on_no_match to this kind of matcher.
	config := &xdsmatcherv3.IPMatcher{RangeMatchers: []*xdsmatcherv3.IPMatcher_IPRangeMatcher{
		within(then, ranges...),
		within(otherwise, netip.PrefixFrom(like, 0).Masked()),
	}}
	return &xdsmatcherv3.Matcher{
		MatcherType: &xdsmatcherv3.Matcher_MatcherTree_{MatcherTree: &xdsmatcherv3.Matcher_MatcherTree{
			Input:    input,
			TreeType: &xdsmatcherv3.Matcher_MatcherTree_CustomMatch{CustomMatch: matcherExtension("ranges", config)},
		}},
	}
}

// twoLevelTable holds outcomes by an outer and an inner key. The inner one may be anyKey.
type twoLevelTable map[string]outcomes

const anyKey = ""

func (t twoLevelTable) put(outer, inner string, result *outcome) {
	if t[outer] == nil {
		t[outer] = outcomes{}
	}
	t[outer][inner] = result
}

func (t twoLevelTable) matcher(outer, inner *matchInput, otherwise *outcome) *xdsmatcherv3.Matcher {
	cases := outcomes{}
	for key, row := range t {
		exact := maps.Clone(row)
		delete(exact, anyKey)
		cases[key] = nested(lookUp(inner, exact, cmp.Or(row[anyKey], otherwise)))
	}
	return lookUp(outer, cases, otherwise)
}

// tlsInspectorOn reads TLS handshakes on some ports only: it waits for the client, which stalls a protocol in which the
// server speaks first.
func tlsInspectorOn(ports []uint16) *listenerv3.ListenerFilter {
	type rule = listenerv3.ListenerFilterChainMatchPredicate
	slices.Sort(ports)
	var rules []*rule
	for _, port := range slices.Compact(ports) {
		rules = append(rules, &rule{Rule: &listenerv3.ListenerFilterChainMatchPredicate_DestinationPortRange{
			DestinationPortRange: &typev3.Int32Range{Start: int32(port), End: int32(port) + 1},
		}})
	}
	wanted := rules[0]
	if len(rules) > 1 {
		wanted = &rule{Rule: &listenerv3.ListenerFilterChainMatchPredicate_OrMatch{
			OrMatch: &listenerv3.ListenerFilterChainMatchPredicate_MatchSet{Rules: rules},
		}}
	}
	inspector := tlsInspector()
	inspector.FilterDisabled = &rule{Rule: &listenerv3.ListenerFilterChainMatchPredicate_NotMatch{NotMatch: wanted}}
	return inspector
}
