package ads

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"golang.org/x/time/rate"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// Limits bound what clients can make the server hold. Zero is the default.
type Limits struct {
	Streams, StreamsPerAddress, NewStreamsPerSecond int
}

// Defaults of Limits. A load balancer or Nomad's relay is one address for many proxies.
const (
	DefaultStreams             = 50_000
	DefaultStreamsPerAddress   = 20_000
	DefaultNewStreamsPerSecond = 5_000
)

const (
	// maxRequestBytes is above gRPC's default, which a delta reconnect with many names can exceed.
	maxRequestBytes = 16 << 20
	// maxMetadataBytes holds for node.id with node.metadata, and for gRPC's headers.
	maxMetadataBytes = 64 << 10
	// maxNames holds for each type. A user-run Envoy has fewer, since each name makes a cluster.
	maxNames, maxOwnNames = 50_000, 10_000
	maxNameBytes          = 1024
	firstRequestTimeout   = 30 * time.Second
)

func exhausted(format string, args ...any) error {
	return status.Errorf(codes.ResourceExhausted, format, args...)
}

// streamSet holds the open streams, within the Limits.
type streamSet struct {
	limits  Limits
	arrival *rate.Limiter

	mu        sync.Mutex
	open      map[*stream]struct{}
	byAddress map[netip.Addr]int
}

func newStreamSet(l Limits) *streamSet {
	l = Limits{
		cmp.Or(l.Streams, DefaultStreams), cmp.Or(l.StreamsPerAddress, DefaultStreamsPerAddress),
		cmp.Or(l.NewStreamsPerSecond, DefaultNewStreamsPerSecond),
	}
	return &streamSet{
		limits: l, arrival: rate.NewLimiter(rate.Limit(l.NewStreamsPerSecond), l.NewStreamsPerSecond),
		open: map[*stream]struct{}{}, byAddress: map[netip.Addr]int{},
	}
}

// add returns the function that removes the stream again.
func (s *streamSet) add(st *stream, from netip.Addr) (func(), error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.byAddress[from] >= s.limits.StreamsPerAddress:
		return nil, exhausted("this address has reached the limit of %d streams (--max-streams-per-address)", s.limits.StreamsPerAddress)
	case len(s.open) >= s.limits.Streams:
		return nil, exhausted("the server has reached its limit of %d streams (--max-streams)", s.limits.Streams)
	case !s.arrival.Allow():
		return nil, exhausted("more than %d new streams a second are arriving (--max-stream-rate)", s.limits.NewStreamsPerSecond)
	}
	s.open[st] = struct{}{}
	s.byAddress[from]++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, st)
		if s.byAddress[from]--; s.byAddress[from] == 0 {
			delete(s.byAddress, from)
		}
	}, nil
}

func (s *streamSet) all() []*stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.open))
}

func checkNode(node *corev3.Node) error {
	if len(node.GetId())+proto.Size(node.GetMetadata()) > maxMetadataBytes {
		return exhausted("node.id and node.metadata may hold at most %d bytes", maxMetadataBytes)
	}
	return nil
}

func (st *stream) checkNames(sub *subscription, r request) error {
	most := maxNames
	if st.client.own != nil {
		most = maxOwnNames
	}
	// Dirty names pile up when a client subscribes and unsubscribes without reading.
	if len(sub.names) > most || len(r.held) > maxNames || len(sub.dirty) > 2*maxNames {
		return exhausted("a stream may name at most %d resources of a type", most)
	}
	tooLong := func(name string) bool { return len(name) > maxNameBytes }
	for name, version := range r.held {
		if tooLong(name) || tooLong(version) {
			return exhausted("a resource's name and version may each hold at most %d bytes", maxNameBytes)
		}
	}
	if slices.ContainsFunc(r.names, tooLong) {
		return exhausted("a resource's name may hold at most %d bytes", maxNameBytes)
	}
	return nil
}
