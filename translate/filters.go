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
	for _, filter := range filters {
		switch filter := filter.(type) {
		case mesh.ConnectionLimit:
			network = append(network, connectionLimit(filter))
		case mesh.Intentions:
			network = append(network, t.connectionIntentions(filter)...)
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
			proxy.AccessLog = t.accessLog(filter.AccessLog)
		default:
			// Leaving it out could drop a restriction.
			panic(fmt.Sprintf("a TCP chain cannot have the filter %T", filter))
		}
	}
	return append(network, networkFilter("envoy.filters.network.tcp_proxy", proxy))
}

func (t translator) httpChainFilters(filters []mesh.Filter) (network []*listenerv3.Filter) {
	manager := &hcmv3.HttpConnectionManager{}
	for _, filter := range filters {
		switch filter := filter.(type) {
		case mesh.ConnectionLimit:
			network = append(network, connectionLimit(filter))
		case mesh.ForwardClientCert:
			forwardClientCert(manager, filter)
		case mesh.Intentions:
			manager.HttpFilters = append(manager.HttpFilters, requestIntentions(intentionsFilter))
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
