package resolve

import (
	"cmp"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// clusterBuilder makes the clusters that a feature calls. It adds them, their assignments and their Problems to out.
type clusterBuilder struct {
	client   *client
	reserved *reservations
	out      *additions
}

func newClusterBuilder(c *client, reserved *reservations, out *additions) clusterBuilder {
	return clusterBuilder{client: c, reserved: reserved, out: out}
}

func (b clusterBuilder) discoveryChain() discoveryChain {
	return discoveryChain{consul: b.client.consul, problems: &b.out.Problems}
}

// routesTo returns the routes for calls to a service, and adds their clusters under Consul's names. A TCP service has
// one route.
func (b clusterBuilder) routesTo(service mesh.ServiceID, config upstreamConfig) []mesh.Route {
	compiled := b.compile(service, config)
	prefix := customizationPrefix(b.client.consul, service, config, compiled)
	return routesOver(compiled, func(to destination) string { return b.addDestination(prefix, to, config) })
}

func (b clusterBuilder) compile(service mesh.ServiceID, config upstreamConfig) []chainRoute {
	chain := b.discoveryChain()
	// The service's own resolver is checked even if no route ends there.
	whole := chain.destination(subsetID{service: service})
	if config.protocol.IsHTTP() {
		return chain.compile(service)
	}
	return []chainRoute{{shares: allTo(whole)}}
}

// routesOver gives each destination the cluster that clusterOf names.
func routesOver(compiled []chainRoute, clusterOf func(destination) string) []mesh.Route {
	routes := make([]mesh.Route, len(compiled))
	for i, c := range compiled {
		route := c.route
		for _, share := range c.shares {
			// A split with no weight keeps its cluster, so that it is warm when traffic shifts to it.
			cluster := clusterOf(share.to)
			if weight := uint32(math.Round(share.weight)); weight > 0 {
				route.Splits = append(route.Splits, mesh.Split{
					Cluster: cluster,
					Weight:  weight,
					Headers: share.headers,
				})
			}
		}
		if len(route.Splits) == 0 {
			route.Status = http.StatusServiceUnavailable
		}
		routes[i] = route
	}
	return routes
}

// addDestination adds the cluster for a destination, and returns the name that it got. With failover, each target has a
// cluster and counters of its own.
func (b clusterBuilder) addDestination(prefix string, to destination, config upstreamConfig) string {
	consul := b.client.consul
	cluster, assignment := b.meshCluster(consul.sni(to.subsetID), to, config)
	b.reserved.aliases.addCluster(cluster, &assignment)
	cluster.Name = prefix + cluster.Name
	if len(to.failover) == 0 {
		return b.add(cluster, assignment)
	}
	var members []string
	for i, target := range to.targets() {
		member := cluster
		member.Name = mesh.FailoverPrefix + prefix + consul.sni(target.subsetID)
		member.Servers = cluster.Servers[i : i+1]
		if target.service.Peer != "" {
			// The resolver's balancer is for instances, and these are gateways.
			member.LoadBalancer = mesh.LoadBalancer{}
			if i < len(to.failover) {
				member.OutlierDetection = ejectingAll(config.outlierDetection)
			}
		}
		members = append(members, b.add(member, mesh.Assignment{
			Targets:     assignment.Targets[i : i+1],
			Undecided:   assignment.Undecided && target.service.IsLocal(),
			InAggregate: true,
		}))
	}
	cluster.Members = members
	// The endpoints of all targets stay available under the cluster's name, which is how they are explained too.
	return b.add(cluster, assignment)
}

// meshCluster returns the mTLS cluster for a destination, with a priority for each target.
func (b clusterBuilder) meshCluster(
	name string, to destination, config upstreamConfig,
) (mesh.Cluster, mesh.Assignment) {
	problems := &b.out.Problems
	cluster := b.newCluster(name, config)
	cluster.ConnectTimeout = cmp.Or(config.connectTimeout, to.connectTimeout(cluster.ConnectTimeout))
	cluster.LoadBalancer = loadBalancer(to.resolver, problems)
	assignment := mesh.Assignment{ForOwnEnvoy: config.forOwnEnvoy}
	for _, target := range to.targets() {
		server, callable := b.serverOf(target.subsetID)
		cluster.Servers = append(cluster.Servers, server)
		target.broken = target.broken || !callable
		readable := b.addPriority(&assignment, b.instancesOf(target, config), to)
		if readable.Near != (mesh.Locality{}) {
			// Calls move on only when no near instance is left.
			cluster.OutlierDetection = ejectingAll(config.outlierDetection)
		}
	}
	return cluster, assignment
}

// addPriority adds as much of one of a destination's targets as the token may read, and returns that.
func (b clusterBuilder) addPriority(assignment *mesh.Assignment, target mesh.Target, of destination) mesh.Target {
	readable, decided := b.client.token.restrict(target, &b.out.Problems)
	assignment.Targets = append(assignment.Targets, readable)
	// Another datacenter may never answer, and must not hold back the other targets.
	if !decided && (target.Service.IsLocal() || len(of.failover) == 0) {
		assignment.Undecided = true
	}
	return readable
}

// serverOf says who must answer for a target, and adds the roots to check that with. It reports false if nobody can.
func (b clusterBuilder) serverOf(to subsetID) (_ mesh.ServerIdentity, callable bool) {
	if to.service.Peer != "" {
		return importedServer(b.client.consul, to.service, b.out)
	}
	return serverIdentity(b.client.consul, to, &b.out.Problems), true
}

// instancesOf selects the instances that take a target's calls. It selects none where the calls must fail.
func (b clusterBuilder) instancesOf(target chainTarget, config upstreamConfig) mesh.Target {
	if target.broken {
		return mesh.Target{}
	}
	via, usable := routeAcross(b.client.consul, target.service, config, &b.out.Problems)
	if !usable {
		return mesh.Target{}
	}
	if target.service.IsLocal() {
		b.out.Problems.Add(terminatedCallProblems(b.client.consul, target.service, config)...)
	}
	subset := target.resolver.Subsets[target.subset]
	return mesh.Target{
		Service:     target.service.Folded(),
		Mesh:        true,
		Tag:         strings.ToLower(config.tag),
		Filter:      subset.Filter,
		OnlyPassing: subset.OnlyPassing,
		Via:         via,
		Near:        b.client.nearFor(target, &b.out.Problems),
	}
}

// newCluster returns a cluster with an upstream's settings, and no TLS yet.
func (b clusterBuilder) newCluster(name string, config upstreamConfig) mesh.Cluster {
	return mesh.Cluster{
		Name:             name,
		Lazy:             config.lazy,
		TLSParameters:    b.client.outgoingTLS,
		Protocol:         config.protocol,
		ConnectTimeout:   cmp.Or(config.connectTimeout, config.defaultConnectTimeout, defaultConnectTimeout),
		Limits:           config.limits,
		OutlierDetection: config.outlierDetection,
		Keepalive:        config.keepalive,
		Override:         config.clusterOverride,
	}
}

// assign returns the assignment of as much of one target as the token may read.
func (b clusterBuilder) assign(target mesh.Target) mesh.Assignment {
	readable, decided := b.client.token.restrict(target, &b.out.Problems)
	return mesh.Assignment{Targets: []mesh.Target{readable}, Undecided: !decided}
}

// add adds a cluster with its endpoints, and returns the name that it got.
func (b clusterBuilder) add(cluster mesh.Cluster, assignment mesh.Assignment) string {
	cluster.Name = b.reserved.nameCluster(cluster, assignment)
	assignment.Name = cluster.Name
	b.out.Clusters = append(b.out.Clusters, cluster)
	b.out.Assignments = append(b.out.Assignments, assignment)
	return cluster.Name
}

// serverIdentity says who must answer for a service of this mesh, in any datacenter.
func serverIdentity(c *consul, to subsetID, problems *mesh.Problems) mesh.ServerIdentity {
	if to.service.IsLocal() {
		if spelling, differs := otherSpelling(c, to.service); differs {
			problems.Report(mesh.MisspelledUpstream, aboutUpstream(to.service.Name),
				fmt.Sprintf("the service is spelled %q, so its certificates do not match", spelling),
				"use that spelling")
		}
	}
	return mesh.ServerIdentity{
		SNI:       cmp.Or(c.serviceDefaults(to.service).ExternalSNI, c.sni(to)),
		SPIFFEIDs: []string{c.spiffeID(to.service)},
	}
}

// otherSpelling returns how a local service's certificates spell its name, if none has it in this letter case.
func otherSpelling(c *consul, service mesh.ServiceID) (spelling string, differs bool) {
	spellings := c.state.Service(service.Name).Identities
	if len(spellings) == 0 || slices.Contains(spellings, service.Name) {
		return "", false
	}
	return spellings[0], true
}
