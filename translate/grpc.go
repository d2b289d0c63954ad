package translate

import (
	"cmp"
	"maps"
	"slices"
	"strconv"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// This file has the resources of mesh.Proxyless. gRPC rejects some of Envoy's fields and ignores others in silence, so
// these are written apart from Envoy's, with only the fields that it reads.

func (t translator) grpcParts(proxy mesh.Proxy) (parts []Part) {
	for _, listener := range proxy.Listeners {
		parts = append(parts, newPart(t, listener, translator.grpcListener))
	}
	for _, table := range proxy.Routes {
		parts = append(parts, newPart(t, table, translator.grpcRouteTable))
	}
	for _, cluster := range proxy.Clusters {
		part := newPart(t, cluster, translator.grpcCluster)
		part.Lazy = cluster.Lazy
		parts = append(parts, part)
	}
	return parts
}

// grpcListener is a client's target, or else the port of a server.
func (t translator) grpcListener(l mesh.Listener) []proto.Message {
	router, _ := mesh.FilterOf[mesh.HTTPRouter](l.Chains[0])
	manager := &hcmv3.HttpConnectionManager{StatPrefix: router.StatPrefix, RouteSpecifier: t.rds(router.Routes)}
	if !l.Inbound {
		manager.HttpFilters = []*hcmv3.HttpFilter{httpRouter()}
		api := &listenerv3.ApiListener{ApiListener: pack(manager)}
		return []proto.Message{&listenerv3.Listener{Name: l.Name, ApiListener: api}}
	}
	manager.HttpFilters = []*hcmv3.HttpFilter{requestIntentions(intentionsFilter), httpRouter()}
	tls := &tlsv3.DownstreamTlsContext{CommonTlsContext: grpcTLS(), RequireClientCertificate: wrapperspb.Bool(true)}
	return []proto.Message{&listenerv3.Listener{
		Name:             l.Name,
		Address:          address(l.Address),
		TrafficDirection: corev3.TrafficDirection_INBOUND,
		FilterChains: []*listenerv3.FilterChain{{
			TransportSocket: grpcSocket(tls),
			Filters:         []*listenerv3.Filter{networkFilter(httpManagerName, manager)},
		}},
	}}
}

func (translator) grpcRouteTable(table mesh.RouteTable) []proto.Message {
	config := &routev3.RouteConfiguration{Name: table.Name}
	for _, host := range table.Hosts {
		virtualHost := &routev3.VirtualHost{Name: host.Name, Domains: host.Domains}
		for _, r := range host.Routes {
			virtualHost.Routes = append(virtualHost.Routes, grpcRoute(r))
		}
		config.VirtualHosts = append(config.VirtualHosts, virtualHost)
	}
	return []proto.Message{config}
}

func grpcRoute(r mesh.Route) *routev3.Route {
	built := route(r)
	action := built.GetRoute()
	if action == nil {
		return built
	}
	if timeout := action.GetTimeout(); timeout != nil {
		action.Timeout = nil
		action.MaxStreamDuration = &routev3.RouteAction_MaxStreamDuration{MaxStreamDuration: timeout}
	}
	for _, policy := range action.GetHashPolicy() {
		if policy.GetConnectionProperties() != nil {
			// All calls of a channel have one source address.
			policy.PolicySpecifier = &routev3.RouteAction_HashPolicy_FilterState_{
				FilterState: &routev3.RouteAction_HashPolicy_FilterState{Key: "io.grpc.channel_id"},
			}
		}
	}
	return built
}

// RoutedClusters returns the names of those that a table's routes lead to, sorted.
func RoutedClusters(table *routev3.RouteConfiguration) (names []string) {
	for _, host := range table.GetVirtualHosts() {
		for _, r := range host.GetRoutes() {
			if name := r.GetRoute().GetCluster(); name != "" {
				names = append(names, name)
			}
			for _, split := range r.GetRoute().GetWeightedClusters().GetClusters() {
				names = append(names, split.GetName())
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// WithStandby returns a copy of a gRPC client's table that makes it fetch some more clusters, and sends no call there.
func WithStandby(table *routev3.RouteConfiguration, clusters []string) *routev3.RouteConfiguration {
	table = proto.CloneOf(table)
	for _, host := range table.GetVirtualHosts() {
		// The last route so far takes every call.
		for _, name := range clusters {
			host.Routes = append(host.Routes, route(mesh.RouteTo(name)))
		}
	}
	return table
}

func (translator) grpcCluster(c mesh.Cluster) []proto.Message {
	if len(c.Members) > 0 {
		aggregate := aggregateCluster(c)
		aggregate.LbPolicy = clusterv3.Cluster_ROUND_ROBIN
		return []proto.Message{aggregate}
	}
	cluster := &clusterv3.Cluster{
		Name:                 c.Name,
		ClusterDiscoveryType: &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS},
		EdsClusterConfig:     &clusterv3.Cluster_EdsClusterConfig{EdsConfig: adsSource()},
		CircuitBreakers:      circuitBreakers(c.Limits),
	}
	setLoadBalancer(cluster, c.LoadBalancer)
	if len(c.Servers) > 0 {
		server := c.Servers[0]
		cluster.TransportSocket = grpcSocket(&tlsv3.UpstreamTlsContext{
			Sni:              server.SNI,
			CommonTlsContext: grpcTLS(server.SPIFFEIDs...),
		})
	}
	return []proto.Message{cluster}
}

// grpcTLS takes the leaf and the roots from the bootstrap's files. With IDs, the peer must have one of them.
//
//nolint:staticcheck // gRPC ignores the typed matchers, and would then accept any service as the callee
func grpcTLS(peerIDs ...string) *tlsv3.CommonTlsContext {
	files := &tlsv3.CertificateProviderPluginInstance{InstanceName: mesh.CertificateProvider}
	validation := &tlsv3.CertificateValidationContext{CaCertificateProviderInstance: files}
	for _, id := range peerIDs {
		validation.MatchSubjectAltNames = append(validation.MatchSubjectAltNames, exactly(id))
	}
	return &tlsv3.CommonTlsContext{
		TlsCertificateProviderInstance: files,
		ValidationContextType:          &tlsv3.CommonTlsContext_ValidationContext{ValidationContext: validation},
	}
}

func grpcSocket(context proto.Message) *corev3.TransportSocket {
	socket := tlsSocket(context)
	socket.Name = "envoy.transport_sockets.tls"
	return socket
}

// grpcEndpoints puts instances of equal weight into one locality, since round robin heeds only the weights of those. A
// hash ring multiplies the two weights, and so gets one locality.
func grpcEndpoints(e mesh.Endpoints) *endpointv3.ClusterLoadAssignment {
	localities := map[uint32]*endpointv3.LocalityLbEndpoints{}
	for _, endpoint := range slices.Concat(e.Priorities...) {
		if !endpoint.Healthy {
			continue
		}
		key := endpoint.Weight
		if e.Hashed {
			key = 1
		}
		locality := cmp.Or(localities[key], &endpointv3.LocalityLbEndpoints{
			Locality:            &corev3.Locality{SubZone: "weight-" + strconv.FormatUint(uint64(key), 10)},
			LoadBalancingWeight: wrapperspb.UInt32(0),
		})
		localities[key] = locality
		built := endpointAt(address(endpoint.Address))
		built.HealthStatus = corev3.HealthStatus_HEALTHY
		if e.Hashed {
			built.LoadBalancingWeight = wrapperspb.UInt32(endpoint.Weight)
			locality.LoadBalancingWeight.Value = 1
		} else {
			locality.LoadBalancingWeight.Value += endpoint.Weight
		}
		locality.LbEndpoints = append(locality.LbEndpoints, built)
	}
	assignment := &endpointv3.ClusterLoadAssignment{ClusterName: e.Name}
	for _, key := range slices.Sorted(maps.Keys(localities)) {
		assignment.Endpoints = append(assignment.Endpoints, localities[key])
	}
	return assignment
}
