//go:build linux

package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"
)

const (
	mostUpstreams    = 50
	httpEvery        = 3
	transparentEvery = 10
	instancesPerNode = 10
	// firstSidecarPort is followed by one for each registration, so the highest port of a service is its newest.
	firstSidecarPort = 2000
	firstLocalPort   = 1000
)

// realisticMesh is a mesh in which every service is both a caller and a callee. It is the same in every run.
type realisticMesh struct {
	consul *api.Client
	random *rand.Rand
	// services has the most popular first.
	services  []*service
	instances []*instance
	lastPort  atomic.Int64
}

type service struct {
	name        string
	http        bool
	transparent bool
	upstreams   []*service
	callers     []*service
	// probes names the further callers that intentions allow, for the benchmark to deny.
	probes []string
}

// instance is an app with its sidecar.
type instance struct {
	service *service
	id      string
	node    string
	port    int
	token   *api.ACLToken
}

func (i *instance) proxyID() string { return i.id + "-sidecar-proxy" }

// newRealisticMesh gives the service of rank n a share of the calls in proportion to 1/n. Each service has one
// instance, and the others go to services in proportion to the root of that.
func newRealisticMesh(consul *api.Client, services, instances int) *realisticMesh {
	m := &realisticMesh{consul: consul, random: rand.New(rand.NewPCG(1, 2))}
	for n := range services {
		m.services = append(m.services, &service{
			name:        fmt.Sprint("service-", n),
			http:        n%httpEvery == 1,
			transparent: n%transparentEvery == transparentEvery/2,
		})
	}
	byCalls := m.drawByRank(1)
	for _, caller := range m.services {
		// Few upstreams are as much more common than many as few callers are.
		count := min(int(math.Pow(mostUpstreams+1, m.random.Float64())), services/2)
		for len(caller.upstreams) < count {
			if callee := byCalls(); callee != caller && !slices.Contains(caller.upstreams, callee) {
				caller.upstreams = append(caller.upstreams, callee)
				callee.callers = append(callee.callers, caller)
			}
		}
	}
	bySize := m.drawByRank(0.5)
	for n := range instances {
		s := bySize()
		if n < services {
			s = m.services[n]
		}
		m.instances = append(m.instances, m.newInstance(s, fmt.Sprint("node-", n/instancesPerNode)))
	}
	m.random.Shuffle(instances, func(a, b int) { m.instances[a], m.instances[b] = m.instances[b], m.instances[a] })
	return m
}

// drawByRank returns a function that draws the service of rank n with the weight 1/n^exponent.
func (m *realisticMesh) drawByRank(exponent float64) func() *service {
	sums := make([]float64, len(m.services))
	total := 0.0
	for n := range sums {
		total += math.Pow(float64(n+1), -exponent)
		sums[n] = total
	}
	return func() *service { return m.services[sort.SearchFloat64s(sums, total*m.random.Float64())] }
}

func (m *realisticMesh) nextPort() int { return firstSidecarPort + int(m.lastPort.Add(1)) }

func (m *realisticMesh) newInstance(s *service, node string) *instance {
	port := m.nextPort()
	return &instance{service: s, id: fmt.Sprint(s.name, "-", port), node: node, port: port}
}

// register writes the whole mesh to Consul.
func (m *realisticMesh) register() error {
	var writers errgroup.Group
	writers.SetLimit(16)
	for _, s := range m.services {
		writers.Go(func() error { return m.writeEntries(s.entries()...) })
	}
	for _, i := range m.instances {
		writers.Go(func() error { return m.add(i) })
	}
	return writers.Wait()
}

func (m *realisticMesh) writeEntries(entries ...api.ConfigEntry) error {
	for _, entry := range entries {
		if _, _, err := m.consul.ConfigEntries().Set(entry, nil); err != nil {
			return err
		}
	}
	return nil
}

