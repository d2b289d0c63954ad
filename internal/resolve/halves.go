package resolve

import (
	"net/netip"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// Upstreams are most of a sidecar's build, and the same for all instances of a service. So where nothing else of a
// sidecar bears on them, it can be resolved in two halves, of which one is shared.

// Upstreams is all that the upstreams of such a sidecar depend on, besides Consul's state. It is plain data.
type Upstreams struct {
	// sidecar lacks what differs between instances, and what comes from a Reader.
	sidecar registered
}

// InHalves is Registered, but may leave out the upstreams and return them apart.
func InHalves(r *state.Reader, registration *state.Registration, asker Asker) (mesh.Proxy, *Upstreams) {
	p, out := begin(r, registration, asker)
	if asker.WantsAliases || !hasPlainUpstreams(p) {
		return finish(p, out, asker), nil
	}
	own := *p
	own.spec = new(*p.spec)
	own.spec.Upstreams = nil
	reserved := newReservations()
	added, _ := addFeatures(&own, reserved)
	competes := func(u api.Upstream) bool {
		address, err := upstreamAddress(u, p.loopback.String())
		_, hasTable := reserved.tables[upstreamID(u)]
		return hasTable || hasBind(u) && err == nil && reserved.overlapping(address) != nil
	}
	if len(envoyTexts(p, added)) > 0 || slices.ContainsFunc(p.spec.Upstreams, competes) {
		return finish(p, out, asker), nil
	}
	out.add(added)
	return p.proxyWith(out), upstreamHalf(p)
}

// hasPlainUpstreams reports a sidecar that names all its upstreams, and has no extension that could change them.
func hasPlainUpstreams(p *registered) bool {
	return p.Service.Kind == api.ServiceKindConnectProxy &&
		len(p.spec.Upstreams) > 0 &&
		!p.hasImplicitUpstreams() &&
		p.narrowing == nil &&
		len(extensionsOf(p.consul, p.Service.Kind, p.identity, p.spec.EnvoyExtensions)) == 0
}

// upstreamHalf clears what differs between instances, since any difference ends the sharing. So the code of upstreams
// must take what it needs of the Registration from fields of registered.
func upstreamHalf(p *registered) *Upstreams {
	u := &Upstreams{sidecar: *p}
	common := &u.sidecar
	common.client = new(*p.client)
	common.consul = nil
	common.token.consul = nil
	common.defaults = nil
	common.Registration = nil
	common.spec = &api.AgentServiceConnectProxyConfig{Upstreams: p.spec.Upstreams, MeshGateway: p.spec.MeshGateway}
	common.agentPaths = nil
	common.expose = api.ExposeConfig{}
	common.config.bindAddress = netip.Addr{}
	common.config.bindPort = 0
	common.config.exposed = nil
	common.config.checkPorts = nil
	return u
}

// Resolve returns the half that InHalves has left out. It reports false if the sidecar must be resolved whole after
// all, since an override may name any of its resources.
func (u *Upstreams) Resolve(r *state.Reader) (_ mesh.Proxy, standsAlone bool) {
	p := new(u.sidecar)
	p.client = new(*p.client)
	p.consul = newConsul(r)
	p.consul.roots = r.Roots()
	p.token.consul = p.consul
	p.defaults = p.consul.serviceDefaults(p.identity)
	var out additions
	addExplicitUpstreams(p, newReservations(), &out)
	return p.proxyWith(out), len(envoyTexts(p, out)) == 0
}
