package ads

import (
	"context"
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
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/resource"
)

func limited(l Limits) func(*settings) { return func(s *settings) { s.limits = l } }

func dialing(options ...grpc.DialOption) func(*load.Config) {
	return func(c *load.Config) { c.DialOptions = options }
}

// manyNames returns n different names of one length.
func manyNames(n, length int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = fmt.Sprintf("%0*d", length, i)
	}
	return names
}

func (w *world) until(what string, condition func() bool) {
	w.t.Helper()
	for !condition() {
		select {
		case <-w.ctx.Done():
			w.t.Fatalf("waiting for %s: %v", what, w.ctx.Err())
		case <-time.After(time.Millisecond):
		}
	}
}

func (w *world) awaitSlotsTaken(n int) {
	w.t.Helper()
	w.until(fmt.Sprint(n, " slots to be taken"), func() bool { return len(w.server.streams.all()) == n })
}

func (w *world) awaitRefusals(n float64) {
	w.t.Helper()
	w.until(fmt.Sprint(n, " refusals to be counted"), func() bool { return w.metric("xds_streams_refused_total", "") == n })
}

// expectServed demands that a new change reaches a proxy.
func (w *world) expectServed(p *load.Proxy) {
	w.t.Helper()
	var n int
	check(w.t, p.Wait(w.ctx, func(s load.State) bool {
		n = countEndpoints(s.Resources[load.Endpoint][dbCluster]) + 1
		return true
	}))
	w.scale("db", n)
	check(w.t, p.Wait(w.ctx, hasEndpoints("db", n)))
}

// served returns a stream that has had an answer.
func (w *world) served(changes ...func(*load.Config)) *script {
	w.t.Helper()
	s := w.open(changes...)
	s.fetchAll(load.Cluster, webClusters...)
	return s
}

// remembered returns the most entries that any one stream holds for a type.
func (w *world) remembered(t resource.Type) (most int) {
	for _, st := range w.server.streams.all() {
		st.mu.Lock()
		sub := &st.protocol.subs[t]
		names := len(sub.names) + len(sub.held) + len(sub.dirty) + len(sub.asked) + len(sub.resend)
		most = max(most, names+len(sub.withFallback)+len(st.protocol.planner.responses.built))
		st.mu.Unlock()
	}
	return most
}

// sentEndpoints counts the streams that were last sent more than some bytes for a cluster.
func (w *world) sentEndpoints(cluster string, bytes int) (streams int) {
	for _, st := range w.server.streams.all() {
		st.mu.Lock()
		r := st.protocol.subs[resource.Endpoint].held[cluster]
		if r != nil && len(r.Body.GetValue()) > bytes {
			streams++
		}
		st.mu.Unlock()
	}
	return streams
}

// awaitEnd reads past any responses to the stream's status.
func (s *script) awaitEnd(code codes.Code, text string) {
	s.t.Helper()
	var err error
	for err == nil {
		_, err = s.Recv()
	}
	if status.Code(err) != code || !strings.Contains(err.Error(), text) {
		s.t.Fatalf("got %v, want the status %s with %q", err, code, text)
	}
}

func TestLimitsOnStreams(t *testing.T) {
	t.Parallel()
	for message, limits := range map[string]Limits{
		"2 streams (--max-streams)": {Streams: 2}, "2 streams (--max-streams-per-address)": {StreamsPerAddress: 2},
	} {
		onBoth(t, message, func(_ *testing.T, w *world) {
			healthy, second := w.proxy(), w.served()
			w.open().expectEnd(codes.ResourceExhausted, message)
			w.awaitRefusals(1)
			w.expectServed(healthy)

			second.Close()
			w.awaitSlotsTaken(1)
			// A stream takes its slot before it has said anything.
			silent := w.open()
			w.awaitSlotsTaken(2)
			w.open().expectEnd(codes.ResourceExhausted, message)
			silent.Close()
			w.awaitSlotsTaken(1)
			w.served()
		}, limited(limits))
	}
	on(t, true, "a full address leaves room for another", func(t *testing.T, w *world) {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
		conn, err := dialer.DialContext(w.ctx, "tcp", w.address)
		if err != nil && os.Getenv("CI") != "true" {
			t.Skipf("this test needs a second loopback address: %v", err)
		}
		check(t, err)
		check(t, conn.Close())
		w.served()
		w.open().expectEnd(codes.ResourceExhausted, "--max-streams-per-address")
		w.served(dialing(grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return dialer.DialContext(ctx, "tcp", address)
		})))
	}, limited(Limits{StreamsPerAddress: 1}))
	onBoth(t, "new streams a second", func(t *testing.T, w *world) {
		admitted := func() bool {
			s := w.open()
			defer s.Close()
			s.subscribe(load.Cluster)
			_, err := s.Recv()
			if err != nil && (status.Code(err) != codes.ResourceExhausted || !strings.Contains(err.Error(), "more than 1 new streams a second")) {
				t.Fatalf("got %v, want a refusal that names the rate", err)
			}
			return err == nil
		}
		healthy := w.proxy()
		w.until("a refusal", func() bool { return !admitted() })
		w.expectServed(healthy)
		w.until("room for another stream", func() bool {
			time.Sleep(50 * time.Millisecond) // each try costs a connection
			return admitted()
		})
	}, limited(Limits{NewStreamsPerSecond: 1}))
}

