package ads

import (
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/xds/xds/internal/load"
)

func TestBadClients(t *testing.T) {
	onBoth(t, "one that never reads delays no other, and later gets the latest state", func(t *testing.T, w *world) {
		const base, changes = 300, 40
		stuck := w.open(func(c *load.Config) {
			c.DialOptions = []grpc.DialOption{grpc.WithStaticStreamWindowSize(64 << 10)}
		})
		stuck.fetch(load.Endpoint, apiCluster)
		healthy := w.proxy()
		for i := 1; i <= changes; i++ {
			w.scaleSidecars("api", base+i)
			check(t, healthy.Wait(w.ctx, hasEndpoints("api", base+i)))
		}
		responses := 1
		for countEndpoints(stuck.next().Resources[0]) != base+changes {
			responses++
		}
		if responses >= changes {
			t.Errorf("it got %d responses for %d changes, so they were queued", responses, changes)
		}
	}, laborious)
	onBoth(t, "one that rejects all gets one response per change, and delays no other", func(t *testing.T, w *world) {
		s := w.open()
		healthy := w.proxy()
		s.fetch(load.Endpoint, apiCluster)
		for n := 2; n < 10; n++ {
			w.scale("api", n)
			check(t, healthy.Wait(w.ctx, hasEndpoints("api", n)))
			s.expect(load.Endpoint, apiCluster)
			for range 20 {
				s.nack(load.Endpoint)
			}
		}
		s.expectNothing()
	})
	onBoth(t, "one that names too much is cut off", func(_ *testing.T, w *world) {
		names := make([]string, maxNames+1)
		for i := range names {
			names[i] = fmt.Sprint(i)
		}
		s := w.open(withID("never"))
		s.subscribe(load.Route, names...)
		s.expectEnd(codes.ResourceExhausted, "at most")
	})
}

func TestTransport(t *testing.T) {
	on(t, true, "a reconnect may be larger than gRPC's default limit", func(_ *testing.T, w *world) {
		held := map[string]string{}
		want := slices.Clone(webClusters)
		for _, name := range manyNames(5<<20/maxNameBytes, maxNameBytes) {
			held[name] = "v"
			want = append(want, "-"+name)
		}
		s := w.open()
		// With no listeners to wait for, the removals come in the same response.
		s.fetchAll(load.Listener, publicListener, listenerOf("api"), listenerOf("db"))
		s.send(load.Request{Type: load.Cluster, Held: held})
		s.expect(load.Cluster, want...)
	})
	// gRPC's clients cannot ping this often, and its default policy hangs up at the third ping that comes too soon.
	on(t, true, "frequent pings are tolerated", func(t *testing.T, w *world) {
		conn, err := new(net.Dialer).DialContext(w.ctx, "tcp", w.address)
		check(t, err)
		defer func() { _ = conn.Close() }()
		check(t, conn.SetDeadline(time.Now().Add(patience)))
		_, err = conn.Write([]byte(http2.ClientPreface))
		check(t, err)
		framer := http2.NewFramer(conn, conn)
		check(t, framer.WriteSettings())
		ping := func() {
			check(t, framer.WritePing(false, [8]byte{}))
			for {
				frame, err := framer.ReadFrame()
				check(t, err)
				if away, ok := frame.(*http2.GoAwayFrame); ok {
					t.Fatalf("the server hung up: %s", away.DebugData())
				}
				if pong, ok := frame.(*http2.PingFrame); ok && pong.IsAck() {
					return
				}
			}
		}
		for range 3 {
			ping()
			// The interval is what is being tested.
			time.Sleep(1100 * time.Millisecond)
		}
		ping()
		// A verdict on a ping follows its answer, so one more exchange is needed to see it.
		ping()
	})
}
