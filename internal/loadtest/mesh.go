package loadtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"
)

const (
	// SidecarsPerService is how many of the simulated proxies share a name.
	SidecarsPerService = 5
	// writers bounds the requests to Consul that register or remove the mesh.
	writers = 8
	// firstPort plus its number is the port of an instance.
	firstPort = 1000
	// movedPorts plus the number of a change is the port to which that change moves a first instance.
	movedPorts = 10_000
)

// Mesh is the synthetic mesh of one run. Everything in it stands on nodes of its own, so removing those removes it all.
type Mesh struct {
	Options
	// prefix is unique to the run.
	prefix string
	// tokens holds each proxy's, once it has been created.
	tokens []*api.ACLToken
}

// NewMesh checks the options and the way to Consul. It writes nothing.
func NewMesh(ctx context.Context, options Options) (*Mesh, error) {
	if err := options.check(); err != nil {
		return nil, err
	}
	_, err := options.Consul.Status().LeaderWithQueryOptions(new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		return nil, fmt.Errorf("cannot reach Consul; check CONSUL_HTTP_ADDR or --consul-addr: %w", err)
	}
	prefix := options.Prefix + "-" + strings.ToLower(rand.Text()[:6])
	return &Mesh{Options: options, prefix: prefix, tokens: make([]*api.ACLToken, options.Proxies)}, nil
}

// Upstream names one of the Services.
func (m *Mesh) Upstream(i int) string { return fmt.Sprintf("%s-up-%d", m.prefix, i) }

// Caller names the service of a proxy.
func (m *Mesh) Caller(proxy int) string {
	return fmt.Sprintf("%s-caller-%d", m.prefix, proxy/SidecarsPerService)
}

func (m *Mesh) proxyID(proxy int) string { return fmt.Sprintf("%s-proxy-%d", m.prefix, proxy) }

func (m *Mesh) node(i int) string { return fmt.Sprintf("%s-node-%d", m.prefix, i%m.nodes()) }

// nodes returns how many nodes the registrations are spread over. Consul's work for one grows with the number on its
// node.
func (m *Mesh) nodes() int { return max(m.Proxies, m.Services)/10 + 1 }

// upstreamsOf returns the numbers of the services that a proxy calls.
func (m *Mesh) upstreamsOf(proxy int) []int {
	services := make([]int, m.Upstreams)
	for i := range services {
		services[i] = (proxy/SidecarsPerService*m.Upstreams + i) % m.Services
	}
	return services
}

// write registers a sidecar. It is not cancelled: a request that was given up could still land after the clean-up.
func (m *Mesh) write(node string, sidecar *api.AgentService) error {
	sidecar.Kind = api.ServiceKindConnectProxy
	sidecar.Service = sidecar.Proxy.DestinationServiceName + "-sidecar-proxy"
	registration := &api.CatalogRegistration{Node: node, Address: "127.0.0.1", Service: sidecar}
	_, err := m.Consul.Catalog().Register(registration, nil)
	return err
}

// writeInstance registers one instance of an upstream.
func (m *Mesh) writeInstance(service, instance, port int) error {
	return m.write(m.node(service), &api.AgentService{
		ID:    fmt.Sprintf("%s-%d", m.Upstream(service), instance),
		Port:  port,
		Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: m.Upstream(service)},
	})
}

// writeProxy registers the sidecar of a simulated Envoy, and with Tokens creates its token.
func (m *Mesh) writeProxy(proxy int) error {
	spec := &api.AgentServiceConnectProxyConfig{DestinationServiceName: m.Caller(proxy), LocalServicePort: 8080}
	for i, service := range m.upstreamsOf(proxy) {
		upstream := api.Upstream{DestinationName: m.Upstream(service), LocalBindPort: movedPorts + i}
		spec.Upstreams = append(spec.Upstreams, upstream)
	}
	err := m.write(m.node(proxy), &api.AgentService{ID: m.proxyID(proxy), Port: 21000, Proxy: spec})
	if err != nil || !m.Tokens {
		return err
	}
	m.tokens[proxy], _, err = m.Consul.ACL().TokenCreate(&api.ACLToken{
		Description:       m.prefix,
		ServiceIdentities: []*api.ACLServiceIdentity{{ServiceName: m.Caller(proxy)}},
	}, nil)
	return err
}

// Register writes the mesh to Consul. Call Remove afterwards, also if it fails.
func (m *Mesh) Register(ctx context.Context) error {
	m.Progress("registering %d services and %d proxies as %s*", m.Services, m.Proxies, m.prefix)
	instances := m.Services * m.Instances
	err := inParallel(ctx, instances+m.Proxies, func(i int) error {
		if i < instances {
			return m.writeInstance(i/m.Instances, i%m.Instances, firstPort+i%m.Instances)
		}
		return m.writeProxy(i - instances)
	})
	if err != nil {
		return fmt.Errorf("registering the mesh: %w", err)
	}
	return nil
}

// Remove deletes the mesh from Consul. It goes on past errors, to leave as little behind as it can.
func (m *Mesh) Remove() error {
	m.Progress("removing %s*", m.prefix)
	failures := make([]error, m.nodes()+len(m.tokens))
	_ = inParallel(context.Background(), len(failures), func(i int) error {
		if i < m.nodes() {
			_, failures[i] = m.Consul.Catalog().Deregister(&api.CatalogDeregistration{Node: m.node(i)}, nil)
			return nil
		}
		token := m.tokens[i-m.nodes()]
		if token != nil {
			_, failures[i] = m.Consul.ACL().TokenDelete(token.AccessorID, nil)
		}
		return nil
	})
	if err := errors.Join(failures...); err != nil {
		first, _, _ := strings.Cut(err.Error(), "\n")
		return fmt.Errorf("nodes and tokens named %s* may be left in Consul: %s", m.prefix, first)
	}
	return nil
}

// inParallel calls work for each number below n. It starts no more after an error, or the end of parent.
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
