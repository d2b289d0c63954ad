package ads

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/xds/xds/internal/load"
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

func TestLimitsOnStreams(t *testing.T) {
	for message, limits := range map[string]Limits{
		"2 streams (--max-streams)":             {Streams: 2},
		"2 streams (--max-streams-per-address)": {StreamsPerAddress: 2},
	} {
		onBoth(t, message, func(_ *testing.T, w *world) {
			healthy := w.proxy()
			second := w.served()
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
			if err != nil && !hasStatus(err, codes.ResourceExhausted, "more than 1 new streams a second") {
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
	tooLarge := func(s *script) {
		s.send(load.Request{Type: load.Cluster, Reject: strings.Repeat("x", maxRequestBytes)})
		s.expectEnd(codes.ResourceExhausted, fmt.Sprint(maxRequestBytes))
	}
	atMost := func(s *script, names []string, oneMore, message string) {
		s.subscribe(load.Route, names...)
		if s.delta {
			// The answer waits for a build, since an unknown name may be one of an earlier release.
			s.next()
		}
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
			message := fmt.Sprint("at most ", maxOwnNames, " resources")
			atMost(w.open(ownEnvoy("api")), manyNames(maxOwnNames, 5), "more", message)
		},
		"the length of a name": func(w *world) {
			message := fmt.Sprint("name may hold at most ", maxNameBytes)
			atMost(w.served(), manyNames(1, maxNameBytes), strings.Repeat("n", maxNameBytes+1), message)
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

	long := strings.Repeat("x", maxNameBytes+1)
	many := map[string]string{}
	for _, name := range manyNames(maxNames+1, 5) {
		many[name] = "v"
	}
	tooLong := fmt.Sprint("at most ", maxNameBytes, " bytes")
	for name, c := range map[string]struct {
		held    map[string]string
		message string
	}{
		"held names":                   {many, fmt.Sprint("at most ", maxNames, " resources")},
		"the length of a held name":    {map[string]string{long: "v"}, tooLong},
		"the length of a held version": {map[string]string{"name": long}, tooLong},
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
		want := fmt.Sprint(maxMetadataBytes, " bytes")
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		w.expectServed(healthy)
	})
}
