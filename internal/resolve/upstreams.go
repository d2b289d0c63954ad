package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// explicitUpstreams opens a listener for each upstream in the registration.
func (b *builder) explicitUpstreams(p *registered) {
	n := len(p.spec.Upstreams)
	b.proxy.Listeners, b.proxy.Clusters = slices.Grow(b.proxy.Listeners, n), slices.Grow(b.proxy.Clusters, n)
	for _, u := range p.spec.Upstreams {
		subject := named("upstream", u.DestinationName)
		switch {
		case u.CentrallyConfigured && !hasBind(u):
			// The agent adds these for UpstreamConfig, which is read from the entry itself.
			continue
		case isForeign(u):
			b.unsupported(subject, "upstreams in peers, namespaces and partitions, or with named ports")
			continue
		case !hasBind(u):
			// With no address an upstream only configures an implicit one.
			if !b.isImplicit(u) || !p.transparent && p.config.egressPort == 0 {
				b.report(mesh.NoListener, subject, "it has no local address", "set local_bind_port or local_bind_socket_path")
			}
			continue
		}
		address, err := upstreamAddress(u)
		if err != nil {
			b.report(mesh.NoListener, subject, err.Error(), "correct the upstream's local bind settings")
		} else if b.bind(subject, address) {
			b.upstream(p, u, address)
		}
	}
}

func isForeign(u api.Upstream) bool {
	return u.DestinationPeer != "" || u.DestinationPort != "" || !isDefault(u.DestinationNamespace, u.DestinationPartition)
}

// isImplicit reports whether an upstream names what can be called without a port of its own: a local service.
func (b *builder) isImplicit(u api.Upstream) bool {
	return !isForeign(u) && b.remote(u.Datacenter) == "" && u.DestinationType != api.UpstreamDestTypePreparedQuery
}

func hasBind(u api.Upstream) bool { return u.LocalBindPort != 0 || u.LocalBindSocketPath != "" }

func upstreamAddress(u api.Upstream) (mesh.Address, error) {
	if u.LocalBindPort != 0 {
		ip, ok := parseIP(cmp.Or(u.LocalBindAddress, "127.0.0.1"))
		if !ok || !isPort(u.LocalBindPort) {
			return mesh.Address{}, fmt.Errorf("%q and %d are not an IP address and a port", u.LocalBindAddress, u.LocalBindPort)
		}
		return ipAddress(ip, uint16(u.LocalBindPort)), nil
	}
	address, err := socketAddress(u.LocalBindSocketPath)
	if text := strings.TrimSpace(u.LocalBindSocketMode); text != "" && err == nil {
		// A mode that cannot be read opens no socket: the default might admit more users than was meant.
		mode, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 9)
		if err != nil {
			return address, errors.New("its socket mode " + strconv.Quote(text) + " is not an octal mode such as 0660")
		}
		address.Mode = uint32(mode)
	}
	return address, err
}

func (b *builder) upstream(p *registered, u api.Upstream, address mesh.Address) {
	to := ref{service: strings.TrimSpace(u.DestinationName), datacenter: b.remote(u.Datacenter)}
	config := b.upstreamConfig(p, u)
	listener := mesh.Listener{Name: to.service + ":" + address.String(), Address: address, ExactBalance: config.exactBalance}
	var routes []mesh.Route
	if u.DestinationType == api.UpstreamDestTypePreparedQuery {
		config.protocol = cmp.Or(config.protocol, mesh.TCP)
		routes = []mesh.Route{{Splits: []mesh.Split{{Cluster: b.queryCluster(to, config)}}}}
	} else {
		config = b.forService(to.service, config)
		routes = b.routes(to, config, b.consulName)
	}
	listener.Override, listener.Handler = config.listener, b.upstreamHandler(p, to, config)
	if config.protocol.IsHTTP() {
		listener.Handler.Routes = listener.Name
		b.proxy.Routes = append(b.proxy.Routes, anyHost(listener.Name, routes))
	} else {
		listener.Handler.Cluster = routes[0].Splits[0].Cluster
	}
	b.proxy.Listeners = append(b.proxy.Listeners, listener)
	b.addUpstream(mesh.Upstream{Service: to.service, Listener: listener.Name, Dial: address.String(), Protocol: config.protocol, Routes: routes})
}

func (b *builder) addUpstream(u mesh.Upstream) { b.proxy.Upstreams = append(b.proxy.Upstreams, u) }

// forService completes an upstream's config with what is known about the service.
func (b *builder) forService(service string, config upstreamConfig) upstreamConfig {
	config.protocol = cmp.Or(config.protocol, b.protocolOf(service))
	if !b.hasChain(service) {
		return config
	}
	for _, override := range []*mesh.Override{&config.listener, &config.cluster} {
		if override.JSON != "" {
			b.report(mesh.BadValue, override.Origin, "the service has a router, splitter or resolver, so this is ignored, as in Consul",
				"remove the override or those entries")
			*override = mesh.Override{}
		}
	}
	return config
}

// upstreamHandler uses the stat prefix that Consul's bootstrap parses into tags.
func (b *builder) upstreamHandler(p *registered, to ref, config upstreamConfig) mesh.Handler {
	h := p.handler(fmt.Sprintf("upstream.%s.default.default.%s", to.service, cmp.Or(to.datacenter, b.cluster.Datacenter)), config.protocol)
	if !config.protocol.IsHTTP() {
		h.IdleTimeout = config.idleTimeout
	}
	return h
}

func anyHost(name string, routes []mesh.Route) mesh.RouteTable {
	return mesh.RouteTable{Name: name, Hosts: []mesh.VirtualHost{{Name: name, Domains: []string{wildcard}, Routes: routes}}}
}

// queryCluster adds the cluster of a prepared query. Who must answer depends on what the query last returned.
func (b *builder) queryCluster(query ref, config upstreamConfig) string {
	name := fmt.Sprintf("%s.default.%s.query.%s", query.service, cmp.Or(query.datacenter, b.cluster.Datacenter), b.roots.TrustDomain)
	lookup := b.r.QueryTarget(query.datacenter, query.service)
	if lookup.Err != "" {
		b.report(mesh.LookupFailed, named("prepared query", query.service), lookup.Err, "create the query, or correct the upstream's name")
	}
	found := ref{service: cmp.Or(lookup.Value.Service, query.service), datacenter: lookup.Value.Datacenter}
	cluster := b.baseCluster(name, config)
	cluster.Peers = []mesh.Peer{b.peer(found)}
	assignment := mesh.Assignment{Undecided: !lookup.Answered}
	var target mesh.Target
	if lookup.Answered && !b.needsGateway(found, config) {
		target = mesh.Target{
			Service: strings.ToLower(found.service), Datacenter: found.datacenter, Mesh: true, Tag: strings.ToLower(config.tag),
			Query: query.service, QueryDatacenter: query.datacenter,
		}
	}
	b.addTarget(&assignment, target)
	return b.addCluster(cluster, assignment)
}
