package translate

import (
	"fmt"
	"time"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	connectionlimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/connection_limit/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	sniclusterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/sni_cluster/v3"
	tcpproxyv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/tcp_proxy/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

const (
	httpManagerName = "envoy.filters.network.http_connection_manager"
	httpRouterName  = "envoy.filters.http.router"
	tcpProxyName    = "envoy.filters.network.tcp_proxy"
	// onDemandTimeout is how long a call waits for its cluster when the server is away.
	onDemandTimeout = 5 * time.Second
)

// filters translates a chain's filters in their order. Envoy has them as network filters, as HTTP filters, or as
// settings of the last network filter.
func (t translator) filters(chain mesh.Chain) []*listenerv3.Filter {
	if chain.Protocol.IsHTTP() {
		return t.httpChainFilters(chain.Filters)
	}
	return t.tcpChainFilters(chain.Filters)
}

func (t translator) tcpChainFilters(filters []mesh.Filter) (network []*listenerv3.Filter) {
	proxy := &tcpproxyv3.TcpProxy{}
	var extensions []mesh.Extension
	guards := 0
	for _, filter := range filters {
		switch filter := filter.(type) {
		case mesh.ConnectionLimit:
			network = append(network, connectionLimit(filter))
		case mesh.Intentions:
			network = append(network, t.connectionIntentions(filter)...)
			guards = len(network)
		case mesh.Extension:
			extensions = append(extensions, filter)
		case mesh.DenialLog:
			proxy.AccessLog = append(proxy.AccessLog, connectionDenialLog(filter))
		case mesh.RateLimit:
			network = append(network, connectionRateLimit(filter))
		case mesh.ClusterByServerName:
			network = append(network, networkFilter("envoy.filters.network.sni_cluster", &sniclusterv3.SniCluster{}))
		case mesh.OnDemandClusters:
			proxy.OnDemand = &tcpproxyv3.TcpProxy_OnDemand{
				OdcdsConfig: adsSource(),
				Timeout:     positiveDuration(onDemandTimeout),
			}
		case mesh.TCPProxy:
			proxy.StatPrefix = filter.StatPrefix
			proxy.ClusterSpecifier = &tcpproxyv3.TcpProxy_Cluster{Cluster: filter.Cluster}
			proxy.IdleTimeout = optionalDuration(filter.IdleTimeout)
			proxy.MaxConnectAttempts = positiveUint32(filter.ConnectAttempts)
			proxy.AccessLog = append(proxy.AccessLog, t.accessLog(filter.AccessLog)...)
		default:
			// Leaving it out could drop a restriction.
			panic(fmt.Sprintf("a TCP chain cannot have the filter %T", filter))
		}
	}
	chain := extendedChain[*listenerv3.Filter]{
		filters:   append(network, &listenerv3.Filter{Name: tcpProxyName}),
		guards:    guards,
		newFilter: networkFilter,
	}
	network, logs := chain.extend(t, extensions)
	proxy.AccessLog = append(proxy.AccessLog, logs...)
	network[len(network)-1] = networkFilter(tcpProxyName, proxy)
	return network
}

func (t translator) httpChainFilters(filters []mesh.Filter) (network []*listenerv3.Filter) {
	manager := &hcmv3.HttpConnectionManager{}
	var extensions []mesh.Extension
	guards := 0
	for _, filter := range filters {
		switch filter := filter.(type) {
		case mesh.ConnectionLimit:
			network = append(network, connectionLimit(filter))
		case mesh.ForwardClientCert:
			forwardClientCert(manager, filter)
		case mesh.JWT:
			manager.HttpFilters = append(manager.HttpFilters, jwtFilter(filter))
		case mesh.Intentions:
			manager.HttpFilters = append(manager.HttpFilters, requestIntentions(intentionsFilter))
			guards = len(manager.HttpFilters)
		case mesh.CallerMetadata:
			manager.HttpFilters = append(manager.HttpFilters, t.callerMetadata())
			guards = len(manager.HttpFilters)
		case mesh.Extension:
			extensions = append(extensions, filter)
		case mesh.DenialLog:
			manager.AccessLog = append(manager.AccessLog, t.requestDenialLog(filter))
		case mesh.RateLimit:
			manager.HttpFilters = append(manager.HttpFilters, requestRateLimits(filter)...)
		case mesh.OnDemandClusters:
			manager.HttpFilters = append(manager.HttpFilters, onDemandClusters())
		case mesh.GRPCStats:
			manager.HttpFilters = append(manager.HttpFilters, grpcStats())
		case mesh.GRPCBridge:
			manager.HttpFilters = append(manager.HttpFilters, grpcBridge())
		case mesh.HTTPRouter:
			manager.HttpFilters = append(manager.HttpFilters, httpRouter())
			t.configureManager(manager, filter)
		default:
			// Leaving it out could drop a restriction.
			panic(fmt.Sprintf("an HTTP chain cannot have the filter %T", filter))
		}
	}
	chain := extendedChain[*hcmv3.HttpFilter]{
		filters:   manager.GetHttpFilters(),
		guards:    guards,
		isHTTP:    true,
		newFilter: httpFilter,
	}
	extended, logs := chain.extend(t, extensions)
	manager.HttpFilters = extended
	manager.AccessLog = append(manager.AccessLog, logs...)
	return append(network, networkFilter(httpManagerName, manager))
}

func connectionLimit(limit mesh.ConnectionLimit) *listenerv3.Filter {
	return networkFilter("envoy.filters.network.connection_limit", &connectionlimitv3.ConnectionLimit{
		StatPrefix:     "inbound_connection_limit",
		MaxConnections: wrapperspb.UInt64(uint64(limit.Max)),
	})
}

func networkFilter(name string, config proto.Message) *listenerv3.Filter {
	return &listenerv3.Filter{Name: name, ConfigType: &listenerv3.Filter_TypedConfig{TypedConfig: pack(config)}}
}
