package main

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
)

// floor is the least that gRPC must do for an endpoint change: one loop sends the same marshalled bytes to every
// stream, and ACKs are thrown away unread. It answers just enough besides for a simulated proxy to start.
type floor struct {
	source
	nonces atomic.Uint64

	mu sync.Mutex
	// topics holds the streams that subscribe to each endpoints resource.
	topics map[string][]*floorStream
}

type floorStream struct {
	grpc.ServerStream
	sending sync.Mutex
	// started is set with the first endpoint change. Every request from then on is an ACK.
	started atomic.Bool
}

func newFloor(s source, options []grpc.ServerOption) *grpc.Server {
	f := &floor{source: s, topics: map[string][]*floorStream{}}
	return grpc.NewServer(append(options, grpc.ForceServerCodecV2(rawCodec{}), grpc.UnknownServiceHandler(f.serve))...)
}

func (f *floor) serve(_ any, wire grpc.ServerStream) error {
	stream := &floorStream{ServerStream: wire}
	var held *nodes.Snapshot
	var request discoveryv3.DeltaDiscoveryRequest
	read := func(data mem.BufferSlice) error {
		request.Reset()
		if stream.started.Load() {
			return nil
		}
		return proto.Unmarshal(data.Materialize(), &request)
	}
	for {
		if err := stream.RecvMsg(read); err != nil {
			return err
		}
		if request.GetTypeUrl() == "" || request.GetResponseNonce() != "" {
			continue
		}
		if held == nil {
			ctx, cancel := context.WithCancel(stream.Context())
			f.FollowNode(ctx, f.nodeOf(request.GetNode().GetId()), func(s *nodes.Snapshot) {
				held = s
				cancel()
			})
			cancel()
		}
		f.answer(stream, held, &request)
	}
}

func (f *floor) answer(stream *floorStream, held *nodes.Snapshot, request *discoveryv3.DeltaDiscoveryRequest) {
	t, _ := resource.TypeOf(request.GetTypeUrl())
	names := request.GetResourceNamesSubscribe()
	if len(names) == 0 {
		names = slices.Collect(held.Wildcard(t))
	}
	var resources []*resource.Resource
	for _, name := range names {
		r := held.Resource(t, name)
		if r == nil {
			r = f.leaf
		}
		resources = append(resources, r)
		if t == resource.Endpoint {
			f.subscribe(stream, held, r)
		}
	}
	stream.send(f.marshal(t, resources...))
}

func (f *floor) subscribe(stream *floorStream, held *nodes.Snapshot, last *resource.Resource) {
	f.mu.Lock()
	defer f.mu.Unlock()
	assignment, watched := held.Assignments[last.Name]
	f.topics[last.Name] = append(f.topics[last.Name], stream)
	if !watched || len(f.topics[last.Name]) > 1 {
		return
	}
	changed := await.NewSignal()
	watch := f.WatchEndpoints(assignment, changed.Notify)
	go func() {
		for range changed {
			r := watch.Get()
			if r.Version != last.Version {
				f.broadcast(r)
			}
		}
	}()
}

func (f *floor) broadcast(r *resource.Resource) {
	f.mu.Lock()
	defer f.mu.Unlock()
	data := f.marshal(resource.Endpoint, r)
	for _, stream := range f.topics[r.Name] {
		stream.started.Store(true)
		stream.send(data)
	}
}

func (f *floor) marshal(t resource.Type, resources ...*resource.Resource) mem.BufferSlice {
	response := &discoveryv3.DeltaDiscoveryResponse{TypeUrl: t.URL(), Nonce: strconv.FormatUint(f.nonces.Add(1), 36)}
	for _, r := range resources {
		wrapped := &discoveryv3.Resource{Name: r.Name, Version: r.Version, Resource: r.Body}
		response.Resources = append(response.Resources, wrapped)
	}
	return mem.BufferSlice{mem.SliceBuffer(must(proto.Marshal(response)))}
}

func (s *floorStream) send(data mem.BufferSlice) {
	s.sending.Lock()
	defer s.sending.Unlock()
	_ = s.SendMsg(data) // the proxy's end notices a broken stream, and fails the run
}

// rawCodec sends bytes as they are, and hands what it receives to a function.
type rawCodec struct{}

func (rawCodec) Name() string                           { return "proto" }
func (rawCodec) Marshal(v any) (mem.BufferSlice, error) { return v.(mem.BufferSlice), nil }
func (rawCodec) Unmarshal(data mem.BufferSlice, v any) error {
	return v.(func(mem.BufferSlice) error)(data)
}
