package resolve

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// clusterPlace is where a cluster and its assignment stand in the proxy's lists.
type clusterPlace struct{ cluster, assignment int }

// sni is also Consul's name for the cluster. Gateways route on it, and its bootstrap parses stats tags out of it.
func (b *builder) sni(at ref) string {
	name := fmt.Sprintf("%s.default.%s.internal.%s", at.service, cmp.Or(at.datacenter, b.cluster.Datacenter), b.roots.TrustDomain)
	if at.subset != "" {
		name = at.subset + "." + name
	}
	return name
}

func (b *builder) consulName(d destination) string { return b.sni(d.ref) }

// peer says who must answer for a service. Consul finds services in any letter case, but certificates keep theirs.
func (b *builder) peer(at ref) mesh.Peer {
	if at.datacenter == "" {
		if registered := b.r.Service(at.service).Identities; len(registered) > 0 && !slices.Contains(registered, at.service) {
			b.report(mesh.Unreachable, named("upstream", at.service),
				fmt.Sprintf("the service is spelled %q, so its certificates do not match", registered[0]), "use that spelling")
		}
	}
	return mesh.Peer{
		SNI: cmp.Or(b.serviceDefaults(at.service).ExternalSNI, b.sni(at)),
		ID:  mesh.SPIFFEID(b.roots.TrustDomain, cmp.Or(at.datacenter, b.cluster.Datacenter), at.service),
	}
}

// meshCluster adds the mTLS cluster for a destination and returns its name.
func (b *builder) meshCluster(name string, d destination, config upstreamConfig) string {
	cluster := b.baseCluster(name, config)
	cluster.ConnectTimeout = cmp.Or(config.connectTimeout, max(d.resolver.ConnectTimeout, 0), cluster.ConnectTimeout)
	cluster.Balancer = b.balancer(d.resolver)
	assignment := mesh.Assignment{Public: config.public}
	for _, p := range d.places() {
		subset := p.resolver.Subsets[p.subset]
		target := mesh.Target{
			Service: strings.ToLower(p.service), Datacenter: p.datacenter, Mesh: true,
			Tag: strings.ToLower(config.tag), Filter: subset.Filter, OnlyPassing: subset.OnlyPassing,
		}
		if p.broken || b.needsGateway(p.ref, config) {
			target = mesh.Target{}
		} else if p.datacenter == "" {
			b.reviewTerminated(p.service, config)
		}
		undecided := assignment.Undecided
		if b.addTarget(&assignment, target); p.datacenter != "" && len(d.failover) > 0 {
			// Another datacenter may never answer, and must not hold back the other targets.
			assignment.Undecided = undecided
		}
		cluster.Peers = append(cluster.Peers, b.peer(p.ref))
	}
	return b.addCluster(cluster, assignment)
}

func (b *builder) baseCluster(name string, config upstreamConfig) mesh.Cluster {
	return mesh.Cluster{
		Name: name, TLS: b.outgoing, Protocol: config.protocol, Lazy: config.lazy,
		ConnectTimeout: cmp.Or(config.connectTimeout, config.defaultTimeout, defaultConnectTimeout),
		Limits:         config.limits, Outliers: config.outliers, Keepalive: config.keepalive, Override: config.cluster,
	}
}

// needsGateway reports a call that was told to go through a mesh gateway. It is not sent around it.
func (b *builder) needsGateway(to ref, config upstreamConfig) bool {
	if to.datacenter == "" {
		return false
	}
	mode := cmp.Or(config.gatewayMode, b.serviceDefaults(to.service).MeshGateway.Mode, b.defaults.MeshGateway.Mode)
	if mode != api.MeshGatewayModeLocal && mode != api.MeshGatewayModeRemote {
		return false
	}
	b.needsConsul(mesh.Unsupported, named("upstream", to.service)+" in "+named("datacenter", to.datacenter),
		"xds does not support calls through mesh gateways",
		`set the mesh gateway mode to "none" if the datacenters reach each other`)
	return true
}