// cutOff runs a client that must be refused once, beside a proxy that must not notice. There is one slot for it, which
// must be free afterwards.
func cutOff(client func(*world)) func(*testing.T, *world) {
	return func(_ *testing.T, w *world) {
		healthy := w.proxy()
		client(w)
		w.awaitRefusals(1)
		w.expectServed(healthy)
		w.awaitSlotsTaken(1)
		w.served()
	}
}

var twoSlots = limited(Limits{Streams: 2})

func TestLimitsOnRequests(t *testing.T) {
	t.Parallel()
	tooLarge := func(s *script) {
		s.send(load.Request{Type: load.Cluster, Reject: strings.Repeat("x", maxRequestBytes)})
		s.expectEnd(codes.ResourceExhausted, fmt.Sprint(maxRequestBytes))
	}
	atMost := func(s *script, names []string, oneMore, message string) {
		s.subscribe(load.Route, names...)
		s.drain()
		s.subscribe(load.Route, oneMore)
		s.expectEnd(codes.ResourceExhausted, message)
	}
	for name, client := range map[string]func(*world){
		"the size of a first message": func(w *world) { tooLarge(w.open()) },
		"the size of a later message": func(w *world) { tooLarge(w.served()) },
		"names": func(w *world) {
			atMost(w.served(), manyNames(maxNames, 5), "more", fmt.Sprint("at most ", maxNames, " resources"))
		},
		"names of a user-run Envoy": func(w *world) {
			atMost(w.open(ownEnvoy("api")), manyNames(maxOwnNames, 5), "more", fmt.Sprint("at most ", maxOwnNames, " resources"))
		},
		"the length of a name": func(w *world) {
			atMost(w.served(), manyNames(1, maxNameBytes), strings.Repeat("n", maxNameBytes+1), fmt.Sprint("name may hold at most ", maxNameBytes))
		},
		"the size of node.metadata": func(w *world) {
			w.served(withMetadata("padding", strings.Repeat("x", maxMetadataBytes-100))).Close()
			w.awaitSlotsTaken(1)
			s := w.open(withMetadata("padding", strings.Repeat("x", maxMetadataBytes)))
			s.subscribe(load.Cluster)
			s.expectEnd(codes.ResourceExhausted, fmt.Sprint("node.metadata may hold at most ", maxMetadataBytes))
		},
		"the size of node.id": func(w *world) {
			s := w.open(withID(strings.Repeat("x", maxMetadataBytes+1)))
			s.subscribe(load.Cluster)
			s.expectEnd(codes.ResourceExhausted, "node.id and")
		},
	} {
		onBoth(t, name, cutOff(client), twoSlots)
	}

	long, many := strings.Repeat("x", maxNameBytes+1), map[string]string{}
	for _, name := range manyNames(maxNames+1, 5) {
		many[name] = "v"
	}
	for name, c := range map[string]struct {
		held    map[string]string
		message string
	}{
		"held names":                   {many, fmt.Sprint("at most ", maxNames, " resources")},
		"the length of a held name":    {map[string]string{long: "v"}, fmt.Sprint("at most ", maxNameBytes, " bytes")},
		"the length of a held version": {map[string]string{"name": long}, fmt.Sprint("at most ", maxNameBytes, " bytes")},
	} {
		on(t, true, name, cutOff(func(w *world) {
			s := w.served()
			s.send(load.Request{Type: load.Route, Held: c.held})
			s.awaitEnd(codes.ResourceExhausted, c.message)
		}), twoSlots)
	}

	// The server states this limit when the connection opens, so it is the client's gRPC that refuses.
	on(t, true, "the size of gRPC's headers", func(t *testing.T, w *world) {
		healthy := w.proxy()
		s, err := load.Open(w.ctx, w.config(withToken(strings.Repeat("x", maxMetadataBytes))))
		if err == nil {
			s.Close()
		}
		if want := fmt.Sprint(maxMetadataBytes, " bytes"); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		w.expectServed(healthy)
	})
}

