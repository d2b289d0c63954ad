package translate

import (
	"cmp"
	"slices"
	"strings"

	xdscorev3 "github.com/cncf/xds/go/xds/core/v3"
	xdsmatcherv3 "github.com/cncf/xds/go/xds/type/matcher/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	tlsinspectorv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/tls_inspector/v3"
	networkinputsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/matching/common_inputs/network/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
)

// gatewayListener keeps the server names in the listener's matcher, so that adding one changes no chain.
func (t translator) gatewayListener(l mesh.Listener) *listenerv3.Listener {
	listener := t.listener(l)
	listener.ListenerFilters = append(listener.ListenerFilters, tlsInspector())
	exact, patterns, otherwise := matches{}, matches{}, chainNamed(refusedChain)
	for _, door := range l.Doors {
		listener.FilterChains = append(listener.FilterChains, t.doorChain(door))
		if len(door.ServerNames) == 0 {
			otherwise = chainNamed(door.Name)
		}
		for _, name := range door.ServerNames {
			table := exact
			if strings.Contains(name, "*") {
				table = patterns
			}
			// Envoy sees server names in lower case.
			table[strings.ToLower(name)] = cmp.Or(table[strings.ToLower(name)], chainNamed(door.Name))
		}
	}
	var cases []*xdsmatcherv3.Matcher_MatcherList_FieldMatcher
	longestFirst := sortedKeys(patterns)
	slices.SortStableFunc(longestFirst, func(a, b string) int { return len(b) - len(a) })
	for _, pattern := range longestFirst {
		value := &xdsmatcherv3.StringMatcher{MatchPattern: &xdsmatcherv3.StringMatcher_Prefix{Prefix: strings.TrimSuffix(pattern, "*")}}
		if suffix, ok := strings.CutPrefix(pattern, "*"); ok {
			value.MatchPattern = &xdsmatcherv3.StringMatcher_Suffix{Suffix: suffix}
		}
		cases = append(cases, when(inputIs(serverName(), value), patterns[pattern]))
	}
	listener.FilterChainMatcher = lookUp(serverName(), exact, nested(firstOf(otherwise, cases...)))
	return listener
}

func (t translator) doorChain(door mesh.Door) *listenerv3.FilterChain {
	if door.Guard != "" {
		return &listenerv3.FilterChain{
			Name: door.Name, TransportSocket: meshServerTLS(door.TLS, door.Secret, door.Handler.Protocol),
			Filters: t.guardedFilters(door.Handler, door.Guard, door.DropClientCert),
		}
	}
	chain := &listenerv3.FilterChain{Name: door.Name, Filters: []*listenerv3.Filter{t.handler(door.Handler)}}
	if door.Secret == "" {
		return chain
	}
	certificate := secret(door.Secret)
	if door.SecretCluster != "" {
		certificate.SdsConfig.ConfigSourceSpecifier = &corev3.ConfigSource_ApiConfigSource{ApiConfigSource: &corev3.ApiConfigSource{
			ApiType: corev3.ApiConfigSource_GRPC, TransportApiVersion: corev3.ApiVersion_V3,
			GrpcServices: []*corev3.GrpcService{{
				TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: door.SecretCluster}},
			}},
		}}
	}
	chain.TransportSocket = tlsSocket(&tlsv3.DownstreamTlsContext{CommonTlsContext: &tlsv3.CommonTlsContext{
		TlsParams: tlsParameters(door.TLS), AlpnProtocols: alpn(door.Handler.Protocol),
		TlsCertificateSdsSecretConfigs: []*tlsv3.SdsSecretConfig{certificate},
	}})
	return chain
}

// serviceGuard returns the intentions for TCP and for HTTP whatever the protocol is now, as inbound does.
func (translator) serviceGuard(g mesh.Guard) []proto.Message {
	resources := []proto.Message{connectionRules(g.Name, g.Access)}
	for _, name := range sortedKeys(g.Routes) {
		resources = append(resources, guardedRoutes(name, g.Access, g.Routes[name]))
	}
	return resources
}

func tlsInspector() *listenerv3.ListenerFilter {
	return listenerFilter("envoy.filters.listener.tls_inspector", &tlsinspectorv3.TlsInspector{})
}

func serverName() *xdscorev3.TypedExtensionConfig {
	return matcherExtension("server_name", &networkinputsv3.ServerNameInput{})
}
