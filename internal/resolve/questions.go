package resolve

import (
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// This file answers the questions of diagnosis, with the same code that resolves proxies.

// Intention is the one that decides a caller's calls to a service.
type Intention struct {
	// Source and Destination are as written, so either may be *. They are empty for the default.
	Source, Destination string
	// MayAllow is set unless it denies every call, and Conditional when it has HTTP permissions.
	MayAllow, Conditional bool
}

// Mesh answers questions that concern no one proxy.
type Mesh struct{ b *builder }

// NewMesh returns a Mesh that reads from r.
func NewMesh(r *state.Reader) Mesh { return Mesh{newBuilder(r, "", "")} }

// Deciding returns the strongest intention from one service to another.
func (m Mesh) Deciding(caller, service string) Intention { return m.b.deciding(caller, service) }

// Access returns what Consul's central configuration says of who may call a service.
func (m Mesh) Access(service string) mesh.Access {
	return m.b.access(service, nil, m.b.protocolOf(service))
}

// InMesh reports whether a service has a sidecar, a native instance or a terminating gateway.
func (m Mesh) InMesh(service string) bool { return m.b.inMesh(m.b.r.Service(service)) }

// Callable reports whether a service takes mTLS calls, or has config entries that pass them on.
func (m Mesh) Callable(service string) bool { return m.InMesh(service) || m.b.hasChain(service) }

// Health describes where the mesh's calls to a service can end.
type Health struct {
	Services []string
	// Healthy and Total count local instances. Elsewhere is set if calls can go to another datacenter.
	Healthy, Total int
	Elsewhere      bool
}

// Health follows a service's routers, splitters and resolvers.
func (m Mesh) Health(service string) (h Health) {
	b := newBuilder(m.b.r, "", "")
	b.routes(ref{service: service}, upstreamConfig{protocol: b.protocolOf(service)}, b.consulName)
	var local mesh.Assignment
	for _, assignment := range b.proxy.Assignments {
		for _, target := range assignment.Targets {
			if h.Elsewhere = h.Elsewhere || target.Datacenter != ""; target.Datacenter == "" {
				local.Targets = append(local.Targets, target)
			}
			if target.Service != "" {
				h.Services = append(h.Services, b.r.Service(target.Service).Name)
			}
		}
	}
	for _, endpoint := range slices.Concat(Endpoints(b.r, local).Levels...) {
		if h.Total++; endpoint.Healthy {
			h.Healthy++
		}
	}
	return h
}

// ServiceOfCluster returns the service in a name such as api.virtual.consul.
func ServiceOfCluster(name string) (string, bool) {
	n, ok := parseClusterName(name)
	return n.service, ok
}

// Declared returns the pairs of caller and service that upstreams, ingress entries and intentions name.
func (m Mesh) Declared() (calls [][2]string) {
	r := m.b.r
	for _, registration := range r.AllProxies() {
		for _, u := range orZero(registration.Service.Proxy).Upstreams {
			if hasBind(u) && m.b.isImplicit(u) {
				calls = append(calls, [2]string{Identity(registration).Name, strings.TrimSpace(u.DestinationName)})
			}
		}
	}
	for _, e := range slices.Concat(r.Entries(api.IngressGateway), r.Entries(api.ServiceIntentions)) {
		switch e := e.(type) {
		case *api.IngressGatewayConfigEntry:
			for _, l := range e.Listeners {
				for _, s := range m.b.ingressServices("", l, mesh.Protocol(strings.ToLower(l.Protocol))) {
					calls = append(calls, [2]string{e.Name, s.Name})
				}
			}
		case *api.ServiceIntentionsConfigEntry:
			for _, source := range e.Sources {
				if e.Name != wildcard && source.Name != wildcard && (intention{source, e}).isLocal() {
					calls = append(calls, [2]string{source.Name, e.Name})
				}
			}
		}
	}
	return calls
}

// Instances is Endpoints with the unhealthy ones always among them, and with the instance behind each address.
func Instances(r *state.Reader, assignment mesh.Assignment) (mesh.Endpoints, map[mesh.Address]*api.ServiceEntry) {
	e := &endpointsBuilder{r: r, origins: map[mesh.Address]*api.ServiceEntry{}}
	return e.build(assignment), e.origins
}
