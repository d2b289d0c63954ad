package e2e

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	aggregatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/internal/load"
)

// leg is one split of one route, in terms that both Consul's chain and our resources can be put in.
type leg struct {
	Prefix, Rewrite string
	Percent         float64
	// SNIs holds the target, then its failover targets.
	SNIs            []string
	Timeout, Policy string
}

// simulate connects a simulated sidecar that has the given upstreams, on the ports from 1 up.
func simulate(t *testing.T, m *h.Mesh, services ...string) *load.Proxy {
	t.Helper()
	upstreams := map[string]int{}
	for i, service := range services {
		upstreams[service] = i + 1
	}
	id := m.RegisterService(h.Service{Name: "web", Upstreams: upstreams}, h.FreePort(t))
	proxy, err := load.Connect(t.Context(), load.Config{Address: m.XDS.GRPC, Delta: true, Node: &corev3.Node{Id: id}})
	h.Check(t, err)
	t.Cleanup(proxy.Close)
	return proxy
}

// awaitAgreement waits until the difference that a function finds is empty.
func awaitAgreement(t *testing.T, proxy *load.Proxy, what string, difference func(load.State) string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), h.Patience)
	defer cancel()
	var last string
	if err := proxy.Wait(ctx, func(s load.State) bool {
		last = difference(s)
		return last == ""
	}); err != nil {
		t.Fatalf("%s: %v (-Consul +xds):\n%s", what, err, last)
	}
}

func TestRandomChainsCompileAsInConsul(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	services := []string{"a", "b", "c", "d"}
	proxy := simulate(t, m, services...)
	const seed, steps = 1, 600
	random := chainWriter{rand.New(rand.NewPCG(seed, 0)), services}
	var written []string
	for range steps {
		kind, name := random.pick(api.ServiceRouter, api.ServiceSplitter, api.ServiceResolver, api.ServiceResolver), random.pick(services...)
		step := "delete " + kind + " " + name
		var err error
		if random.IntN(5) == 0 {
			_, err = m.Client.ConfigEntries().Delete(kind, name, nil)
		} else {
			step = fmt.Sprintf("{Kind: %s, Name: %s, %s}", kind, name, random.entry(kind))
			err = m.Put("/v1/config", step)
		}
		if err != nil {
			continue // Consul refuses loops and missing subsets, which leaves the valid entries
		}
		written = append(written, step)
		for _, service := range services {
			chain, _, err := m.Client.DiscoveryChain().Get(service, nil, nil)
			h.Check(t, err)
			want := consulLegs(chain.Chain, chain.Chain.StartNode, leg{Prefix: "/", Percent: 100})
			what := fmt.Sprintf("the chain of %s after\n%s", service, strings.Join(written[max(len(written)-12, 0):], "\n"))
			awaitAgreement(t, proxy, what, func(s load.State) string {
				// Consul rounds at each level of nested splits, and xds once.
				return cmp.Diff(want, servedLegs(s, service), cmpopts.EquateApprox(0, 0.021))
			})
		}
	}
	if len(written) < steps/3 {
		t.Errorf("Consul accepted only %d of %d writes", len(written), steps)
	}
}

type chainWriter struct {
	*rand.Rand
	services []string
}

func (w chainWriter) pick(choices ...string) string { return choices[w.IntN(len(choices))] }

func (w chainWriter) target() string {
	return fmt.Sprintf("Service: %q, ServiceSubset: %q", w.pick(append(w.services, "")...), w.pick("", "", "", "v1", "v2"))
}

func (w chainWriter) entry(kind string) string {
	switch kind {
	case api.ServiceRouter:
		return fmt.Sprintf(`Routes: [{Match: {HTTP: {PathPrefix: /x/}}, Destination: {%s, PrefixRewrite: %q}},
			{Match: {HTTP: {PathPrefix: /y}}, Destination: {%s}}]`, w.target(), w.pick("", "/z/"), w.target())
	case api.ServiceSplitter:
		first := 500 + w.IntN(9000)
		return fmt.Sprintf("Splits: [{Weight: %.2f, %s}, {Weight: %.2f, %s}]", float64(first)/100, w.target(), float64(10000-first)/100, w.target())
	}
	datacenter := func() string { return w.pick("", "", "dc1", "dc2") }
	failover := w.pick(w.target(), "Datacenters: [dc2, dc1, dc3], "+w.target(),
		fmt.Sprintf("Targets: [{%s, Datacenter: %q}, {%s}]", w.target(), datacenter(), w.target()))
	return fmt.Sprintf(`Subsets: {v1: {}, v2: {}}, DefaultSubset: %q, ConnectTimeout: %s, LoadBalancer: {Policy: %s}, %s`,
		w.pick("", "", "v1"), w.pick("0s", "3s", "9s"), w.pick("round_robin", "maglev", "random"),
		w.pick("", fmt.Sprintf("Redirect: {%s, Datacenter: %q}", w.target(), datacenter()), fmt.Sprintf("Failover: {%q: {%s}}", w.pick("*", "*", "v1"), failover)))
}

