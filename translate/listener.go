package translate

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	proxyprotocolv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/proxy_protocol/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

func (t translator) plainListener(l mesh.Listener) []proto.Message {
	if custom := t.customListener(l); custom != nil {
		return []proto.Message{custom}
	}
	if len(l.Doors) > 0 {
		return []proto.Message{t.gatewayListener(l)}
	}
	chain := &listenerv3.FilterChain{Filters: []*listenerv3.Filter{t.handler(l.Handler)}}
	if len(l.Sources) > 0 {
		chain.FilterChainMatch = &listenerv3.FilterChainMatch{}
	}
	for _, source := range l.Sources {
		chain.FilterChainMatch.SourcePrefixRanges = append(chain.FilterChainMatch.SourcePrefixRanges,
			&corev3.CidrRange{AddressPrefix: source.Addr().String(), PrefixLen: wrapperspb.UInt32(uint32(source.Bits()))})
	}
	return []proto.Message{t.listener(l, chain)}
}

func (t translator) listener(l mesh.Listener, chains ...*listenerv3.FilterChain) *listenerv3.Listener {
	listener := &listenerv3.Listener{
		Name: l.Name, Address: address(l.Address), FilterChains: chains,
		TrafficDirection: corev3.TrafficDirection_OUTBOUND, AccessLog: t.unmatchedLog(l.Handler.AccessLog),
	}
	if l.Inbound {
		listener.TrafficDirection = corev3.TrafficDirection_INBOUND
	}
	if l.ExactBalance {
		listener.ConnectionBalanceConfig = &listenerv3.Listener_ConnectionBalanceConfig{
			BalanceType: &listenerv3.Listener_ConnectionBalanceConfig_ExactBalance_{
				ExactBalance: &listenerv3.Listener_ConnectionBalanceConfig_ExactBalance{},
			},
		}
	}
	if l.ProxyProtocol {
		listener.ListenerFilters = append(listener.ListenerFilters,
			listenerFilter("envoy.filters.listener.proxy_protocol", &proxyprotocolv3.ProxyProtocol{}))
	}
	if l.Keepalive != nil {
		listener.SocketOptions = keepaliveOptions(*l.Keepalive)
	}
	return listener
}

// keepaliveOptions uses Linux's numbers. Accepted sockets inherit the options from the listening one.
func keepaliveOptions(k mesh.Keepalive) (options []*corev3.SocketOption) {
	const solSocket, soKeepalive, ipprotoTCP, keepIdle, keepInterval, keepCount = 1, 9, 6, 4, 5, 6
	for _, o := range [][3]uint32{
		{solSocket, soKeepalive, 1},
		{ipprotoTCP, keepIdle, k.IdleSeconds},
		{ipprotoTCP, keepInterval, k.IntervalSeconds},
		{ipprotoTCP, keepCount, k.Probes},
	} {
		if o[2] > 0 {
			options = append(options, &corev3.SocketOption{
				Level: int64(o[0]), Name: int64(o[1]), Value: &corev3.SocketOption_IntValue{IntValue: int64(o[2])},
			})
		}
	}
	return options
}

// handler returns the last filter of a chain that checks no intentions.
func (t translator) handler(h mesh.Handler) *listenerv3.Filter {
	if h.Protocol.IsHTTP() {
		return networkFilter(httpManagerName, t.httpManager(h))
	}
	proxy := &tcpproxyv3.TcpProxy{
		StatPrefix: h.StatPrefix, ClusterSpecifier: &tcpproxyv3.TcpProxy_Cluster{Cluster: h.Cluster},
		IdleTimeout: optionalDuration(h.IdleTimeout), AccessLog: t.accessLog(h.AccessLog),
	}
	if h.OnDemand {
		proxy.OnDemand = &tcpproxyv3.TcpProxy_OnDemand{OdcdsConfig: ads(), Timeout: positiveDuration(onDemandTimeout)}
	}
	return networkFilter("envoy.filters.network.tcp_proxy", proxy)
}

func networkFilter(name string, config proto.Message) *listenerv3.Filter {
	return &listenerv3.Filter{Name: name, ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: pack(config)}}
}

func listenerFilter(name string, config proto.Message) *listenerv3.ListenerFilter {
	return &listenerv3.ListenerFilter{Name: name, ConfigType: &listenerv3.ListenerFilter_TypedConfig{TypedConfig: pack(config)}}
}
