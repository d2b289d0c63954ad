package ads

import (
	"fmt"
	"testing"

	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc/codes"

	"github.com/xds/xds/internal/load"
)

func TestNamesThatOurClustersGiveDoNotCountAgainstTheLimit(t *testing.T) {
	const limit = 100
	for _, delta := range []bool{true, false} {
		t.Run(fmt.Sprint("delta ", delta), func(t *testing.T) {
			w := newWorld(t, delta, func(s *settings) { s.limits.ownNames = limit })
			for i := range limit + 1 {
				name := fmt.Sprint("s", i)
				w.store.SetInstances(name, []*api.ServiceEntry{{
					Node:    &api.Node{Node: "n1", Address: "10.0.0.1"},
					Service: &api.AgentService{ID: name, Service: name, Port: 80},
				}})
			}
			s := w.open(ownEnvoy("s*.service.consul"))
			s.subscribe(load.Cluster)
			names := namesIn(s.next())
			if len(names) != limit+1 {
				t.Fatalf("the wildcard gives %d clusters", len(names))
			}
			s.ack(load.Cluster)
			s.subscribe(load.Endpoint, names...)
			for got := 0; got < len(names); {
				got += len(namesIn(s.next()))
				s.ack(load.Endpoint)
			}

			s.subscribe(load.Endpoint, manyNames(limit+1, 6)...)
			s.awaitEnd(codes.ResourceExhausted, fmt.Sprint("at most ", limit))

			// An Envoy that comes back while its clusters warm asks for their endpoints first.
			back := w.open(ownEnvoy("s*.service.consul"))
			first := load.Request{Type: load.Endpoint, Names: names, Version: "1"}
			if delta {
				first = load.Request{Type: load.Endpoint, Names: names, Held: map[string]string{names[0]: "1"}}
			}
			back.send(first)
			back.next()
		})
	}
}
