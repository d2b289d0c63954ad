package ads

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/xds/xds/internal/identity/consultest"
	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

func (w *world) awaitSync(t resource.Type, want SyncState) {
	w.t.Helper()
	w.until(t.String()+"s to be "+string(want), func() bool {
		streams := w.server.Streams()
		return len(streams) == 1 && streams[0].Types[t.String()].State == want
	})
}

func TestStatus(t *testing.T) {
	onBoth(t, "a rejection stands until what was rejected is replaced", func(_ *testing.T, w *world) {
		s := w.served()
		s.fetch(load.Endpoint, apiCluster)
		s.fetch(load.Endpoint, dbCluster)
		w.awaitSync(resource.Endpoint, InSync)
		w.scale("db", 2)
		s.expect(load.Endpoint, dbCluster)
		w.awaitSync(resource.Endpoint, Pending)
		s.nack(load.Endpoint)
		w.awaitSync(resource.Endpoint, Rejected)

		w.scale("api", 2)
		s.expect(load.Endpoint, apiCluster)
		s.ack(load.Endpoint)
		s.expectNothing()
		w.awaitSync(resource.Endpoint, Rejected)
		w.scale("db", 3)
		s.expect(load.Endpoint, dbCluster)
		s.ack(load.Endpoint)
		w.awaitSync(resource.Endpoint, InSync)
	})
	onBoth(t, "a refusal is shown until the client is served", func(_ *testing.T, w *world) {
		w.consul.SetToken("weak", consultest.Token{Accessor: "weak", Policy: "weak", Reads: everything})
		w.open(withToken("weak")).subscribe(load.Cluster)
		w.until("the refusal", func() bool {
			streams := w.server.Streams()
			return len(streams) == 1 && streams[0].State == Refused && streams[0].Unconfigured
		})
		w.served()
		w.awaitSync(resource.Cluster, InSync)
	})
}

func TestCauses(t *testing.T) {
	expect := func(name string, state State, cause Cause, client func(*world), tune ...func(*settings)) {
		on(t, true, name, func(_ *testing.T, w *world) {
			client(w)
			w.until(fmt.Sprintf("a stream that is %s with the cause %d", state, cause), func() bool {
				streams := w.server.Streams()
				return len(streams) == 1 && streams[0].State == state && streams[0].Cause == cause
			})
		}, tune...)
	}
	asks := func(changes ...func(*load.Config)) func(*world) {
		return func(w *world) { w.asksForClusters(changes...) }
	}
	expect("a catalog that is not loaded", Waiting, NotSynced, asks(), func(s *settings) { s.unsynced = true })
	expect("a token that Consul does not know yet", Waiting, TokenUnconfirmed, asks(withToken("unknown")))
	expect("an ID that is not registered", Waiting, NotRegistered, asks(withID("token-sidecar-proxy")))
	expect("no ID", Refused, InvalidNode, asks(withID("")))
	expect("an ID that is too large", Refused, InvalidNode, asks(withID(strings.Repeat("x", maxMetadataBytes+1))))
	expect("a token that may not write the service", Refused, TokenRefused, func(w *world) {
		w.grant("db", "db")
		w.asksForClusters(withToken("db"))
	})
	expect("a refusal that only has the word token in it", Refused, OtherCause, func(w *world) {
		w.store.SetInstances("token-sidecar-proxy", sidecars("token", 2))
		w.asksForClusters(withID("token-sidecar-proxy"))
	})
}

// theStream returns the one open stream.
func (w *world) theStream() *stream {
	streams := w.server.streams.all()
	if len(streams) != 1 {
		w.t.Fatalf("there are %d streams", len(streams))
	}
	return streams[0]
}

func TestEndpointsWaitForTheLastACKButIntentionsDoNot(t *testing.T) {
	w := newWorld(t, true)
	s := w.served()
	s.fetch(load.Endpoint, mesh.AppCluster)
	s.fetch(load.Endpoint, apiCluster)
	s.subscribe(load.Endpoint, dbCluster)
	s.expect(load.Endpoint, dbCluster)
	st := w.theStream()
	st.mu.Lock()
	// The wait has a limit, which must not end it in this test.
	flight := st.protocol.subs[resource.Endpoint].inFlight
	flight[len(flight)-1].queuedAt = time.Now().Add(time.Hour)
	st.mu.Unlock()

	w.scale("api", 2)
	w.scale("db", 2)
	w.until("both changes to wait", func() bool {
		st.pending.mu.Lock()
		defer st.pending.mu.Unlock()
		return len(st.pending.endpoints) >= 2
	})
	w.entries(allowToWeb("api"))
	s.expect(load.Endpoint, mesh.AppCluster)
	s.ack(load.Endpoint)
	s.expect(load.Endpoint, apiCluster, dbCluster)
}
