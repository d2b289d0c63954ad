package resolve

import (
	"cmp"
	"fmt"
	"maps"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// This file has a mesh gateway's passages to other datacenters, and those between Consul's own servers.

// datacenterPassages leads to the gateways of each other datacenter. One that has none just now keeps its passage, so
// that connections outlast a gateway that registers again.
func datacenterPassages(p *registered, clusters clusterBuilder) (passages []passage) {
	c := p.consul
	carriesRPC := p.Service.Meta["consul-wan-federation"] == "1"
	for _, datacenter := range derive(p.client, struct{}{}, otherDatacenters) {
		gateways := mesh.Target{Service: mesh.ServiceID{Datacenter: datacenter}, Via: mesh.ViaRemoteGateway}
		statPrefix := "remote." + addressName + "." + datacenter
		name := datacenter + ".internal." + c.roots.TrustDomain
		passages = append(passages, passingTo(p, clusters.addTarget(remoteCluster(p, name), gateways), statPrefix, "*."+name))
		if carriesRPC {
			cluster := clusters.addTarget(remoteCluster(p, serversName(p, datacenter)), gateways)
			anyDomain := "server." + datacenter + ".*"
			passages = append(passages, passingTo(p, cluster, statPrefix, anyDomain, "*."+anyDomain))
		}
	}
	if carriesRPC {
		passages = append(passages, localServerPassages(p, clusters)...)
	}
	return passages
}

// otherDatacenters also has those that are known only by their gateways, as they are until the servers have joined.
func otherDatacenters(c *client, _ struct{}) []string {
	r := c.consul.state
	names := slices.Concat(r.Datacenters().Value, slices.Collect(maps.Keys(r.Federation().Value)))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == c.consul.cluster.Datacenter })
}

// serversName is what servers send for any server of a datacenter. Only an agent shows its DNS domain, and only to a
// token with agent:read. So the domain is in the names of clusters, but the passages take any.
func serversName(p *registered, datacenter string) string {
	return "server." + datacenter + "." + p.dnsDomain()
}

// localServerPassages lead to the RPC port of each server, whatever its health: gossip goes this way too.
func localServerPassages(p *registered, clusters clusterBuilder) (passages []passage) {
	datacenter := p.consul.cluster.Datacenter
	anyDomain := "server." + datacenter + ".*"
	var all []string
	for _, server := range p.consul.state.Registrations("consul") {
		node := strings.ToLower(server.Node)
		address := serverAddress(server, strconv.Itoa(server.Service.Port))
		all = append(all, address)
		cluster := passThroughCluster(p, node+"."+serversName(p, datacenter))
		name := clusters.addTarget(cluster, mesh.Target{Addresses: address})
		passages = append(passages, passingTo(p, name, "local_server."+addressName+"."+datacenter, node+"."+anyDomain))
	}
	name := clusters.addTarget(passThroughCluster(p, serversName(p, datacenter)), addressesTarget(all))
	return append(passages, passingTo(p, name, "local."+addressName, anyDomain))
}

func serverAddress(server *state.Registration, port string) string {
	return net.JoinHostPort(cmp.Or(server.Service.Address, server.NodeAddress), port)
}

func addressesTarget(addresses []string) mesh.Target {
	return mesh.Target{Addresses: strings.Join(addresses, "\n")}
}

// peeringServerPassages serves PeerThroughMeshGateways: from peers to our servers, and from those to the peers that
// they dial. It does not wait for a peering to be active, since that takes these passages.
func peeringServerPassages(p *registered, clusters clusterBuilder) []passage {
	c := p.consul
	if !orZero(c.meshEntry.Peering).PeerThroughMeshGateways {
		return nil
	}
	var voters []string
	for _, server := range c.state.Registrations("consul") {
		if meta := server.Service.Meta; meta["grpc_tls_port"] != "" && meta["read_replica"] != "true" {
			voters = append(voters, serverAddress(server, meta["grpc_tls_port"]))
		}
	}
	if len(voters) == 0 {
		clusters.out.Problems.Report(mesh.NoPort, aboutMeshEntry("Peering.PeerThroughMeshGateways"),
			"no server has a gRPC TLS port, so no peer can dial this cluster",
			"set ports.grpc_tls on the servers")
	}
	ours := "server." + c.cluster.Datacenter + ".peering." + c.roots.TrustDomain
	cluster := clusters.addTarget(passThroughCluster(p, ours), addressesTarget(voters))
	passages := []passage{passingTo(p, cluster, "local_peering_server."+addressName+"."+c.cluster.Datacenter, ours)}
	taken := []string{ours}
	for _, dialled := range c.peers() {
		name := strings.ToLower(dialled.ServerName)
		if dialled.hasEnded() || !peeringServerName.MatchString(name) || slices.Contains(taken, name) {
			continue
		}
		taken = append(taken, name)
		target := addressesTarget(peerServers(p, dialled, &clusters.out.Problems))
		cluster := clusters.addTarget(passThroughCluster(p, name), target)
		passages = append(passages, passingTo(p, cluster, "remote_peering_servers."+name, name))
	}
	return passages
}

// peeringServerName keeps a peer's token from claiming the SNI of a service.
var peeringServerName = regexp.MustCompile(`^server\.[a-z0-9_-]+\.peering\.[a-z0-9-]+\.consul$`)

// peerServers returns where a peer's servers are dialled. Consul does not show the ServerExternalAddresses of a peering
// token, though it dials those in place of the ones that it shows.
func peerServers(p *registered, dialled peer, problems *mesh.Problems) []string {
	addresses, isSet := p.config.gateway.peerServers[dialled.Name]
	_, setForAll := p.config.gateway.peerServers[wildcard]
	if !isSet && !setForAll && p.mayRelay {
		problems.Add(needsConsul(mesh.TokenAddresses, mesh.AboutPeer.Named(dialled.Name),
			"its peering token may have external addresses, which Consul does not show",
			fmt.Sprintf(`set xds_peer_servers { %q = "listed" } on the gateway, or give those addresses there`, dialled.Name)))
	}
	if len(addresses) == 0 {
		return dialled.ServerAddresses
	}
	return addresses
}

// readPeerServers reads xds_peer_servers.
func readPeerServers(s *settings) map[string][]string {
	if s == nil {
		return nil
	}
	servers := map[string][]string{}
	for _, name := range s.keys() {
		addresses, ok := s.list(name)
		if len(addresses) == 1 && strings.EqualFold(addresses[0], "listed") {
			addresses = nil
		}
		if name == wildcard && len(addresses) > 0 {
			s.problems.Report(mesh.UnusableValue, mesh.AboutKey.Named("xds_peer_servers"),
				"all peers cannot have the same addresses, so * is ignored",
				`name the peer, or set * to "listed"`)
		} else if ok {
			servers[foldPeer(name)] = addresses
		}
	}
	return servers
}
