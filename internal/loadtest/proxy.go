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

	"github.com/xds/xds/internal/load"
)

// These bound Envoy's wait before it reconnects.
const firstBackoff, longestBackoff = 500 * time.Millisecond, 30 * time.Second

// proxy is what one simulated Envoy has seen.
type proxy struct {
	upstreams  map[string]*upstream
	configured bool
	ports      []int
	// wrong counts the upstreams that are not right.
	wrong, received atomic.Int64
}

type upstream struct {
	// next is the number of the service's first change that has yet to arrive.
	next  int
	right bool
}

// simulate runs one proxy, and returns why it ended.
func (f *Fleet) simulate(n int) error {
	m, p := f.mesh, &f.proxies[n]
	p.upstreams = map[string]*upstream{}
	for _, service := range m.upstreamsOf(n) {
		p.upstreams[m.Upstream(service)] = &upstream{next: service}
	}
	p.wrong.Store(int64(len(p.upstreams)))

	config := m.Client
	config.Decoder, config.Observe = &f.decoder, func(r *load.Response, state load.State) { f.observe(p, r, state) }
	if token := m.tokens[n]; token != nil {
		config.Token = token.SecretID
	}
	// Consul's own server needs node_name to find a proxy that its agent does not hold.
	config.Node = &corev3.Node{Id: m.proxyID(n), Cluster: m.Caller(n), Metadata: &structpb.Struct{
		Fields: map[string]*structpb.Value{"node_name": structpb.NewStringValue(m.node(n))},
	}}
	envoy, err := load.Connect(f.ctx, config)
	if err != nil {
		return err
	}
	defer envoy.Close()
	for {
		if err := envoy.Ended(); !m.Reconnect || errors.Is(err, load.ErrProtocol) {
			return err
		}
		for backoff := firstBackoff; ; backoff = min(2*backoff, longestBackoff) {
			select {
			case <-f.ctx.Done():
				return f.ctx.Err()
			case <-time.After(rand.N(backoff)):
			}
			if envoy.Reconnect(f.ctx, config.Address) == nil {
				break
			}
		}
	}
}

func (f *Fleet) observe(p *proxy, r *load.Response, state load.State) {
	now := time.Now()
	p.received.Add(int64(len(r.Resources)))
	for _, resource := range r.Resources {
		service, _, _ := strings.Cut(resource.Name, ".")
		if u := p.upstreams[service]; u != nil && r.Type == load.Endpoint {
			p.ports = appendPorts(p.ports[:0], resource)
			f.observePorts(p, u, p.ports, now)
		}
	}
	if !p.configured && state.Ready && p.wrong.Load() == 0 {
		p.configured = true
		f.first.add(now)
	}
}

// observePorts lets a later change of a service stand for the earlier ones too.
func (f *Fleet) observePorts(p *proxy, u *upstream, ports []int, now time.Time) {
	from := u.next
	for len(ports) > 0 && u.next <= ports[len(ports)-1]-movedPorts && u.next < len(f.changes) && f.changes[u.next].since.Load() != nil {
		u.next += f.changing
	}
	right := f.areRight(ports, u.next-f.changing)
	if right && !u.right {
		p.wrong.Add(-1)
	} else if !right && u.right {
		p.wrong.Add(1)
	}
	u.right = right
	// The arrivals come last, so that wrong is current once they have all been counted.
	for n := from; n < u.next; n += f.changing {
		f.changes[n].add(now)
	}
}

// areRight compares sorted ports with those after a change. A negative one is before the first.
func (f *Fleet) areRight(ports []int, change int) bool {
	for i, port := range ports {
		want := firstPort + i
		if change >= 0 && i == len(ports)-1 {
			want = movedPorts + change
		} else if change >= 0 {
			want++
		}
		if port != want {
			return false
		}
	}
	return len(ports) == f.mesh.Instances
}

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
