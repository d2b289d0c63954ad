package translate

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"time"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	earlymutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/early_header_mutation/header_mutation/v3"
	networkinputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// dialledHeader carries the address that the app dialled to the route table. It does not leave the proxy.
const dialledHeader = "x-xds-dialled"

// inspectTimeout is how long a client on a port with TLS destinations may stay silent before it counts as not TLS.
const inspectTimeout = time.Second

// transparent keeps the addresses in the listener's matcher, not in its chains: a chain that does not change keeps its
// connections when services come and go.
func (t translator) transparent(tp mesh.Transparent) []proto.Message {
	const web, passthrough = "http", "passthrough"
	chains := []*listenerv3.FilterChain{{Name: web, Filters: []*listenerv3.Filter{t.dialledHandler(tp.Web)}}}
	outside := chainNamed(refusedChain)
	if tp.Passthrough != nil {
		chains = append(chains, &listenerv3.FilterChain{Name: passthrough, Filters: []*listenerv3.Filter{t.handler(*tp.Passthrough)}})
		outside = chainNamed(passthrough)
	}
	var table destinationTable
	for _, d := range tp.Destinations {
		name := web
		if d.Handler != nil {
			// Two services may lead to one cluster, but they differ in their stat prefix.
			name = d.Handler.StatPrefix + "/" + d.Handler.Cluster + d.Handler.Routes
			chains = append(chains, &listenerv3.FilterChain{Name: name, Filters: []*listenerv3.Filter{t.handler(*d.Handler)}})
		}
		table.add(d, chainNamed(name))
	}
	listener := t.listener(mesh.Listener{Name: tp.Name, Address: tp.Address, Handler: tp.Web}, chains...)
	listener.FilterChainMatcher = table.matcher(tp.Address, outside)
	listener.ListenerFilters = []*listenerv3.ListenerFilter{originalDestination()}
	if len(table.inspected) > 0 {
		listener.ListenerFilters = append(listener.ListenerFilters, inspectorOn(table.inspected))
		listener.ListenerFiltersTimeout, listener.ContinueOnListenerFiltersTimeout = positiveDuration(inspectTimeout), true
	}
	return []proto.Message{listener}
}

type matches = map[string]*xdsmatcherv3.Matcher_OnMatch

// destinationTable holds chains by address and then port, and by port and then server name. An empty inner key is any.
type destinationTable struct {
	byAddress, byPort map[string]matches
	inspected         []uint16
}

func (t *destinationTable) add(d mesh.Destination, chain *xdsmatcherv3.Matcher_OnMatch) {
	put := func(table *map[string]matches, outer, inner string) {
		if *table == nil {
			*table = map[string]matches{}
		}
		if (*table)[outer] == nil {
			(*table)[outer] = matches{}
		}
		(*table)[outer][inner] = chain
	}
	port := ""
	if d.Port != 0 {
		port = strconv.Itoa(int(d.Port))
	}
	for _, ip := range d.Addresses {
		put(&t.byAddress, ip.String(), port)
	}
	if len(d.Addresses) == 0 {
		put(&t.byPort, port, d.ServerName)
	}
	if d.ServerName != "" {
		t.inspected = append(t.inspected, d.Port)
	}
}

func (t *destinationTable) matcher(own mesh.Address, outside *xdsmatcherv3.Matcher_OnMatch) *xdsmatcherv3.Matcher {
	ip := matcherExtension("destination_ip", &networkinputsv3.DestinationIPInput{})
	port := matcherExtension("destination_port", &networkinputsv3.DestinationPortInput{})
	twoLevels := func(outer, inner *xdscorev3.TypedExtensionConfig, table map[string]matches, otherwise *xdsmatcherv3.Matcher_OnMatch) *xdsmatcherv3.Matcher {
		cases := matches{}
		for key, narrower := range table {
			fallback := cmp.Or(narrower[""], otherwise)
			delete(narrower, "")
			cases[key] = nested(lookUp(inner, narrower, fallback))
		}
		return lookUp(outer, cases, otherwise)
	}
	// Passing on a virtual IP would hang, and passing on the listener's own address would loop.
	deadEnd := &xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_SafeRegex{SafeRegex: &xdsmatcherv3.RegexMatcher{
		EngineType: &xdsmatcherv3.RegexMatcher_GoogleRe2{GoogleRe2: &xdsmatcherv3.RegexMatcher_GoogleRE2{}},
		Regex:      `2(4\d|5[0-5])\..*|` + regexp.QuoteMeta(own.IP.Addr().String()),
	}}}
	unknown := firstOf(nested(twoLevels(port, serverName(), t.byPort, outside)), when(inputIs(ip, deadEnd), chainNamed(refusedChain)))
	return twoLevels(ip, port, t.byAddress, nested(unknown))
}

// inspectorOn reads TLS handshakes on some ports only: it waits for the client, which stalls a protocol in which the
// server speaks first.
func inspectorOn(ports []uint16) *listenerv3.ListenerFilter {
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

// refusedChain names no chain, so Envoy closes the connection at once.
const refusedChain = "refused"

func chainNamed(name string) *xdsmatcherv3.Matcher_OnMatch {
	return act("chain", wrapperspb.String(name))
}

func (t translator) dialledHandler(h mesh.Handler) *listenerv3.Filter {
	manager := t.httpManager(h)
	manager.EarlyHeaderMutationExtensions = []*corev3.TypedExtensionConfig{extension("dialled", &earlymutationv3.HeaderMutation{
		Mutations: []*mutationrulesv3.HeaderMutation{{Action: &mutationrulesv3.HeaderMutation_Append{Append: &corev3.HeaderValueOption{
			Header:       &corev3.HeaderValue{Key: dialledHeader, Value: "%DOWNSTREAM_LOCAL_ADDRESS_WITHOUT_PORT%"},
			AppendAction: corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD,
		}}}},
	})}
	return networkFilter(httpManagerName, manager)
}
