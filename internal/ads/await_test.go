package ads

import (
	"fmt"
	"time"

	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/resource"
)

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
	w.until(fmt.Sprint(n, " refusals to be counted"), func() bool {
		return w.metric("xds_streams_refused_total", "") == n
	})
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
		most = max(most, names+len(sub.withSubstitute)+len(st.protocol.planner.responses.built))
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