// addCluster returns the name under which the cluster is served. When two callers of one service need different
// settings, the later one gets a prefix such as "2~", in the form that Consul's stats tags expect.
func (b *builder) addCluster(cluster mesh.Cluster, assignment mesh.Assignment) string {
	name, lazy := cluster.Name, cluster.Lazy
	for n := 2; ; n++ {
		assignment.Name = cluster.Name
		at, taken := b.clusters[cluster.Name]
		if !taken {
			cluster.Lazy, b.clusters[cluster.Name] = lazy, clusterPlace{len(b.proxy.Clusters), len(b.proxy.Assignments)}
			b.proxy.Clusters, b.proxy.Assignments = append(b.proxy.Clusters, cluster), append(b.proxy.Assignments, assignment)
			return cluster.Name
		}
		existing := &b.proxy.Clusters[at.cluster]
		if cluster.Lazy = existing.Lazy; reflect.DeepEqual(*existing, cluster) && b.proxy.Assignments[at.assignment].Equal(assignment) {
			existing.Lazy = existing.Lazy && lazy
			return cluster.Name
		}
		cluster.Name = fmt.Sprintf("%d~%s", n, name)
	}
}

// addTarget appends a target, or an empty one in its place if the proxy's token may not read it.
func (b *builder) addTarget(assignment *mesh.Assignment, target mesh.Target) {
	if b.scope != "" && target != (mesh.Target{}) {
		hidden, known := b.hiddenName(target)
		if hidden != "" {
			b.report(mesh.Unreadable, named("service", target.Service), fmt.Sprintf("the proxy's token may not read %q, so the cluster is empty", hidden),
				fmt.Sprintf(`give the token service %q { policy = "read" }`, hidden))
		}
		if hidden != "" || !known || !b.exists(target) {
			target = mesh.Target{}
		} else if target.Mesh && target.Datacenter == "" {
			target.Via = strings.Join(b.namesBehind(target), "\n")
		}
		assignment.Undecided = assignment.Undecided || !known
	}
	assignment.Targets = append(assignment.Targets, target)
}

// namesBehind returns the service names whose instances a target shows. Consul demands the right to read each.
func (b *builder) namesBehind(target mesh.Target) []string {
	if target.Datacenter != "" {
		return []string{target.Service}
	}
	var names []string
	summary := b.r.Service(target.Service)
	if summary.Registered {
		names = append(names, target.Service)
	}
	if target.Mesh {
		names = slices.Concat(names, summary.Providers, gatewaysOf(b.r, summary))
	}
	return names
}

// exists is false for a service that is not in the catalog, and so cannot be asked about.
func (b *builder) exists(target mesh.Target) bool { return len(b.namesBehind(target)) > 0 }

func (b *builder) hiddenName(target mesh.Target) (hidden string, known bool) {
	known = true
	for _, name := range b.namesBehind(target) {
		allowed, asked := b.r.MayRead(b.scope, target.Datacenter, name)
		if asked && !allowed {
			return name, true
		}
		known = known && asked
	}
	return "", known
}

// visible reports whether a wildcard may show a local service to the proxy.
func (b *builder) visible(service string, inMesh bool) bool {
	if b.scope == "" {
		return true
	}
	target := mesh.Target{Service: service, Mesh: inMesh}
	if !b.exists(target) {
		// A service that is only a config entry is as visible as what it leads to.
		return inMesh && slices.ContainsFunc(b.quietly().compile(ref{service: service}), func(c chainRoute) bool {
			return slices.ContainsFunc(c.shares, func(s share) bool {
				return slices.ContainsFunc(s.to.places(), func(p place) bool {
					return p.datacenter != "" || b.exists(mesh.Target{Service: p.service, Mesh: true}) && b.visible(p.service, true)
				})
			})
		})
	}
	if allowed, _ := b.r.MayRead(b.scope, "", b.namesBehind(target)[0]); !allowed {
		return false
	}
	// A further name that is still undecided must not make a known service vanish for a moment.
	hidden, _ := b.hiddenName(target)
	return hidden == ""
}

// quietly returns a builder for looking at other services, whose mistakes are not this proxy's Problems.
func (b *builder) quietly() *builder {
	quiet := *b
	quiet.problems = &problems{list: new([]mesh.Problem)}
	return &quiet
}
