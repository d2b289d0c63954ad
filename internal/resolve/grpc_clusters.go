package resolve

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

const (
	// failoverPrefix starts the name of an aggregate, failover~FIRST, and those of its members, failover~FIRST~MEMBER.
	failoverPrefix = "failover~"
	// nowhere is the cluster for calls that must fail.
	nowhere = "xds:nowhere"
)

// grpcClusters makes the clusters of a gRPC client.
//
// gRPC goes on using a cluster after it has ACKed routes without it, until those routes' clusters have arrived. So each
// name means just the instances that it says, whatever redirects there are, and is served while the client asks for it.
type grpcClusters struct{ ownClusters }

// addDestination adds the clusters for the calls to n that go to a destination, and returns the one to route to.
func (b grpcClusters) addDestination(n clusterName, to destination) string {
	var members []reservedCluster
	for _, target := range to.targets() {
		if target.broken {
			members = append(members, emptyCluster(nowhere))
			continue
		}
		name := nameOf(target.subsetID, n.virtual)
		if n.tag != "" {
			name.tag, name.before = n.tag, n.tag+"."
		}
		members = append(members, b.instances(name))
	}
	if len(members) == 1 {
		return b.addAs(members[0].cluster.Name, members[0])
	}
	return b.addAggregate(members...)
}

// addRetired serves the clusters that no route leads to any more, as Lazy ones. They stand in for what an earlier
// stream has sent, and nothing about them is a Problem.
func (b grpcClusters) addRetired(asked []string) {
	routed, problems := len(b.out.Clusters), slices.Clone(b.out.Problems)
	for _, name := range asked {
		b.addAsked(name)
	}
	for i := routed; i < len(b.out.Clusters); i++ {
		b.out.Clusters[i].Lazy = true
	}
	b.out.Problems = problems
}

func (b grpcClusters) addAsked(text string) {
	if b.reserved.clusterNamed(text) != nil {
		return
	}
	name, inFailover := strings.CutPrefix(text, failoverPrefix)
	_, member, isMember := strings.Cut(name, "~")
	if inFailover && isMember {
		name = member
	}
	retired := emptyCluster(nowhere)
	if n, ok := parseClusterName(name, nil); ok && n.String() == name && (!n.virtual || !b.client.identity.IsZero()) {
		retired = b.instances(n)
	} else if name != nowhere {
		return
	}
	if inFailover && !isMember {
		b.addAggregate(retired)
	} else {
		b.addAs(text, retired)
	}
}

func emptyCluster(name string) reservedCluster {
	return reservedCluster{cluster: mesh.Cluster{Name: name}, assignment: mesh.Assignment{Targets: []mesh.Target{{}}}}
}

func (b grpcClusters) addAs(name string, c reservedCluster) string {
	c.cluster.Name = name
	return b.add(c.cluster, c.assignment)
}

// addAggregate gives the members names of their own, since the C core drops one that it has met elsewhere.
// The aggregate also gets all their servers and targets, which is how it is explained.
func (b grpcClusters) addAggregate(members ...reservedCluster) string {
	cluster := mesh.Cluster{Name: failoverPrefix + members[0].cluster.Name}
	var assignment mesh.Assignment
	for _, member := range members {
		name := b.addAs(cluster.Name+"~"+member.cluster.Name, member)
		if !slices.Contains(cluster.Members, name) {
			cluster.Members = append(cluster.Members, name)
			cluster.Servers = append(cluster.Servers, member.cluster.Servers...)
			assignment.Targets = append(assignment.Targets, member.assignment.Targets...)
		}
	}
	return b.add(cluster, assignment)
}

// instances returns the cluster of just the instances that a name says.
func (b grpcClusters) instances(n clusterName) reservedCluster {
	consul := b.client.consul
	target := unresolved(subsetID{service: n.spelledServiceID(consul), subset: n.subset})
	if n.virtual && target.service.Peer != "" {
		b.out.Problems.Report(mesh.PeerInGRPC, mesh.AboutUpstream.Of(target.service),
			"without a proxy, gRPC cannot keep a peer's roots apart from ours, so it gets no instance of it",
			"give the gRPC app a sidecar")
		return emptyCluster(n.String())
	}
	if b.followsChain(n) {
		target.resolver = consul.serviceResolver(target.service)
	}
	if n.subset != "" {
		target = b.discoveryChain().chooseSubset(target.subsetID, target.resolver)
	}
	cluster, assignment := b.cluster(n.String(), n, destination{chainTarget: target})
	if n.virtual {
		b.out.Problems.Add(grpcTLSProblems(cluster.TLSParameters, "TLS.Outgoing")...)
		b.checkCallee(assignment.Targets[0])
	}
	b.reportIgnored(target)
	cluster = mesh.Cluster{
		Name:         cluster.Name,
		Servers:      cluster.Servers,
		Limits:       mesh.Limits{Requests: cluster.Limits.Requests},
		LoadBalancer: b.balancer(cluster.LoadBalancer, target.service),
	}
	assignment.Hashed = hashes(cluster.LoadBalancer)
	return reservedCluster{cluster: cluster, assignment: assignment}
}