// garbling is a codec that sends some requests intact, and then bytes that are no protobuf.
type garbling struct {
	codec
	intact int
}

func (g *garbling) Marshal(v any) (mem.BufferSlice, error) {
	if g.intact--; g.intact >= 0 {
		return g.codec.Marshal(v)
	}
	return mem.BufferSlice{mem.SliceBuffer("\xff\xff\xff no request")}, nil
}

func garbledAfter(intact int) func(*load.Config) {
	return dialing(grpc.WithDefaultCallOptions(grpc.ForceCodecV2(&garbling{newCodec(), intact})))
}

func TestClientsThatBreakTheProtocol(t *testing.T) {
	t.Parallel()
	onBoth(t, "one that never ACKs", func(t *testing.T, w *world) {
		s, healthy := w.open(), w.proxy()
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
			check(t, healthy.Wait(w.ctx, func(s load.State) bool { return slices.Contains(heldBy(s, load.Listener), listenerOf(name)) }))
		}
		w.expectServed(healthy)
		// Removals wait for its ACK, but no longer than the timeout.
		w.until("the old clusters and listeners to be forgotten", func() bool {
			return w.remembered(resource.Cluster)+w.remembered(resource.Listener) < changes/4
		})
		w.awaitSlotsTaken(2)
	}, func(s *settings) { s.ackTimeout = 200 * time.Millisecond })

	onBoth(t, "one that subscribes and unsubscribes without reading", cutOff(func(w *world) {
		s := w.open(dialing(grpc.WithStaticStreamWindowSize(64 << 10)))
		s.fetch(load.Endpoint, apiCluster)
		// A response that is larger than the window and gRPC's buffer blocks the next. Then nothing clears dropped names.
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
			if n := w.remembered(resource.Route); n > 2*maxNames+4*batch {
				w.t.Fatalf("the server remembers %d names", n)
			}
			return len(w.server.streams.all()) == 1
		})
		s.awaitEnd(codes.ResourceExhausted, "at most")
	}), twoSlots)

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
		if _, err = io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the server did not hang up")
		}
		w.expectServed(healthy)
		w.awaitSlotsTaken(1)
	})
}

func TestDrain(t *testing.T) {
	t.Parallel()
	const message = "shutting down"
	onBoth(t, "streams end one after another, and new ones are refused", func(t *testing.T, w *world) {
		ended := make([]time.Duration, 8)
		var streams []*script
		for range ended {
			streams = append(streams, w.served())
		}
		check(t, w.server.Ready())
		var running sync.WaitGroup
		started := time.Now()
		for i, s := range streams {
			running.Go(func() {
				_, err := s.Recv()
				ended[i] = time.Since(started)
				if status.Code(err) != codes.Unavailable || !strings.Contains(err.Error(), message) {
					t.Errorf("got %v, want Unavailable with %q", err, message)
				}
				if err := w.server.Ready(); err == nil || !strings.Contains(err.Error(), message) {
					t.Errorf("Ready gives %v while streams are ending, want %q", err, message)
				}
			})
		}
		// So few streams must not use all of the time, or they outlive the test's patience.
		w.server.Drain(2 * patience)
		running.Wait()
		slices.Sort(ended)
		for i, after := range ended {
			if soonest := time.Duration(i) * drainPace; after < soonest {
				t.Errorf("stream %d ended after %s, want at least %s", i, after, soonest)
			}
		}
		w.open().expectEnd(codes.Unavailable, message)
		w.awaitSlotsTaken(0)
		w.awaitRefusals(0)
	})
	onBoth(t, "streams that are not served yet end too", func(_ *testing.T, w *world) {
		silent, waiting := w.open(), w.open(withID("never"))
		waiting.subscribe(load.Cluster)
		w.awaitStreams("waiting", 1)
		w.awaitSlotsTaken(2)
		w.server.Drain(0)
		silent.expectEnd(codes.Unavailable, message)
		waiting.expectEnd(codes.Unavailable, message)
	})
	on(t, true, "with no streams", func(t *testing.T, w *world) {
		w.server.Drain(time.Second)
		if w.server.Ready() == nil {
			t.Error("the server is still ready")
		}
	})
}
