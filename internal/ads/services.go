package ads

import (
	"time"

	clusterservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/cluster/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	endpointservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/endpoint/v3"
	listenerservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/listener/v3"
	routeservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/route/v3"
	secretservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/xds/xds/internal/resource"
)

// flowWindow is the size of HTTP/2's flow-control windows. It is static because gRPC's bandwidth probing doubles the
// CPU of a push, and large because Envoy's requests are.
const flowWindow = 1 << 20

// GRPC returns a gRPC server that is tuned for xDS and serves s.
func (s *Server) GRPC(extra ...grpc.ServerOption) *grpc.Server {
	options := []grpc.ServerOption{
		grpc.ForceServerCodecV2(newCodec()),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxHeaderListSize(maxMetadataBytes),
		grpc.ConnectionTimeout(firstRequestTimeout),
		grpc.StaticStreamWindowSize(flowWindow),
		grpc.StaticConnWindowSize(flowWindow),
		// A connection holds this buffer while it writes. It takes a sidecar's clusters in one go, at half the default size.
		grpc.WriteBufferSize(16 << 10),
		grpc.WaitForHandlers(true),
		// By default gRPC finds a dead peer after two hours, and drops one that pings as often as Envoy's examples do.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	}
	server := grpc.NewServer(append(options, extra...)...)
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(server, s)
	clusterservicev3.RegisterClusterDiscoveryServiceServer(server, s)
	listenerservicev3.RegisterListenerDiscoveryServiceServer(server, s)
	routeservicev3.RegisterRouteDiscoveryServiceServer(server, s)
	endpointservicev3.RegisterEndpointDiscoveryServiceServer(server, s)
	secretservicev3.RegisterSecretDiscoveryServiceServer(server, s)
	return server
}

// StreamAggregatedResources serves state-of-the-world ADS.
func (s *Server) StreamAggregatedResources(
	stream discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesServer,
) error {
	return s.handle(stream, variant{})
}

// DeltaAggregatedResources serves delta ADS.
func (s *Server) DeltaAggregatedResources(
	stream discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesServer,
) error {
	return s.handle(stream, variant{delta: true})
}

// StreamEndpoints serves state-of-the-world EDS.
func (s *Server) StreamEndpoints(stream endpointservicev3.EndpointDiscoveryService_StreamEndpointsServer) error {
	return s.handle(stream, variant{onlyType: resource.Endpoint.URL()})
}

// DeltaEndpoints serves delta EDS.
func (s *Server) DeltaEndpoints(stream endpointservicev3.EndpointDiscoveryService_DeltaEndpointsServer) error {
	return s.handle(stream, variant{delta: true, onlyType: resource.Endpoint.URL()})
}

// StreamSecrets serves state-of-the-world SDS.
func (s *Server) StreamSecrets(stream secretservicev3.SecretDiscoveryService_StreamSecretsServer) error {
	return s.handle(stream, variant{onlyType: resource.Secret.URL()})
}

// DeltaSecrets serves delta SDS.
func (s *Server) DeltaSecrets(stream secretservicev3.SecretDiscoveryService_DeltaSecretsServer) error {
	return s.handle(stream, variant{delta: true, onlyType: resource.Secret.URL()})
}

// StreamClusters serves state-of-the-world CDS.
func (s *Server) StreamClusters(stream clusterservicev3.ClusterDiscoveryService_StreamClustersServer) error {
	return s.handle(stream, variant{onlyType: resource.Cluster.URL()})
}

// DeltaClusters serves delta CDS.
func (s *Server) DeltaClusters(stream clusterservicev3.ClusterDiscoveryService_DeltaClustersServer) error {
	return s.handle(stream, variant{delta: true, onlyType: resource.Cluster.URL()})
}

// StreamListeners serves state-of-the-world LDS.
func (s *Server) StreamListeners(stream listenerservicev3.ListenerDiscoveryService_StreamListenersServer) error {
	return s.handle(stream, variant{onlyType: resource.Listener.URL()})
}

// DeltaListeners serves delta LDS.
func (s *Server) DeltaListeners(stream listenerservicev3.ListenerDiscoveryService_DeltaListenersServer) error {
	return s.handle(stream, variant{delta: true, onlyType: resource.Listener.URL()})
}

// StreamRoutes serves state-of-the-world RDS.
func (s *Server) StreamRoutes(stream routeservicev3.RouteDiscoveryService_StreamRoutesServer) error {
	return s.handle(stream, variant{onlyType: resource.Route.URL()})
}

// DeltaRoutes serves delta RDS.
func (s *Server) DeltaRoutes(stream routeservicev3.RouteDiscoveryService_DeltaRoutesServer) error {
	return s.handle(stream, variant{delta: true, onlyType: resource.Route.URL()})
}
