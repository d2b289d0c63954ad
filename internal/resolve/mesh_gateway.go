package resolve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// passage is a way through a mesh gateway: a filter chain, on each of its listeners.
type passage struct {
	// name must not change while its connections are to stay open.
	name        string
	serverNames []string
	// spec lacks the stat prefix. That is statPrefix, in which addressName stands for the listener's.
	spec       chainSpec
	statPrefix string
	tls        *mesh.ServerTLS
}

// addressName cannot be a part of any other name in a stat prefix, which are all plain server names.
const addressName = "*"

// passingTo returns a passage that hands the bytes to one cluster, with their TLS untouched.
func passingTo(p *registered, cluster, statPrefix string, serverNames ...string) passage {
	spec := p.newChainSpec("", mesh.TCP)
	spec.tcp.Cluster = cluster
	return passage{name: cluster, serverNames: serverNames, spec: spec, statPrefix: statPrefix}
}

func (w passage) chainOn(at namedAddress) mesh.Chain {
	statPrefix := "mesh_gateway_" + strings.Replace(w.statPrefix, addressName, at.name, 1)
	w.spec.tcp.StatPrefix = statPrefix
	w.spec.http.StatPrefix = statPrefix
	return w.spec.chain(w.name, mesh.ChainMatch{ServerNames: w.serverNames}, w.tls)
}

// meshGateway passes calls between this datacenter, other datacenters and peers, by the SNI that the caller sends. It
// checks no intention: the callee's sidecar does.
func meshGateway(p *registered, reserved *reservations) (out additions) {
	subject := aboutGateway(p, "mesh")
	if p.consul.cluster.Enterprise {
		out.Problems.Add(needsConsul(mesh.OtherNamespaces, subject,
			"in Consul Enterprise it passes only the calls of the default namespace and partition",
			"keep all services there"))
	}
	if peerings := p.consul.state.Peerings(); !peerings.Known() {
		out.Problems.Add(peeringsHidden(peerings))
	}
	clusters := newClusterBuilder(p.client, reserved, &out)
	passages := slices.Concat(
		exportPassages(p, clusters),
		peeringServerPassages(p, clusters),
		namedPassages(p, clusters),
		datacenterPassages(p, clusters),
	)
	for i := range passages {
		passages[i].spec.rateLimit = p.rateLimit(passages[i].spec.protocol, &out.Problems)
	}
	for _, at := range bindGateway(p, reserved, subject, &out.Problems) {
		chains := make([]mesh.Chain, len(passages))
		for i, way := range passages {
			chains[i] = way.chainOn(at)
		}
		listener := gatewayListener(p, at, chains, "mesh_gateway_local."+at.name)
		listener.Transit = true
		out.Listeners = append(out.Listeners, listener)
	}
	return out
}

// namedPassages returns the one passage to the clusters that are named as their callers' SNI: local services with their
// subsets, and imports. It takes no other SNI, which could name a cluster that presents the gateway's certificate, or
// one of the bootstrap. A new name changes only the listener's matcher, and so cuts nothing.
func namedPassages(p *registered, clusters clusterBuilder) []passage {
	local := derive(p.client, struct{}{}, servicesBehindGateway)
	imports := derive(p.client, struct{}{}, importsBeyondGateway)
	problems := &clusters.out.Problems
	way := passingTo(p, "", "local."+addressName)
	way.name = "by-name"
	way.spec.byServerName = true
	way.spec.onDemand = true
	add := func(cluster mesh.Cluster, service mesh.ServiceID, target mesh.Target) {
		// Envoy sees server names in lower case.
		cluster.Name = strings.ToLower(cluster.Name)
		cluster.Lazy = len(local)+len(imports.callable) > maxEagerServices
		if !isPlainServerName(cluster.Name) || clusters.add(cluster, clusters.assign(target)) != cluster.Name {
			problems.Add(unusableServerName(service, cluster.Name))
			return
		}
		way.serverNames = append(way.serverNames, cluster.Name)
	}
	for _, service := range local {
		problems.Add(serviceNewerProblems(p.consul, service)...)
		resolver := p.consul.serviceResolver(service)
		targets := subsetTargets(p.consul, service, problems)
		for _, sni := range sortedKeys(targets) {
			cluster := passThroughCluster(p, sni)
			cluster.ConnectTimeout = cmp.Or(max(resolver.ConnectTimeout, 0), cluster.ConnectTimeout)
			// Bytes that pass through have nothing to hash.
			if balancer := loadBalancer(resolver, problems); !hashes(balancer) {
				cluster.LoadBalancer = balancer
			}
			target := targets[sni]
			target.Mesh = true
			add(cluster, service, target)
		}
	}
	problems.Add(imports.problems...)
	for _, found := range imports.callable {
		add(remoteCluster(p, found.sni), found.service, mesh.Target{Service: found.service, Mesh: true})
	}
	return []passage{way}
}

func unusableServerName(service mesh.ServiceID, sni string) mesh.Problem {
	return mesh.NewProblem(mesh.UnusableServerName, mesh.AboutService.Of(service),
		fmt.Sprintf("its server name %q has a * or a ~, or is another's too, so no mesh gateway passes its calls", sni),
		"rename it")
}

// servicesBehindGateway returns the local services that take mTLS calls, and that the token may read.
func servicesBehindGateway(c *client, _ struct{}) (services []mesh.ServiceID) {
	for _, service := range meshServices(c.consul).sorted() {
		if id := mesh.Local(service.Name); c.consul.inMesh(service) && c.token.seesInMesh(id) {
			services = append(services, id)
		}
	}
	return services
}

// gatewayImports are the imports that local callers can reach through the gateway, with why others are left out.
type gatewayImports struct {
	callable []gatewayImport
	problems mesh.Problems
}

type gatewayImport struct {
	service mesh.ServiceID
	sni     string
}

func importsBeyondGateway(c *client, _ struct{}) (imports gatewayImports) {
	for _, service := range importedServices(c.consul) {
		from, found := c.consul.peer(service.Peer), importOf(c.consul, service)
		if found.exists || found.err != "" {
			imports.problems.Add(from.problems()...)
			imports.problems.Add(importProblems(service, from, found)...)
		}
		if found.liesIn(from.TrustDomain) {
			imports.callable = append(imports.callable, gatewayImport{service: service, sni: found.sni})
		}
	}
	return imports
}

// passThroughCluster has no TLS of its own.
func passThroughCluster(p *registered, name string) mesh.Cluster {
	return mesh.Cluster{
		Name:             name,
		ConnectTimeout:   cmp.Or(p.config.gateway.connectTimeout, defaultConnectTimeout),
		Limits:           p.config.localLimits,
		OutlierDetection: &mesh.OutlierDetection{},
		Keepalive:        p.config.keepalive,
	}
}

// remoteCluster is a passThroughCluster that leads out of the datacenter.
func remoteCluster(p *registered, name string) mesh.Cluster {
	cluster := passThroughCluster(p, name)
	cluster.Keepalive = cmp.Or(p.config.gateway.keepalive, cluster.Keepalive)
	return cluster
}

// addTarget adds a cluster that leads to gateways or servers, which every gateway may see.
func (b clusterBuilder) addTarget(cluster mesh.Cluster, target mesh.Target) string {
	return b.add(cluster, mesh.Assignment{Targets: []mesh.Target{target}})
}
