package resolve

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// OwnEnvoy is what a user-run Envoy asks for.
type OwnEnvoy struct {
	// Identity is the mesh service that it acts as, if any.
	Identity mesh.ServiceID
	// Services holds its patterns when Explicit is set. Otherwise a wildcard gets everything.
	Services []string
	Explicit bool
	// Problems are the mistakes in its metadata.
	Problems []mesh.Problem
}

// ParseOwnEnvoy reads the value of node.metadata.xds.
func ParseOwnEnvoy(metadata any) (own OwnEnvoy) {
	p := &problems{list: &own.Problems}
	values, ok := metadata.(map[string]any)
	if !ok && metadata != nil && metadata != true {
		p.report(mesh.BadValue, "node.metadata.xds", "it is not a map, so no service is selected", "write xds: {services: [NAME.service.consul]}")
		own.Explicit = true
	}
	s := newSettings(p).under("node.metadata.xds", values)
	own.Identity = mesh.Local(s.text("identity"))
	own.Services, _ = s.list("services")
	s.finish()
	// A list that was mistyped must select nothing, not everything.
	own.Explicit = own.Explicit || lookUp(values, "services") != nil ||
		slices.ContainsFunc(s.keys(), func(key string) bool { return Nearest(key, s.asked) == "services" })
	for i, pattern := range own.Services {
		own.Services[i] = CleanName(pattern)
	}
	slices.Sort(own.Services)
	own.Services = slices.Compact(own.Services)
	return own
}

// Own resolves a user-run Envoy. Asked holds the clusters, endpoints and secrets that it has asked for by name.
func Own(r *state.Reader, own OwnEnvoy, asked []string, scope string) mesh.Proxy {
	b := newBuilder(r, own.Identity.Name, scope)
	b.add(own.Problems...)
	patterns := b.ownPatterns(own)
	b.proxy.Implicit = slices.ContainsFunc(patterns, func(p clusterName) bool { return p.glob && p.virtual })
	table := mesh.RouteTable{Name: mesh.OwnRoutes, IgnorePort: true}
	shortHosts := map[string]bool{}
	for _, n := range b.selected(patterns) {
		b.ownUpstream(b.ownCluster(n.String(), n, false), n)
		if own.Explicit {
			host := b.ownHost(n)
			way := &b.proxy.Upstreams[len(b.proxy.Upstreams)-1]
			way.Host, way.Routes = host.Name, host.Routes
			if n.before == "" && n.datacenter == "" && !shortHosts[n.service] && (n.virtual || !b.meansMesh(n.service, own.Services)) {
				host.Domains, shortHosts[n.service] = append(host.Domains, escapeLabel(n.service)), true
			}
			table.Hosts = append(table.Hosts, host)
		}
	}
	b.proxy.Routes = []mesh.RouteTable{table}
	for _, text := range asked {
		b.ownAsked(text)
	}
	return b.proxy
}

func (b *builder) ownPatterns(own OwnEnvoy) (patterns []clusterName) {
	if !own.Explicit {
		own.Services = []string{wildcard + serviceSuffix}
		if !own.Identity.IsZero() {
			own.Services = append(own.Services, wildcard+virtualSuffix)
		}
	}
	for _, text := range own.Services {
		subject := fmt.Sprintf("%q in node.metadata.xds.services", text)
		n, ok := b.ownName(subject, text)
		if ok && n.glob && n.datacenter != "" {
			b.report(mesh.Unsupported, subject, "a pattern cannot list another datacenter", "name each service of that datacenter")
		} else if ok {
			patterns = append(patterns, n)
		}
	}
	return patterns
}

func (b *builder) ownName(subject, text string) (clusterName, bool) {
	n, ok := parseClusterName(text)
	n.datacenter = b.remote(n.datacenter)
	switch {
	case !ok:
		b.report(mesh.BadValue, subject, "it is not the name of a cluster",
			"write NAME.service.consul, TAG.NAME.service.consul, NAME.service.DC.consul or NAME.virtual.consul")
	case n.virtual && b.proxy.Identity == "":
		b.report(mesh.BadValue, subject, "a call through the mesh needs a certificate", "set node.metadata.xds.identity to the service that this Envoy acts as")
	default:
		return n, true
	}
	return n, false
}

