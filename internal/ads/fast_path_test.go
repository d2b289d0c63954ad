package ads

import (
	"testing"
	"time"

	"google.golang.org/grpc"

	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/resource"
)

func (w *world) awaitSettled() {
	w.t.Helper()
	st := w.theStream()
	w.until("the stream to settle", func() bool {
		st.mu.Lock()
		defer st.mu.Unlock()
		return st.protocol.isSettled && st.protocol.planner.responses.unreadNonce == 0
	})
}

func TestASettledStream(t *testing.T) {
	onBoth(t, "gets a change, and nothing for a name that it has dropped", func(t *testing.T, w *world) {
		s := w.open()
		s.fetch(load.Endpoint, apiCluster)
		s.fetch(load.Endpoint, dbCluster)
		w.awaitSettled()
		w.scale("api", 2)
		if got := countEndpoints(s.expect(load.Endpoint, apiCluster).Resources[0]); got != 2 {
			t.Errorf("got %d endpoints, want 2", got)
		}
		s.unsubscribe(load.Endpoint, apiCluster)
		s.ack(load.Endpoint)
		w.awaitSettled()
		w.scale("api", 3)
		w.scale("db", 3)
		s.expect(load.Endpoint, dbCluster)
	})
	onBoth(t, "notes that the endpoints which it holds have turned out complete", func(t *testing.T, w *world) {
		w.open().fetch(load.Endpoint, apiCluster)
		w.awaitSettled()
		st := w.theStream()
		st.mu.Lock()
		defer st.mu.Unlock()
		sub, watch := &st.protocol.subs[resource.Endpoint], st.protocol.source.endpoints[apiCluster]
		complete := watch.Get()
		sub.hold(&resource.Resource{Name: apiCluster, Version: complete.Version, Body: complete.Body, Partial: true})
		responses, done := st.protocol.pushEndpoints([]*endpointsWatch{watch}, time.Now())
		if !done || len(responses) > 0 || !sub.mayHoldComplete(apiCluster) {
			t.Errorf("got %d responses, and it holds %+v", len(responses), sub.held[apiCluster])
		}
	})
	onBoth(t, "gets a change that came before its ACK", func(_ *testing.T, w *world) {
		s := w.open()
		s.fetch(load.Endpoint, apiCluster)
		s.fetch(load.Endpoint, dbCluster)
		w.awaitSettled()
		w.scale("api", 2)
		s.expect(load.Endpoint, apiCluster)
		w.scale("db", 2)
		s.ack(load.Endpoint)
		s.expect(load.Endpoint, dbCluster)
	})
}

// The pool has one worker here, so any write that waits for a client on it would hold up all others.
func TestAClientThatStopsReadingHoldsNoWorker(t *testing.T) {
	onBoth(t, "though it sends ACKs", func(_ *testing.T, w *world) {
		w.server.senders.maxWorkers = 1
		s := w.open(dialing(grpc.WithStaticStreamWindowSize(64 << 10)))
		s.fetch(load.Endpoint, apiCluster)
		w.awaitSettled()
		stuck := w.theStream()
		healthy := w.proxy()
		// The first response is larger than the window and gRPC's buffer, so the second cannot be written.
		for _, instances := range []int{7000, 7001} {
			var before *resource.Resource
			held := func() *resource.Resource {
				stuck.mu.Lock()
				defer stuck.mu.Unlock()
				return stuck.protocol.subs[resource.Endpoint].held[apiCluster]
			}
			before = held()
			w.scaleSidecars("api", instances)
			w.until("a large response", func() bool { return held() != before })
			s.ack(load.Endpoint)
		}
		w.expectServed(healthy)
	}, laborious)
}
