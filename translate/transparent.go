package translate

import (
	"regexp"

	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	mutationrulesv3 "github.com/envoyproxy/go-control-plane/envoy/config/common/mutation_rules/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	earlymutationv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/http/early_header_mutation/header_mutation/v3"
	networkinputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/mesh"
)

// dialledHeader carries the address that the app dialled to the route table. It does not leave the proxy.
const dialledHeader = "x-xds-dialled"

// transparent keeps the addresses in the listener's matcher, not in its chains: a chain that does not change keeps its
// connections when services come and go.
func (t translator) transparent(tp mesh.Transparent) []proto.Message {
	const web, passthrough = "http", "passthrough"
	// Envoy closes a connection at once when its chain does not exist.
	refuse := chainNamed("refused")
	chains := []*listenerv3.FilterChain{{Name: web, Filters: []*listenerv3.Filter{t.dialledHandler(tp.Web)}}}
	byAddress := map[string]*xdsmatcherv3.Matcher_OnMatch{}
	for _, d := range tp.Destinations {
		name := web
		if d.Handler != nil {
			// Two services may lead to one cluster, but they differ in their stat prefix.
			name = d.Handler.StatPrefix + "/" + d.Handler.Cluster
			chains = append(chains, &listenerv3.FilterChain{Name: name, Filters: []*listenerv3.Filter{t.handler(*d.Handler)}})
		}
		for _, ip := range d.Addresses {
			byAddress[ip.String()] = chainNamed(name)
		}
	}
	dialled := matcherExtension("destination_ip", &networkinputsv3.DestinationIPInput{})
	otherwise := refuse
	if tp.Passthrough != nil {
		chains = append(chains, &listenerv3.FilterChain{Name: passthrough, Filters: []*listenerv3.Filter{t.handler(*tp.Passthrough)}})
		// Passing on a virtual IP would hang, and passing on the listener's own address would loop.
		deadEnd := &xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_SafeRegex{SafeRegex: &xdsmatcherv3.RegexMatcher{
			EngineType: &xdsmatcherv3.RegexMatcher_GoogleRe2{GoogleRe2: &xdsmatcherv3.RegexMatcher_GoogleRE2{}},
			Regex:      `2(4\d|5[0-5])\..*|` + regexp.QuoteMeta(tp.Address.IP.Addr().String()),
		}}}
		otherwise = nested(firstOf(chainNamed(passthrough), when(inputIs(dialled, deadEnd), refuse)))
	}
	listener := t.listener(mesh.Listener{Name: tp.Name, Address: tp.Address, Handler: tp.Web}, chains...)
	listener.ListenerFilters = []*listenerv3.ListenerFilter{originalDestination()}
	listener.FilterChainMatcher = lookUp(dialled, byAddress, otherwise)
	return []proto.Message{listener}
}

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
