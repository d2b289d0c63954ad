package loadtest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"
)

const (
	// sidecarsPerService is how many of the simulated proxies share a name, and so a leaf.
	sidecarsPerService = 5
	writers            = 8
	// An instance's port is firstPort plus its number. The first instance's moves on from movedPorts with each change.
	firstPort, movedPorts = 1000, 10_000
)

// synthetic is the mesh of one run. Everything in it stands on nodes of its own, so removing those removes it all.
type synthetic struct {
	Options
	// prefix is unique to the run.
	prefix string

	mu sync.Mutex
	// tokens holds the secret for each calling service, and accessors what to delete.
	tokens    map[string]string
	accessors []string
}

func (m *synthetic) upstream(i int) string { return fmt.Sprintf("%s-up-%d", m.prefix, i) }

func (m *synthetic) caller(proxy int) string {
	return fmt.Sprintf("%s-caller-%d", m.prefix, proxy/sidecarsPerService)
}

func (m *synthetic) proxyID(proxy int) string { return fmt.Sprintf("%s-proxy-%d", m.prefix, proxy) }

func (m *synthetic) node(i int) string { return fmt.Sprintf("%s-node-%d", m.prefix, i%m.nodes()) }

// nodes spreads the registrations, since Consul's work for one grows with the number on its node.
func (m *synthetic) nodes() int { return max(m.Proxies, m.Services)/10 + 1 }

// upstreamsOf returns the numbers of the services that a proxy calls.
func (m *synthetic) upstreamsOf(proxy int) []int {
	services := make([]int, m.Upstreams)
	for i := range services {
		services[i] = (proxy/sidecarsPerService*m.Upstreams + i) % m.Services
	}
	return services
}

// write is not cancelled: a request that was given up could still land after the clean-up.
func (m *synthetic) write(node string, sidecar *api.AgentService) error {
	sidecar.Kind, sidecar.Service = api.ServiceKindConnectProxy, sidecar.Proxy.DestinationServiceName+"-sidecar-proxy"
	_, err := m.Consul.Catalog().Register(&api.CatalogRegistration{Node: node, Address: "127.0.0.1", Service: sidecar}, nil)
	return err
}

func (m *synthetic) writeInstance(service, instance, port int) error {
	return m.write(m.node(service), &api.AgentService{
		ID: fmt.Sprintf("%s-%d", m.upstream(service), instance), Port: port,
		Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: m.upstream(service)},
	})
}

func (m *synthetic) writeProxy(proxy int) error {
	spec := &api.AgentServiceConnectProxyConfig{DestinationServiceName: m.caller(proxy), LocalServicePort: 8080}
	for i, service := range m.upstreamsOf(proxy) {
		spec.Upstreams = append(spec.Upstreams, api.Upstream{DestinationName: m.upstream(service), LocalBindPort: movedPorts + i})
	}
	if err := m.write(m.node(proxy), &api.AgentService{ID: m.proxyID(proxy), Port: 21000, Proxy: spec}); err != nil || !m.Tokens || proxy%sidecarsPerService > 0 {
		return err
	}
	token, _, err := m.Consul.ACL().TokenCreate(&api.ACLToken{
		Description: m.prefix, ServiceIdentities: []*api.ACLServiceIdentity{{ServiceName: m.caller(proxy)}},
	}, nil)
	if err == nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.tokens[m.caller(proxy)], m.accessors = token.SecretID, append(m.accessors, token.AccessorID)
	}
	return err
}

func (m *synthetic) register(ctx context.Context) error {
	instances := m.Services * m.Instances
	return inParallel(ctx, instances+m.Proxies, func(i int) error {
		if i < instances {
			return m.writeInstance(i/m.Instances, i%m.Instances, firstPort+i%m.Instances)
		}
		return m.writeProxy(i - instances)
	})
}

// remove goes on past errors, to leave as little behind as it can.
func (m *synthetic) remove() error {
	failures := make([]error, m.nodes()+len(m.accessors))
	_ = inParallel(context.Background(), len(failures), func(i int) error {
		if i < m.nodes() {
			_, failures[i] = m.Consul.Catalog().Deregister(&api.CatalogDeregistration{Node: m.node(i)}, nil)
		} else {
			_, failures[i] = m.Consul.ACL().TokenDelete(m.accessors[i-m.nodes()], nil)
		}
		return nil
	})
	if err := errors.Join(failures...); err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n")
		return fmt.Errorf("nodes and tokens named %s* may be left in Consul: %s", m.prefix, first)
	}
	return nil
}

func inParallel(parent context.Context, n int, work func(int) error) error {
	group, ctx := errgroup.WithContext(parent)
	group.SetLimit(writers)
	for i := 0; i < n && ctx.Err() == nil; i++ {
		group.Go(func() error { return work(i) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	return context.Cause(parent)
}
