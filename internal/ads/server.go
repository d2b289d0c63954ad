// Package ads serves the xDS streams. Snapshots, endpoints and leaves go in; responses come out, in the order that
// Envoy needs, on the delta and the state-of-the-world variants alike.
//
// A stream starts with an admitter, which finds out who the client is. Then a relay passes it on to Consul, or:
//
//	client ──▶ receiveRequests ──▶ protocol ──▶ sender ──▶ client
//	                                  ▲           ▲
//	cache, leaves ───────────────▶ source ──▶ pendingChanges
//
// The protocol holds the subscriptions, and its planner orders the responses. Senders take turns in a pool. A
// statusRecord says how far the stream has come.
//
// The package does not use go-control-plane's server and SnapshotCache: they marshal every resource again for each
// node, loop on a rejected first response, and do not resend endpoints after a cluster changes.
package ads

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	clusterservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/cluster/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	endpointservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/endpoint/v3"
	listenerservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/listener/v3"
	routeservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/route/v3"
	secretservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
)

// Options tune a Server. The zero value is usable.
type Options struct {
	// AckTimeout is the longest that one kind of resource waits for the ACK of another.
	AckTimeout time.Duration
	// StaleAfter is how long Consul may be away before the server is unready and ends its streams.
	StaleAfter time.Duration
	// RootWait is the longest that a new leaf waits for other proxies to learn its root. With zero none waits.
	RootWait time.Duration
	Limits   Limits
	// Fallback may be nil.
	Fallback *Fallback
	// AgentCredentials are for the gRPC ports of agents that have TLS.
	AgentCredentials credentials.TransportCredentials
	Logger           *slog.Logger
	Metrics          prometheus.Registerer
}

const (
	// defaultAckTimeout matches the time after which Envoy stops waiting for a cluster's endpoints.
	defaultAckTimeout = 15 * time.Second

	warningsPerSecond = 5
	warningBurst      = 50
)

// Server handles ADS, and each type as a service of its own for Envoys that have no ADS, or whose ADS goes elsewhere.
type Server struct {
	discoveryv3.UnimplementedAggregatedDiscoveryServiceServer
	clusterservicev3.UnimplementedClusterDiscoveryServiceServer
	listenerservicev3.UnimplementedListenerDiscoveryServiceServer
	routeservicev3.UnimplementedRouteDiscoveryServiceServer
	endpointservicev3.UnimplementedEndpointDiscoveryServiceServer
	secretservicev3.UnimplementedSecretDiscoveryServiceServer

	// These never change.
	store     *state.Store
	cache     *snapshot.Cache
	authority *identity.Authority
	options   Options
	log       *slog.Logger
	metrics   metrics

	// Each of these is safe for concurrent use by itself.
	streams          *streamSet
	senders          *senderPool
	consul           *consulMonitor
	draining         atomic.Bool
	recentAdmissions recentAdmissions
	rootGate         *rootGate
	refusals         refusals
	toAgents         consulConnections
	staleProxies     *staleProxies
	// warnings paces the log lines that clients can cause at will.
	warnings *rate.Limiter
}

// NewServer returns a Server.
func NewServer(store *state.Store, cache *snapshot.Cache, authority *identity.Authority, options Options) *Server {
	options.AckTimeout = cmp.Or(options.AckTimeout, defaultAckTimeout)
	options.StaleAfter = cmp.Or(options.StaleAfter, DefaultStaleAfter)
	s := &Server{
		store:        store,
		cache:        cache,
		authority:    authority,
		options:      options,
		log:          cmp.Or(options.Logger, slog.Default()),
		metrics:      newMetrics(options.Metrics),
		streams:      newStreamSet(options.Limits),
		senders:      newSenderPool(),
		consul:       newConsulMonitor(),
		staleProxies: newStaleProxies(cache),
		warnings:     rate.NewLimiter(warningsPerSecond, warningBurst),
	}
	s.rootGate = newRootGate(options.RootWait, s.log)
	return s
}

// handle runs one stream of any service, and returns its gRPC status.
func (s *Server) handle(grpcStream grpc.ServerStream, v variant) error {
	ctx, end := context.WithCancelCause(grpcStream.Context())
	defer end(nil)
	st := newStream(s, wire{ServerStream: grpcStream, variant: v}, end)
	from := st.client.address()
	if err := s.streams.add(st, from); err != nil {
		return st.conclude(err)
	}
	defer s.streams.remove(st, from)
	if s.draining.Load() {
		return errDraining
	}
	if len(metadata.ValueFromIncomingContext(ctx, relayedHeader)) > 0 {
		return status.Error(codes.FailedPrecondition, "--fallback leads to an xds; give it Consul's own gRPC port")
	}
	first, err := awaitFirstRequest(ctx, &st.wire, st.fail)
	if err != nil {
		return st.conclude(err)
	}
	st.begin(ctx, first)
	defer st.record.ended()
	return st.conclude(st.run(ctx, first))
}