// selected expands the patterns. A name that is written out is served even when no such service exists.
func (b *builder) selected(patterns []clusterName) (names []clusterName) {
	for _, p := range patterns {
		switch {
		case !p.glob:
			names = append(names, p)
		case p.virtual:
			for _, s := range b.meshServices() {
				if MatchGlob(p.service, strings.ToLower(s.Name)) && b.mayCall(s.Name) && b.visible(s.Name, true) {
					names = append(names, p.with(s.Name))
				}
			}
		default:
			for _, s := range b.r.Services() {
				tagged := p.tag == "" || slices.Contains(s.Tags, p.tag)
				if s.Plain && tagged && MatchGlob(p.service, strings.ToLower(s.Name)) && b.visible(s.Name, false) {
					names = append(names, p.with(s.Name))
				}
			}
		}
	}
	slices.SortFunc(names, func(a, b clusterName) int { return strings.Compare(a.String(), b.String()) })
	return slices.CompactFunc(names, func(a, b clusterName) bool { return a.String() == b.String() })
}

// ownAsked serves a name as it was spelled, since that is how Envoy will look for it.
func (b *builder) ownAsked(text string) {
	at, served := b.clusters[text]
	// The clusters behind a router or splitter are asked for under Consul's names, also just after they are gone.
	if text == mesh.LeafSecret || text == mesh.RootsSecret || b.roots.TrustDomain != "" && strings.HasSuffix(text, b.roots.TrustDomain) {
		return
	}
	n, ok := b.ownName(named("the requested name", text), text)
	if !ok {
		return
	}
	if !served {
		name := b.ownCluster(text, n, true)
		at = b.clusters[name]
		b.ownUpstream(name, n)
	}
	if n.virtual && b.roots.PEM != "" {
		validator := mesh.Validator{Name: text, RootPEM: b.roots.PEM}
		for _, peer := range b.proxy.Clusters[at.cluster].Peers {
			validator.IDs = append(validator.IDs, peer.ID)
		}
		b.proxy.Validators = append(b.proxy.Validators, validator)
	}
}

// ownRef spells the service as its certificates do: DNS names have no letter case.
func (b *builder) ownRef(n clusterName) ref {
	return ref{service: b.r.Service(n.service).Name, datacenter: n.datacenter}
}

func (b *builder) ownConfig(n clusterName) upstreamConfig {
	return upstreamConfig{protocol: b.protocolOf(n.service), public: true}
}

func (b *builder) ownCluster(name string, n clusterName, lazy bool) string {
	config := b.ownConfig(n)
	config.lazy = lazy
	if n.virtual {
		if s := b.r.Service(n.service); n.datacenter == "" && s.Plain && !b.inMesh(s) && !b.hasChain(n.service) && b.visible(n.service, false) {
			b.report(mesh.Unreachable, named("cluster", name), "the service has no sidecar, native instance or terminating gateway, so calls to it fail",
				"register it with a sidecar, or use "+escapeLabel(n.service)+serviceSuffix)
		}
		return b.meshCluster(name, b.destination(b.ownRef(n)), config)
	}
	assignment := mesh.Assignment{Public: true}
	b.addTarget(&assignment, mesh.Target{Service: n.service, Datacenter: n.datacenter, Tag: n.tag})
	return b.addCluster(b.baseCluster(name, config), assignment)
}

func (b *builder) ownUpstream(cluster string, n clusterName) {
	b.addUpstream(mesh.Upstream{
		Service: b.ownRef(n).service, Dial: cluster, Protocol: b.protocolOf(n.service), Routes: []mesh.Route{{Splits: []mesh.Split{{Cluster: cluster}}}},
	})
}

func (b *builder) ownHost(n clusterName) mesh.VirtualHost {
	name := n.String()
	host := mesh.VirtualHost{Name: name, Domains: []string{name, name + "."}, Routes: []mesh.Route{{Splits: []mesh.Split{{Cluster: name}}}}}
	if n.virtual {
		whole := b.destination(b.ownRef(n)).ref
		host.Routes = b.routes(b.ownRef(n), b.ownConfig(n), func(d destination) string {
			if d.ref == whole {
				return name
			}
			return b.consulName(d)
		})
	}
	return host
}

// meansMesh reports whether a service's short host name belongs to its mesh cluster. That must not depend on the
// cluster being served just now, or a denial or the loss of the last sidecar would send calls around the mesh.
func (b *builder) meansMesh(service string, patterns []string) bool {
	summary := b.r.Service(service)
	inMesh := b.inMesh(summary) || summary.VirtualIP.IsValid() || b.hasChain(service) ||
		b.r.Entry(api.ServiceIntentions, service) != nil
	return slices.ContainsFunc(patterns, func(text string) bool {
		// A pattern counts as written, even if a missing identity keeps it from being served.
		p, _ := parseClusterName(text)
		return p.virtual && (!p.glob && p.service == service || p.glob && inMesh && MatchGlob(p.service, service))
	})
}
