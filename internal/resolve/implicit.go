package resolve

import (
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// maxEagerServices is the most services whose clusters are sent without being asked for. With the stats tags of
// Consul's bootstrap, each cluster costs Envoy over 0.1 s of CPU.
const maxEagerServices = 16

// implicitUpstream is a service that a sidecar may call without naming it.
type implicitUpstream struct {
	id      mesh.ServiceID
	service state.Service
	config  upstreamConfig
	routes  []mesh.Route
}

// implicitUpstreams serves transparent mode and the egress port, which both reach all that intentions allow. Outbound
// is the address of the transparent listener, if there is one.
func implicitUpstreams(p *registered, reserved *reservations, outbound mesh.Address) (out additions) {
	if !p.hasImplicitUpstreams() {
		if p.config.narrowed {
			out.Problems.Report(mesh.NothingToNarrow, mesh.AboutKey.Named("xds_upstreams"),
				"this proxy has no implicit upstreams to narrow",
				"set transparent mode or xds_egress_port, or remove the key")
		}
		return out
	}
	out.Implicit = true
	index := meshServices(p.consul)
	if !outbound.IsZero() && p.consul.cluster.ChainIPs {
		index.addChainIPs(p.consul)
	}
	all := index.sorted()
	callable := slices.DeleteFunc(slices.Clone(all), func(service state.Service) bool {
		id := mesh.Local(service.Name)
		return !p.wants(id) || !p.mayCall(id) || !p.token.seesInMesh(id)
	})
	clusters := newClusterBuilder(p.client, reserved, &out)
	upstreams := make([]implicitUpstream, len(callable))
	for i, service := range callable {
		id := mesh.Local(service.Name)
		config := implicitUpstreamConfig(p, id, &out.Problems)
		config.lazy = len(callable) > maxEagerServices
		upstreams[i] = implicitUpstream{
			id:      id,
			service: service,
			config:  config,
			routes:  clusters.routesTo(id, config),
		}
	}
	if !outbound.IsZero() {
		out.add(transparentListener(p, reserved, outbound, upstreams, newAddressClaims(p.consul, all)))
	}
	if p.config.egressPort != 0 {
		out.add(egressListener(p, reserved, upstreams))
	}
	return out
}

func (p *registered) hasImplicitUpstreams() bool { return p.transparent || p.config.egressPort != 0 }

// wants reports whether xds_upstreams leaves a service among the implicit upstreams.
func (p *registered) wants(service mesh.ServiceID) bool {
	return !p.config.narrowed || slices.ContainsFunc(p.config.upstreams, func(pattern string) bool {
		return MatchGlob(strings.TrimSuffix(CleanName(pattern), virtualSuffix), service.Folded().Name)
	})
}

// implicitUpstreamConfig reads the upstream, if any, that configures calls to a service without opening a port for it.
func implicitUpstreamConfig(p *registered, service mesh.ServiceID, problems *mesh.Problems) upstreamConfig {
	declared := api.Upstream{DestinationName: service.Name}
	for _, u := range p.spec.Upstreams {
		onlyConfigures := !hasBind(u) && !u.CentrallyConfigured && isLocalService(p.consul, u)
		if onlyConfigures && strings.EqualFold(u.DestinationName, service.Name) {
			declared = u
			break
		}
	}
	return readUpstreamConfig(p, declared, problems).forService(p.consul, service, problems)
}

// egressListener opens a loopback HTTP port that routes by Host. It needs no iptables, so an app's UID does not matter.
func egressListener(p *registered, reserved *reservations, upstreams []implicitUpstream) (out additions) {
	address := ipAddress(loopback(), p.config.egressPort)
	if !reserved.bind(address, mesh.AboutKey.Named("xds_egress_port"), &out.Problems) {
		return out
	}
	table := mesh.RouteTable{Name: "egress_listener", IgnorePort: true}
	name := table.Name + ":" + address.String()
	for _, u := range upstreams {
		label := escapeLabel(u.id.Folded().Name)
		host := label + virtualSuffix
		table.Hosts = append(table.Hosts, mesh.VirtualHost{
			Name:    label,
			Domains: []string{host, host + ".", label},
			Routes:  u.routes,
		})
		out.Upstreams = append(out.Upstreams, mesh.Upstream{
			Service:  u.id,
			Listener: name,
			Dial:     address.String(),
			Host:     host,
			Protocol: mesh.HTTP,
			Routes:   u.routes,
		})
	}
	spec := p.newChainSpec("upstream.egress", mesh.HTTP)
	spec.onDemand = true
	spec.http.Routes = table.Name
	out.Routes = []mesh.RouteTable{table}
	out.Listeners = []mesh.Listener{{
		Name:      name,
		Address:   address,
		Chains:    spec.onlyChain(),
		AccessLog: p.accessLog,
	}}
	return out
}
