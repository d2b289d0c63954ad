package ads

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xds/xds/internal/resource"
)

type discarding struct{ grpc.ServerStream }

func (discarding) SendMsg(any) error { return nil }

// TestAPushAllocatesTheSameHoweverMuchTheProxyHolds counts our part of a push and its ACK, without gRPC's. It
// must not run beside other tests, whose allocations would count.
func TestAPushAllocatesTheSameHoweverMuchTheProxyHolds(t *testing.T) {
	const most = 2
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

		// A copy of the stream's protocol takes over its source. It has no goroutines of its own.
		served := w.theStream()
		served.mu.Lock()
		machine := served.protocol
		machine.mu = &sync.Mutex{}
		machine.pending = &pendingChanges{sender: &sender{pool: newSenderPool()}}
		machine.planner = newPlanner(machine.variant, time.Hour)
		served.protocol.source = nil
		served.protocol.subs = subscriptions{}
		served.mu.Unlock()
		out := &wire{ServerStream: discarding{}, variant: machine.variant}
		name := clusterOf(names[0])
		older := &resource.Resource{Name: name, Version: "older", Body: &anypb.Any{}}
		next := &laterRequest{variant: machine.variant}
		var ack []byte
		// The mean is rounded down, so among this many pushes the few allocations of the idle server vanish.
		allocations := testing.AllocsPerRun(10_000, func() {
			machine.subs[resource.Endpoint].hold(older)
			machine.pending.endpointsChanged(machine.source.endpoints[name])
			due := machine.due()
			responses := due.responses
			if due.endAfter != nil || due.mayBlock || len(responses) != 1 || !machine.isSettled {
				t.Fatalf("got %+v, want one response from the fast path", due)
			}
			check(t, out.send(responses[0]))
			var digits [16]byte
			ack = resource.AppendField(ack[:0], deltaTypeField, resource.Endpoint.URL())
			ack = resource.AppendField(ack, deltaNonceField, responses[0].nonce.appendTo(digits[:0]))
			check(t, next.decode(ack))
			check(t, machine.apply(next.request))
		})
		t.Log(allocations)
		if allocations > most {
			t.Errorf("with %d upstreams a push allocates %v times, want at most %d", upstreams, allocations, most)
		}
		machine.detach()
		p.Close()
	}
}