func consulLegs(chain *api.CompiledDiscoveryChain, at string, l leg) (legs []leg) {
	node := chain.Nodes[at]
	for _, route := range node.Routes {
		l.Prefix, l.Rewrite = route.Definition.Match.HTTP.PathPrefix, route.Definition.Destination.PrefixRewrite
		legs = append(legs, consulLegs(chain, route.NextNode, l)...)
	}
	for _, split := range node.Splits {
		l.Percent = float64(split.Weight)
		legs = append(legs, consulLegs(chain, split.NextNode, l)...)
	}
	if node.Resolver == nil {
		return legs
	}
	targets := []string{node.Resolver.Target}
	if node.Resolver.Failover != nil {
		targets = append(targets, node.Resolver.Failover.Targets...)
	}
	for _, id := range targets {
		// Trying a target twice changes nothing.
		if sni := chain.Targets[id].SNI; !slices.Contains(l.SNIs, sni) {
			l.SNIs = append(l.SNIs, sni)
		}
	}
	l.Timeout, l.Policy = node.Resolver.ConnectTimeout.String(), "round_robin"
	if node.LoadBalancer != nil {
		l.Policy = node.LoadBalancer.Policy
	}
	return []leg{l}
}

func servedLegs(s load.State, table string) (legs []leg) {
	config, _ := s.Resources[load.Route][table].Message.(*routev3.RouteConfiguration)
	for _, host := range config.GetVirtualHosts() {
		for _, route := range host.GetRoutes() {
			action := route.GetRoute()
			add := func(name string, percent float64) {
				l := leg{Prefix: route.GetMatch().GetPrefix(), Rewrite: action.GetPrefixRewrite(), Percent: percent}
				cluster, _ := s.Resources[load.Cluster][name].Message.(*clusterv3.Cluster)
				failover := &aggregatev3.ClusterConfig{}
				if cluster.GetClusterType().GetTypedConfig().UnmarshalTo(failover) != nil {
					failover.Clusters = []string{name}
				}
				for _, member := range failover.GetClusters() {
					cluster, _ := s.Resources[load.Cluster][member].Message.(*clusterv3.Cluster)
					l.SNIs = append(l.SNIs, sniOf(cluster.GetTransportSocket()))
					l.Timeout, l.Policy = cluster.GetConnectTimeout().AsDuration().String(), strings.ToLower(cluster.GetLbPolicy().String())
				}
				legs = append(legs, l)
			}
			if action.GetCluster() != "" {
				add(action.GetCluster(), 100)
			}
			for _, split := range action.GetWeightedClusters().GetClusters() {
				add(split.GetName(), float64(split.GetWeight().GetValue())/100)
			}
		}
	}
	return legs
}

func sniOf(socket *corev3.TransportSocket) string {
	context := &tlsv3.UpstreamTlsContext{}
	_ = socket.GetTypedConfig().UnmarshalTo(context) // a cluster that has not arrived shows as a difference
	return context.GetSni()
}

func TestSubsetFiltersSelectAsInConsul(t *testing.T) {
	m := startPlain(t)
	for i, fields := range []string{
		`Tags: [a, b], Meta: {version: v1, path: /api}`, `Tags: [b], Meta: {version: v2}`, `Meta: {version: ""}`, `Weights: {Passing: 3, Warning: 1}`,
	} {
		m.Catalog(`{Node: n%d, Address: 127.0.0.1, NodeMeta: {zone: z%d}, Checks: [{CheckID: c, Name: c, Status: %s}, {CheckID: d, Name: d, Status: passing}],
			Service: {Kind: connect-proxy, ID: p%[1]d, Service: api-proxy, Port: %[4]d, Proxy: {DestinationServiceName: api}, %[5]s}}`,
			i, i%2, []string{"passing", "warning"}[i/2], 100+i, fields)
	}
	proxy := simulate(t, m, "api")
	for i, filter := range []string{
		`Service.Meta.version == v1`, `Service.Meta.version != "v1"`, `Service.Meta["path"] == "/api"`, `version in Service.Meta`,
		`a in Service.Tags`, `Service.Tags contains "b" and a not in Service.Tags`, `Service.Tags is empty`, `Service.Meta is not empty`,
		`Service.Meta.version matches "v[0-9]"`, `Service.Meta.version not matches "1$"`, `"v" in Service.Meta.version`, `"1" not in Service.Meta.version`,
		`Service.Port == 101 or Node.Meta.zone == z0`, `not (Node.Node == n1 or Service.ID == p2)`, `Service.Weights.Passing != 1`,
		`Checks.Status == warning`, `Checks.Status != passing`, `not Checks.Status == warning`, `Service.Proxy.DestinationServiceName == api`,
	} {
		instances, _, err := m.Client.Health().Connect("api", "", false, &api.QueryOptions{Filter: filter})
		h.Check(t, err)
		var want []int
		for _, instance := range instances {
			want = append(want, instance.Service.Port)
		}
		m.Write(`{Kind: service-resolver, Name: api, DefaultSubset: s%d, Subsets: {s%[1]d: {Filter: %q}}}`, i, filter)
		awaitAgreement(t, proxy, filter, func(s load.State) string {
			for name, r := range s.Resources[load.Endpoint] {
				if !strings.HasPrefix(name, fmt.Sprintf("s%d.", i)) {
					continue
				}
				var got []int
				for _, e := range r.Message.(*endpointv3.ClusterLoadAssignment).GetEndpoints()[0].GetLbEndpoints() {
					got = append(got, int(e.GetEndpoint().GetAddress().GetSocketAddress().GetPortValue()))
				}
				return cmp.Diff(want, got, cmpopts.SortSlices(func(a, b int) bool { return a < b }))
			}
			return "the subset has not arrived"
		})
	}
}
