package snapshot

import (
	"fmt"
	"log/slog"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/state"
)

// BenchmarkBuild builds a sidecar of 20 upstreams whose parts other proxies have too.
func BenchmarkBuild(b *testing.B) {
	store := state.NewStore()
	store.SetCluster(state.ConsulCluster{Datacenter: "dc1"})
	store.SetRoots(state.Roots{TrustDomain: "11111111-2222-3333-4444-555555555555.consul", PEM: "root"})
	spec := &api.AgentServiceConnectProxyConfig{DestinationServiceName: "web", LocalServicePort: 8080}
	for i := range 20 {
		spec.Upstreams = append(spec.Upstreams, api.Upstream{DestinationName: fmt.Sprint("up-", i), LocalBindPort: 9000 + i})
	}
	store.SetInstances("web-proxy", []*api.ServiceEntry{{
		Node:    &api.Node{Node: "node", Address: "10.0.0.1"},
		Service: &api.AgentService{Kind: api.ServiceKindConnectProxy, ID: "web", Service: "web-proxy", Port: 1, Proxy: spec},
	}})
	c := New((*catalog.Store)(store), Options{Logger: slog.New(slog.DiscardHandler)})
	reader := store.View().Reader()
	node := nodes.ProxyOf(reader.Registration("node", "web")).Key()
	first := c.buildSnapshot(reader, node)
	b.ReportAllocs()
	for b.Loop() {
		reader.Reset()
		reader.Open(store.View())
		if !c.buildSnapshot(reader, node).Equal(first) {
			b.Fatal("two builds differ")
		}
	}
}