// entries returns a service's config entries, in an order that Consul takes.
func (s *service) entries() (entries []api.ConfigEntry) {
	if s.http {
		slow := api.ServiceRoute{
			Match:       &api.ServiceRouteMatch{HTTP: &api.ServiceRouteHTTPMatch{PathPrefix: "/api/reports"}},
			Destination: &api.ServiceRouteDestination{RequestTimeout: time.Minute},
		}
		retried := api.ServiceRoute{
			Match:       &api.ServiceRouteMatch{HTTP: &api.ServiceRouteHTTPMatch{Methods: []string{"GET"}}},
			Destination: &api.ServiceRouteDestination{NumRetries: 2, RetryOnConnectFailure: true},
		}
		entries = append(entries,
			&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: s.name, Protocol: "http"},
			&api.ServiceRouterConfigEntry{Kind: api.ServiceRouter, Name: s.name, Routes: []api.ServiceRoute{slow, retried}})
	}
	if len(s.callers) > 0 {
		entries = append(entries, s.intentions())
	}
	return entries
}

// intentions allows a service's callers: by path and method, if it speaks HTTP.
func (s *service) intentions() *api.ServiceIntentionsConfigEntry {
	entry := &api.ServiceIntentionsConfigEntry{Kind: api.ServiceIntentions, Name: s.name}
	for _, caller := range s.callers {
		source := &api.SourceIntention{Name: caller.name, Action: api.IntentionActionAllow}
		if s.http {
			source.Action = ""
			source.Permissions = []*api.IntentionPermission{{
				Action: api.IntentionActionAllow,
				HTTP:   &api.IntentionHTTPPermission{PathPrefix: "/api", Methods: []string{"GET", "POST"}},
			}}
		}
		entry.Sources = append(entry.Sources, source)
	}
	for _, probe := range s.probes {
		entry.Sources = append(entry.Sources, &api.SourceIntention{Name: probe, Action: api.IntentionActionAllow})
	}
	return entry
}

// add gives an instance a token, as Nomad does, and registers its app and its sidecar.
func (m *realisticMesh) add(i *instance) (err error) {
	identities := []*api.ACLServiceIdentity{{ServiceName: i.service.name}}
	i.token, _, err = m.consul.ACL().TokenCreate(&api.ACLToken{ServiceIdentities: identities}, nil)
	if err != nil {
		return err
	}
	if err := m.write(i, &api.AgentService{ID: i.id, Service: i.service.name, Port: 8080}); err != nil {
		return err
	}
	return m.writeSidecar(i)
}

func (m *realisticMesh) writeSidecar(i *instance) error {
	proxy := &api.AgentServiceConnectProxyConfig{
		DestinationServiceName: i.service.name,
		DestinationServiceID:   i.id,
		LocalServicePort:       8080,
	}
	if i.service.transparent {
		proxy.Mode = api.ProxyModeTransparent
	} else {
		for n, callee := range i.service.upstreams {
			upstream := api.Upstream{DestinationName: callee.name, LocalBindPort: firstLocalPort + n}
			proxy.Upstreams = append(proxy.Upstreams, upstream)
		}
	}
	return m.write(i, &api.AgentService{
		Kind:    api.ServiceKindConnectProxy,
		ID:      i.proxyID(),
		Service: i.service.name + "-sidecar-proxy",
		Port:    i.port,
		Proxy:   proxy,
	})
}

// write registers a service of an instance, with a check that passes.
func (m *realisticMesh) write(i *instance, s *api.AgentService) error {
	_, err := m.consul.Catalog().Register(&api.CatalogRegistration{
		Node:    i.node,
		Address: "127.0.0.1",
		Service: s,
		Check:   &api.AgentCheck{CheckID: s.ID, Name: "alive", ServiceID: s.ID, Status: api.HealthPassing},
	}, nil)
	return err
}

// remove undoes add.
func (m *realisticMesh) remove(i *instance) error {
	for _, id := range []string{i.proxyID(), i.id} {
		if _, err := m.consul.Catalog().Deregister(&api.CatalogDeregistration{Node: i.node, ServiceID: id}, nil); err != nil {
			return err
		}
	}
	_, err := m.consul.ACL().TokenDelete(i.token.AccessorID, nil)
	return err
}
