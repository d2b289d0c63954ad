package ads

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"

	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/resource"
)

// garbling is a codec that sends some requests intact, and then bytes that are no protobuf.
type garbling struct {
	codec
	intact int
}

func (g *garbling) Marshal(v any) (mem.BufferSlice, error) {
	g.intact--
	if g.intact >= 0 {
		return g.codec.Marshal(v)
	}
	return mem.BufferSlice{mem.SliceBuffer("\xff\xff\xff no request")}, nil
}

func garbledAfter(intact int) func(*load.Config) {
	return dialing(grpc.WithDefaultCallOptions(grpc.ForceCodecV2(&garbling{newCodec(), intact})))
}

func TestClientsThatBreakTheProtocol(t *testing.T) {
	onBoth(t, "one that never ACKs", func(t *testing.T, w *world) {
		s := w.open()
		healthy := w.proxy()
		s.subscribe(load.Cluster)
		s.expect(load.Cluster, webClusters...)
		s.subscribe(load.Listener)
		// It does read, or the server would stop at whatever filled the window.
		var reading sync.WaitGroup
		defer reading.Wait()
		defer s.Close()
		reading.Go(func() {
			var err error
			for err == nil {
				_, err = s.Recv()
			}
			if errors.Is(err, load.ErrProtocol) {
				t.Error(err)
			}
		})
		const changes = 100
		for i := range changes {
			// Each change brings a new cluster and listener, and takes the last ones away.
			name := fmt.Sprint("x", i)
			w.upstreams("api", "db", name)
			check(t, healthy.Wait(w.ctx, func(s load.State) bool {
				return slices.Contains(heldBy(s, load.Listener), listenerOf(name))
			}))
		}
		w.expectServed(healthy)
		// Removals wait for its ACK, but no longer than the timeout.
		w.until("the old clusters and listeners to be forgotten", func() bool {
			return w.remembered(resource.Cluster)+w.remembered(resource.Listener) < changes/4
		})
		w.awaitSlotsTaken(2)
	}, laborious, func(s *settings) { s.ackTimeout = 200 * time.Millisecond })

	onBoth(t, "one that subscribes and unsubscribes without reading", cutOff(func(w *world) {
		s := w.open(dialing(grpc.WithStaticStreamWindowSize(64 << 10)))
		s.fetch(load.Endpoint, apiCluster)
		// A response that is larger than the window and gRPC's buffer blocks the next. Then nothing clears dropped
		// names.
		w.scaleSidecars("api", 7000)
		w.until("the large response", func() bool { return w.sentEndpoints(apiCluster, 128<<10) == 2 })
		s.subscribe(load.Cluster)
		const batch = 5000
		// Its status is behind what it has not read, so once it is cut off its own sends block.
		var sending sync.WaitGroup
		defer sending.Wait()
		defer s.Close()
		sending.Go(func() {
			for names := range slices.Chunk(manyNames(4*maxNames, 6), batch) {
				// An error here shows as the wrong status below.
				_ = s.Send(load.Request{Type: load.Route, Names: names})
				if w.delta {
					_ = s.Send(load.Request{Type: load.Route, Unsubscribe: names})
				}
			}
		})
		w.until("the stream to be cut off", func() bool {
			// The last batch is in names, dirty and asked.
			n := w.remembered(resource.Route)
			if n > 2*maxNames+4*batch {
				w.t.Fatalf("the server remembers %d names", n)
			}
			return len(w.server.streams.all()) == 1
		})
		s.awaitEnd(codes.ResourceExhausted, "at most")
	}), laborious, twoSlots)

	onBoth(t, "one whose first message is no request", cutOff(func(w *world) {
		s := w.open(garbledAfter(0))
		s.subscribe(load.Cluster)
		s.expectEnd(codes.Internal, "unmarshal")
	}), twoSlots)
	onBoth(t, "one whose later message is no request", cutOff(func(w *world) {
		w.served(garbledAfter(1)).expectEnd(codes.Internal, "unmarshal")
	}), twoSlots)
	on(t, true, "one that does not speak HTTP/2", func(t *testing.T, w *world) {
		healthy := w.proxy()
		conn, err := new(net.Dialer).DialContext(w.ctx, "tcp", w.address)
		check(t, err)
		defer func() { _ = conn.Close() }()
		check(t, conn.SetDeadline(time.Now().Add(patience)))
		_, err = conn.Write([]byte(strings.Repeat("no request\n", 10)))
		check(t, err)
		_, err = io.Copy(io.Discard, conn)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the server did not hang up")
		}
		w.expectServed(healthy)
		w.awaitSlotsTaken(1)
	})
}
