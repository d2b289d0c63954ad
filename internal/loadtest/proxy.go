package loadtest

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/load"
)

// These bound Envoy's wait before it reconnects.
const (
	firstBackoff   = 500 * time.Millisecond
	longestBackoff = 30 * time.Second
)

// proxy is what one simulated Envoy has seen.
type proxy struct {
	// upstreams is by service name.
	upstreams map[string]*upstream
	// configured is set once it has held its whole first configuration.
	configured bool
	// ports is a buffer that is reused for each resource.
	ports []int
	// wrongUpstreams counts the upstreams that are not right.
	wrongUpstreams atomic.Int64
	// received counts resources.
	received atomic.Int64
}

// upstream is what a proxy has seen of one service.
type upstream struct {
	// nextChange is the number of the service's first change that has yet to arrive.
	nextChange int
	// right is set while the endpoints are those that the last change to arrive implies.
	right bool
}

// simulate runs one proxy, and returns why it ended.
func (f *Fleet) simulate(n int) error {
	m := f.mesh
	p := &f.proxies[n]
	p.upstreams = map[string]*upstream{}
	for _, service := range m.upstreamsOf(n) {
		p.upstreams[m.Upstream(service)] = &upstream{nextChange: service}
	}
	p.wrongUpstreams.Store(int64(len(p.upstreams)))

	config := m.clientConfig(n)
	config.Decoder = &f.decoder
	config.Observe = func(r *load.Response, state load.State) { f.observe(p, r, state) }
	envoy, err := load.Connect(f.ctx, config)
	if err != nil {
		return err
	}
	defer envoy.Close()
	for {
		err := envoy.Ended()
		if !m.Reconnect || errors.Is(err, load.ErrProtocol) {
			return err
		}
		if err := f.reconnect(envoy); err != nil {
			return err
		}
	}
}

// clientConfig returns the Client with one proxy's token and node.
func (m *Mesh) clientConfig(proxy int) load.Config {
	config := m.Client
	if m.tokens[proxy] != nil {
		config.Token = m.tokens[proxy].SecretID
	}
	// Consul's own server needs node_name to find a proxy that its agent does not hold.
	metadata := map[string]*structpb.Value{"node_name": structpb.NewStringValue(m.node(proxy))}
	config.Node = &corev3.Node{
		Id:       m.proxyID(proxy),
		Cluster:  m.Caller(proxy),
		Metadata: &structpb.Struct{Fields: metadata},
	}
	return config
}

// reconnect tries again with Envoy's back-off. It fails only when the Fleet ends.
func (f *Fleet) reconnect(envoy *load.Proxy) error {
	for backoff := firstBackoff; await.Sleep(f.ctx, rand.N(backoff)); backoff = min(2*backoff, longestBackoff) {
		if envoy.Reconnect(f.ctx, f.mesh.Client.Address) == nil {
			return nil
		}
	}
	return f.ctx.Err()
}

// observe records the arrivals that a response brings.
func (f *Fleet) observe(p *proxy, r *load.Response, state load.State) {
	now := time.Now()
	p.received.Add(int64(len(r.Resources)))
	for _, resource := range r.Resources {
		service, _, _ := strings.Cut(resource.Name, ".")
		u := p.upstreams[service]
		if u != nil && r.Type == load.Endpoint {
			p.ports = appendPorts(p.ports[:0], resource)
			f.observePorts(p, u, p.ports, now)
		}
	}
	if !p.configured && state.Ready && p.wrongUpstreams.Load() == 0 {
		p.configured = true
		f.firstConfig.add(now)
	}
}

// observePorts takes in the sorted ports of an upstream. A later change of a service stands for the earlier ones too.
func (f *Fleet) observePorts(p *proxy, u *upstream, ports []int, now time.Time) {
	from := u.nextChange
	for f.showChange(ports, u.nextChange) {
		u.nextChange += f.calledServices
	}
	right := f.areRight(ports, u.nextChange-f.calledServices)
	if right && !u.right {
		p.wrongUpstreams.Add(-1)
	} else if !right && u.right {
		p.wrongUpstreams.Add(1)
	}
	u.right = right
	// The arrivals come last, so that wrongUpstreams is current once they have all been counted.
	for n := from; n < u.nextChange; n += f.calledServices {
		f.changes[n].add(now)
	}
}

// showChange reports whether sorted ports are from a change that has been made, or from a later one.
func (f *Fleet) showChange(ports []int, change int) bool {
	if len(ports) == 0 || change >= len(f.changes) {
		return false
	}
	latestShown := ports[len(ports)-1] - movedPorts
	return change <= latestShown && f.changes[change].startedAt.Load() != nil
}

// areRight compares sorted ports with those after a change. A negative one is before the first.
func (f *Fleet) areRight(ports []int, change int) bool {
	for i, port := range ports {
		want := firstPort + i
		if change >= 0 && i == len(ports)-1 {
			want = movedPorts + change
		} else if change >= 0 {
			// The first instance has moved to the end.
			want++
		}
		if port != want {
			return false
		}
	}
	return len(ports) == f.mesh.Instances
}

// appendPorts adds the ports of the endpoints that are not unhealthy, and sorts the result.
func appendPorts(ports []int, resource load.Resource) []int {
	assignment, _ := resource.Message.(*endpointv3.ClusterLoadAssignment)
	for _, group := range assignment.GetEndpoints() {
		for _, e := range group.GetLbEndpoints() {
			if e.GetHealthStatus() != corev3.HealthStatus_UNHEALTHY {
				ports = append(ports, int(e.GetEndpoint().GetAddress().GetSocketAddress().GetPortValue()))
			}
		}
	}
	slices.Sort(ports)
	return ports
}
