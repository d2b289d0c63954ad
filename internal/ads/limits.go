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
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
)

// Limits bound what clients can make the server hold. Zero is the default.
type Limits struct {
	Streams             int
	StreamsPerAddress   int
	NewStreamsPerSecond int

	// ownNames lets tests lower maxOwnNames.
	ownNames int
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
	// maxMetadataBytes limits node.id with node.metadata, and also gRPC's headers.
	maxMetadataBytes = 64 << 10
	// maxNames limits a stream's names of each type.
	maxNames = 50_000
	// maxOwnNames is the lower limit of a user-run Envoy, each of whose names makes a cluster.
	maxOwnNames         = 10_000
	maxNameBytes        = 1024
	firstRequestTimeout = 30 * time.Second
)

// streamSet holds the open streams, within the Limits.
type streamSet struct {
	limits   Limits
	arrivals *rate.Limiter

	mu        sync.Mutex
	open      map[*stream]struct{}
	byAddress map[netip.Addr]int
}

func newStreamSet(l Limits) *streamSet {
	l.Streams = cmp.Or(l.Streams, DefaultStreams)
	l.StreamsPerAddress = cmp.Or(l.StreamsPerAddress, DefaultStreamsPerAddress)
	l.NewStreamsPerSecond = cmp.Or(l.NewStreamsPerSecond, DefaultNewStreamsPerSecond)
	return &streamSet{
		limits:    l,
		arrivals:  rate.NewLimiter(rate.Limit(l.NewStreamsPerSecond), l.NewStreamsPerSecond),
		open:      map[*stream]struct{}{},
		byAddress: map[netip.Addr]int{},
	}
}

// add returns an error if a stream from this address would exceed a limit.
func (s *streamSet) add(st *stream, from netip.Addr) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.byAddress[from] >= s.limits.StreamsPerAddress:
		return exhausted("this address has reached the limit of %d streams (--max-streams-per-address)",
			s.limits.StreamsPerAddress)
	case len(s.open) >= s.limits.Streams:
		return exhausted("the server has reached its limit of %d streams (--max-streams)", s.limits.Streams)
	case !s.arrivals.Allow():
		return exhausted("more than %d new streams a second are arriving (--max-stream-rate)",
			s.limits.NewStreamsPerSecond)
	}
	s.open[st] = struct{}{}
	s.byAddress[from]++
	return nil
}

func (s *streamSet) remove(st *stream, from netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.open, st)
	s.byAddress[from]--
	if s.byAddress[from] == 0 {
		delete(s.byAddress, from)
	}
}

func (s *streamSet) all() []*stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.open))
}

func checkNode(node *corev3.Node) error {
	if len(node.GetId())+proto.Size(node.GetMetadata()) > maxMetadataBytes {
		return errNodeTooLarge
	}
	return nil
}

// nameLimit bounds how many resources of one type a client may name, beyond those that our clusters make it name.
type nameLimit struct {
	own   int
	store *state.Store
}

func newNameLimit(c client, limits Limits, store *state.Store) nameLimit {
	if c.own != nil || c.asksByName {
		return nameLimit{own: cmp.Or(limits.ownNames, maxOwnNames), store: store}
	}
	return nameLimit{own: maxNames, store: store}
}

// check returns an error if a request has left a subscription with too many names.
func (l nameLimit) check(t resource.Type, subs *subscriptions, r request, isFirst bool) error {
	named := len(subs[t].names)
	if named <= l.own && len(r.initialVersions) <= maxNames {
		return nil
	}
	given := 0
	followsClusters := t == resource.Endpoint || t == resource.Secret
	if followsClusters {
		given = len(subs[resource.Cluster].held)
	}
	if isFirst && !r.holdsNothing() && (followsClusters || t == resource.Cluster) {
		// The clusters of an earlier stream are not known. A wildcard gives a plain and a mesh one for each service.
		given = max(given, 2*len(l.store.View().Reader().Services()))
	}
	if named > l.own+given || len(r.initialVersions) > maxNames+given {
		return tooManyNames(l.own)
	}
	return nil
}

func tooManyNames(limit int) error {
	return exhausted("a stream may name at most %d resources of a type", limit)
}

// checkNameSizes returns an error if a request has a name that is too long, or has left too many to go through.
func checkNameSizes(sub *subscription, r request) error {
	// Dirty names pile up when a client subscribes and unsubscribes without reading.
	if len(sub.dirty) > 2*max(maxNames, len(sub.names), len(sub.held)) {
		return tooManyNames(maxNames)
	}
	tooLong := func(name string) bool { return len(name) > maxNameBytes }
	for name, version := range r.initialVersions {
		if tooLong(name) || tooLong(version) {
			return exhausted("a resource's name and version may each hold at most %d bytes", maxNameBytes)
		}
	}
	if slices.ContainsFunc(r.names, tooLong) {
		return exhausted("a resource's name may hold at most %d bytes", maxNameBytes)
	}
	return nil
}
