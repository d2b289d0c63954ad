package translate

import (
	"cmp"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	proxyprotocolv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/proxy_protocol/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
)

// listenerInput is what a listener's resource depends on.
type listenerInput struct {
	listener mesh.Listener
	// around is set for a listener with an override.
	around surroundings
	// These are set for a substitute.
	withoutOverride bool
	denying         bool
}

func newListenerInput(listener mesh.Listener, proxy mesh.Proxy) listenerInput {
	input := listenerInput{listener: listener}
	if hasOverride(listener) {
		input.around = surroundingsIn(proxy)
	}
	return input
}

func (t translator) listener(input listenerInput) []proto.Message {
	input = t.withValidExtensions(input)
	listener := t.unpatchedListener(input)
	if !input.denying {
		listener = patched(listener, mesh.PatchedListener, input.listener.Patches, t.problems)
	}
	return []proto.Message{listener}
}

func (t translator) unpatchedListener(input listenerInput) *listenerv3.Listener {
	l := input.listener
	if !hasOverride(l) && !input.denying {
		return t.ourListener(l)
	}
	custom := t.customListener(l, input.around)
	if custom != nil && !input.withoutOverride && !input.denying {
		return custom
	}
	l.Name = cmp.Or(custom.GetName(), l.Name)
	if input.denying || l.Override.Restricts {
		return denyingListener(l)
	}
	return t.ourListener(l)
}

// denyingListener closes each connection at once, as Envoy does for a chain with no filters.
func denyingListener(l mesh.Listener) *listenerv3.Listener {
	return &listenerv3.Listener{
		Name:         l.Name,
		Address:      address(l.Address),
		FilterChains: []*listenerv3.FilterChain{{Name: "xds:denied"}},
	}
}

func (t translator) ourListener(l mesh.Listener) *listenerv3.Listener {
	listener := &listenerv3.Listener{
		Name:             l.Name,
		Address:          address(l.Address),
		TrafficDirection: corev3.TrafficDirection_OUTBOUND,
	}
	switch {
	case l.Inbound:
		listener.TrafficDirection = corev3.TrafficDirection_INBOUND
	case l.Transit:
		listener.TrafficDirection = corev3.TrafficDirection_UNSPECIFIED
	}
	for _, chain := range l.Chains {
		listener.FilterChains = append(listener.FilterChains, t.filterChain(chain))
	}
	listener.AccessLog = t.unmatchedLog(l.AccessLog)
	if l.ExactBalance {
		listener.ConnectionBalanceConfig = exactBalance()
	}
	if l.Keepalive != nil {
		listener.SocketOptions = keepaliveOptions(*l.Keepalive)
	}
	if l.ProxyProtocol {
		listener.ListenerFilters = append(listener.ListenerFilters,
			listenerFilter("envoy.filters.listener.proxy_protocol", &proxyprotocolv3.ProxyProtocol{}))
	}
	switch l.Dispatch {
	case mesh.BySocket:
		dispatchBySocket(listener, l)
	case mesh.ByServerName:
		dispatchByServerName(listener, l)
	case mesh.ByDestination:
		dispatchByDestination(listener, l)
	}
	return listener
}

func (t translator) filterChain(chain mesh.Chain) *listenerv3.FilterChain {
	return &listenerv3.FilterChain{
		Name:            chain.Name,
		TransportSocket: serverTLS(chain.TLS, chain.Protocol),
		Filters:         t.filters(chain),
	}
}

func exactBalance() *listenerv3.Listener_ConnectionBalanceConfig {
	return &listenerv3.Listener_ConnectionBalanceConfig{
		BalanceType: &listenerv3.Listener_ConnectionBalanceConfig_ExactBalance_{
			ExactBalance: &listenerv3.Listener_ConnectionBalanceConfig_ExactBalance{},
		},
	}
}

// keepaliveOptions uses Linux's numbers. Accepted sockets inherit the options from the listening one.
func keepaliveOptions(k mesh.Keepalive) (options []*corev3.SocketOption) {
	const (
		solSocket    = 1
		soKeepalive  = 9
		ipprotoTCP   = 6
		keepIdle     = 4
		keepInterval = 5
		keepCount    = 6
	)
	set := func(level, name int64, value uint32) {
		if value > 0 {
			options = append(options, &corev3.SocketOption{
				Level: level,
				Name:  name,
				Value: &corev3.SocketOption_IntValue{IntValue: int64(value)},
			})
		}
	}
	set(solSocket, soKeepalive, 1)
	set(ipprotoTCP, keepIdle, k.IdleSeconds)
	set(ipprotoTCP, keepInterval, k.IntervalSeconds)
	set(ipprotoTCP, keepCount, k.Probes)
	return options
}

func listenerFilter(name string, config proto.Message) *listenerv3.ListenerFilter {
	return &listenerv3.ListenerFilter{
		Name:       name,
		ConfigType: &listenerv3.ListenerFilter_TypedConfig{TypedConfig: pack(config)},
	}
}