// balancer returns the nearest that the library has.
func (b grpcClusters) balancer(wanted mesh.LoadBalancer, service mesh.ServiceID) mesh.LoadBalancer {
	nearest := wanted
	switch {
	case wanted.Policy == "maglev":
		nearest.Policy = "ring_hash"
	case wanted.Policy == "random" || wanted.Policy == "least_request" && !b.own.IsGo:
		nearest.Policy = "round_robin"
	default:
		return wanted
	}
	b.out.Problems.Add(notInGRPC(mesh.AboutUpstream.Of(service),
		"the balancer "+wanted.Policy, "it uses "+nearest.Policy))
	return nearest
}

// reportIgnored names the settings of a cluster that gRPC has no place for.
func (b grpcClusters) reportIgnored(target chainTarget) {
	own := b.own.settingsOf(target.service.Name)
	ignore := func(isSet bool, what string) {
		if isSet {
			b.out.Problems.Add(notInGRPC(mesh.AboutUpstream.Of(target.service), what, "that is ignored"))
		}
	}
	ignore(target.connectTimeout(own.connectTimeout) > 0, "a connect timeout")
	ignore(own.limits.Connections > 0 || own.limits.PendingRequests > 0, "max_connections or max_pending_requests")
	ignore(own.ejection != nil, "passive_health_check")
	ignore(own.check != nil, "active_health_check")
}

// checkCallee reports what stands between a gRPC client and the instances of a mesh service.
func (b grpcClusters) checkCallee(target mesh.Target) {
	c := b.client
	if target.Service.IsZero() {
		return
	}
	subject := aboutRemoteUpstream(target.Service)
	r := c.consul.state
	isTerminated := target.Service.IsLocal() && len(gatewaysOf(r, r.Service(target.Service.Name))) > 0
	sendsSNI := !b.own.IsGo || b.own.settingsOf(target.Service.Name).sendsSNI
	if (target.Via != mesh.Directly || isTerminated) && !sendsSNI {
		b.out.Problems.Report(mesh.NoServerName, subject,
			"its gateway goes by the TLS server name, which gRPC for Go does not send, so calls through it fail",
			"run the app with GRPC_EXPERIMENTAL_XDS_SNI=true, and say so with xds bootstrap --set sends_sni=true")
	}
	protocols := []mesh.Protocol{c.consul.protocolOf(target.Service)}
	if target.Service.IsLocal() && !isTerminated {
		protocols = derive(c, target.Service, sidecarProtocols)
	}
	for _, protocol := range protocols {
		if lacksHTTP2(protocol, b.own.IsGo) {
			b.out.Problems.Report(mesh.ProtocolMismatch, subject,
				fmt.Sprintf("its proxy has the protocol %s and offers no HTTP/2, so this gRPC client's calls fail", protocol),
				"set its protocol to grpc")
		}
	}
}

// sidecarProtocols returns those of a local service's sidecars, sorted.
func sidecarProtocols(c *client, service mesh.ServiceID) (protocols []mesh.Protocol) {
	for _, provider := range c.consul.state.Service(service.Name).Providers {
		for _, registration := range c.consul.state.Registrations(provider) {
			proxy := registration.Service.Proxy
			if proxy == nil || state.Fold(proxy.DestinationServiceName) != service.Name {
				continue
			}
			text, _ := lookUp(proxy.Config, "protocol").(string)
			protocol, known := mesh.ParseProtocol(text)
			if !known {
				protocol = c.consul.protocolOf(service)
			}
			protocols = append(protocols, protocol)
		}
	}
	slices.Sort(protocols)
	return slices.Compact(protocols)
}
