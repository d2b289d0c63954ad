package ads

import (
	"fmt"
	"testing"

	"google.golang.org/grpc"

	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/resource"
)

type discarding struct{ grpc.ServerStream }

func (discarding) SendMsg(any) error { return nil }

// TestAPushAllocatesTheSameHoweverMuchTheProxyHolds counts our part of a push and its ACK, without gRPC's.
func TestAPushAllocatesTheSameHoweverMuchTheProxyHolds(t *testing.T) {
	const most = 5
	for _, upstreams := range []int{2, 50} {
		w := newWorld(t, true)
		var names []string
		for i := range upstreams {
			names = append(names, fmt.Sprintf("%c-service", 'A'+i))
		}
		w.upstreams(names...)
		p := w.proxy()
		w.awaitSync(resource.Endpoint, InSync)
		w.awaitSync(resource.Listener, InSync)

		// A second stream on the first one's source has no goroutines, so nothing else allocates.
		served := w.theStream()
		served.mu.Lock()
		st := &stream{server: w.server, wire: wire{ServerStream: discarding{}, delta: true}, source: served.source, subs: served.subs}
		served.source, served.subs = nil, [resource.NumTypes]subscription{}
		served.mu.Unlock()
		name := clusterOf(names[0])
		older := &resource.Resource{Name: name, Version: "older"}
		allocations := testing.AllocsPerRun(1000, func() {
			st.subs[resource.Endpoint].hold(older)
			st.inbox.endpointsChanged(name, false)
			responses, _, err := st.due()
			if err != nil || len(responses) != 1 {
				t.Fatalf("got %d responses and %v", len(responses), err)
			}
			check(t, st.wire.send(responses[0]))
			check(t, st.apply(request{typeURL: string(load.Endpoint), nonce: responses[0].nonce}))
		})
		if t.Log(allocations); allocations > most {
			t.Errorf("with %d upstreams a push allocates %v times, want at most %d", upstreams, allocations, most)
		}
		st.setSource(nil)
		p.Close()
	}
}
