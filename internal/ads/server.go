// Package ads serves the xDS streams. Snapshots, endpoints and leaves go in; responses come out, in the order that
// Envoy needs, on the delta and the state-of-the-world variants alike.
//
// It does not use go-control-plane's server and SnapshotCache: they marshal every resource again for each node, loop
// on a rejected first response, and do not resend endpoints after a cluster changes.
package ads

import (
	"cmp"
	"log/slog"
	"sync/atomic"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	endpointservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/endpoint/v3"
	secretservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"

	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
)

// window is static because gRPC's bandwidth probing doubles the CPU of a push, and large because Envoy's requests are.
const window = 1 << 20

// Options tune a Server. The zero value is usable.
type Options struct {
	// AckTimeout is the longest that one kind of resource waits for the ACK of another.
	AckTimeout time.Duration
	// StaleAfter is how long Consul may be away before the server is unready and ends its streams.
	StaleAfter time.Duration
	Limits     Limits
	// Fallback may be nil.
	Fallback *Fallback
	Logger   *slog.Logger
	Metrics  prometheus.Registerer
}

// defaultAckTimeout matches the time after which Envoy stops waiting for a cluster's endpoints.
const defaultAckTimeout = 15 * time.Second

// Server handles ADS, and EDS and SDS as services of their own for Envoys whose ADS goes elsewhere.
type Server struct {
	discoveryv3.UnimplementedAggregatedDiscoveryServiceServer
	endpointservicev3.UnimplementedEndpointDiscoveryServiceServer
	secretservicev3.UnimplementedSecretDiscoveryServiceServer

	store     *state.Store
	cache     *snapshot.Cache
	authority *identity.Authority
	options   Options
	log       *slog.Logger
	metrics   metrics
	streamIDs atomic.Uint64

	streams  *streamSet
	turns    turns
	spares   spares
	stale    staleProxies
	consul   atomic.Pointer[consulState]
	draining atomic.Bool
	refused  refusals
	// warnings paces the log lines that clients can cause at will.
	warnings *rate.Limiter
}

// NewServer returns a Server.
func NewServer(store *state.Store, cache *snapshot.Cache, authority *identity.Authority, options Options) *Server {
	options.AckTimeout = cmp.Or(options.AckTimeout, defaultAckTimeout)
	options.StaleAfter = cmp.Or(options.StaleAfter, DefaultStaleAfter)
	s := &Server{
		store: store, cache: cache, authority: authority, options: options,
		log: cmp.Or(options.Logger, slog.Default()), metrics: newMetrics(options.Metrics),
		streams: newStreamSet(options.Limits), stale: staleProxies{cache: cache, byID: map[staleKey]*staleProxy{}},
		warnings: rate.NewLimiter(5, 50), turns: newTurns(),
	}
	s.consul.Store(&consulState{changed: make(chan struct{})})
	// Envoy can repeat a nonce of its last stream, which may have been to another process.
	s.streamIDs.Store(uint64(time.Now().UnixMicro()))
	return s
}

// GRPC returns a gRPC server that is tuned for xDS and serves s.
func (s *Server) GRPC(extra ...grpc.ServerOption) *grpc.Server {
	server := grpc.NewServer(append([]grpc.ServerOption{
		grpc.ForceServerCodecV2(newCodec()),
		grpc.MaxRecvMsgSize(maxRequestBytes),
		grpc.MaxHeaderListSize(maxMetadataBytes),
		grpc.ConnectionTimeout(firstRequestTimeout),
		grpc.StaticStreamWindowSize(window),
		grpc.StaticConnWindowSize(window),
		// A push holds this buffer for every stream at once, and mostly needs far less than the default of 32 KB.
		grpc.WriteBufferSize(4 << 10),
		grpc.WaitForHandlers(true),
		// By default gRPC finds a dead peer after two hours, and drops one that pings as often as Envoy's examples do.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: time.Minute, Timeout: 20 * time.Second}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
	}, extra...)...)
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(server, s)
	endpointservicev3.RegisterEndpointDiscoveryServiceServer(server, s)
	secretservicev3.RegisterSecretDiscoveryServiceServer(server, s)
	return server
}

// StreamAggregatedResources serves state-of-the-world ADS.
func (s *Server) StreamAggregatedResources(stream discoveryv3.AggregatedDiscoveryService_StreamAggregatedResourcesServer) error {
	return s.serve(wire{ServerStream: stream})
}

// DeltaAggregatedResources serves delta ADS.
func (s *Server) DeltaAggregatedResources(stream discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesServer) error {
	return s.serve(wire{ServerStream: stream, delta: true})
}

// StreamEndpoints serves state-of-the-world EDS.
func (s *Server) StreamEndpoints(stream endpointservicev3.EndpointDiscoveryService_StreamEndpointsServer) error {
	return s.serve(wire{ServerStream: stream, only: resource.Endpoint.URL()})
}

// DeltaEndpoints serves delta EDS.
func (s *Server) DeltaEndpoints(stream endpointservicev3.EndpointDiscoveryService_DeltaEndpointsServer) error {
	return s.serve(wire{ServerStream: stream, only: resource.Endpoint.URL(), delta: true})
}

// StreamSecrets serves state-of-the-world SDS.
func (s *Server) StreamSecrets(stream secretservicev3.SecretDiscoveryService_StreamSecretsServer) error {
	return s.serve(wire{ServerStream: stream, only: resource.Secret.URL()})
}

// DeltaSecrets serves delta SDS.
func (s *Server) DeltaSecrets(stream secretservicev3.SecretDiscoveryService_DeltaSecretsServer) error {
	return s.serve(wire{ServerStream: stream, only: resource.Secret.URL(), delta: true})
}
