package resolve

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// externalAddress is one address of a service-defaults Destination: a service that is in no catalog.
type externalAddress struct {
	service mesh.ServiceID
	host    string
	port    uint16
}

// ip is not parseIP: here localhost is a name, which only the gateway resolves.
func (e externalAddress) ip() (ip netip.Addr, literal bool) {
	ip, err := netip.ParseAddr(e.host)
	return ip.Unmap(), err == nil
}

func (e externalAddress) hostPort() string {
	return net.JoinHostPort(e.host, strconv.Itoa(int(e.port)))
}

// sni is how Consul's sidecars and gateways name the address to each other.
func (e externalAddress) sni(c *consul) string {
	label := strings.NewReplacer(".", "-", ":", "-").Replace(e.host)
	return "destination." + label + "." + c.sni(subsetID{service: e.service})
}

func externalAddresses(
	c *consul, defaults *api.ServiceConfigEntry, problems *mesh.Problems,
) (addresses []externalAddress) {
	destination := orZero(defaults.Destination)
	for _, text := range destination.Addresses {
		address := externalAddress{
			service: mesh.Local(defaults.Name),
			host:    cleanHostname(text),
			port:    uint16(destination.Port),
		}
		ip, literal := address.ip()
		usableHost := literal && !c.cluster.VirtualRanges.Contains(ip) || !literal && hostname.MatchString(address.host)
		if !usableHost || !mesh.IsPort(destination.Port) {
			problems.Report(mesh.InvalidDestination, aboutEntry(api.ServiceDefaults, defaults.Name),
				fmt.Sprintf("%q and port %d are no usable Destination", text, destination.Port),
				"give a hostname, or an IP address that is no virtual IP, and a port")
		} else if !slices.Contains(addresses, address) {
			addresses = append(addresses, address)
		}
	}
	return addresses
}

// externalChains sends a transparent proxy's calls to Destinations through their gateways. An IP address is known by
// itself, and a hostname by the port and the Host header or TLS server name. The mesh's own addresses come first.
func externalChains(
	p *registered, reserved *reservations, meshAddresses map[netip.Addr]bool,
) (chains []mesh.Chain, out additions) {
	clusters := newClusterBuilder(p.client, reserved, &out)
	hostsByPort := map[uint16][]mesh.VirtualHost{}
	owners := map[string]mesh.ServiceID{}
	callable := derive(p.client, p.config.upstreams, callableExternals)
	out.Problems.Add(callable.problems...)
	for _, address := range callable.addresses {
		ip, literal := address.ip()
		if owner, taken := owners[address.hostPort()]; taken {
			out.Problems.Add(destinationTaken(address, mesh.AboutService.Of(owner).Text))
			continue
		}
		if meshAddresses[ip] {
			out.Problems.Add(destinationTaken(address, "a mesh service"))
			continue
		}
		owners[address.hostPort()] = address.service

		out.Problems.Add(newerProblems(p.consul, api.ServiceDefaults, address.service.Name)...)
		config := implicitUpstreamConfig(p, address.service, &out.Problems)
		cluster := addExternalCluster(clusters, address, config)
		routes := []mesh.Route{mesh.RouteTo(cluster)}
		out.Upstreams = append(out.Upstreams, mesh.Upstream{
			Service:  address.service,
			Dial:     address.hostPort(),
			Protocol: config.protocol,
			Routes:   routes,
		})
		if config.protocol.IsHTTP() && !literal {
			host := mesh.VirtualHost{
				Name:    cluster,
				Domains: []string{address.host, address.host + "."},
				Routes:  routes,
			}
			hostsByPort[address.port] = append(hostsByPort[address.port], host)
			continue
		}
		spec := upstreamChainSpec(p, "upstream."+address.sni(p.consul), config)
		spec.tcp.Cluster = cluster
		if config.protocol.IsHTTP() {
			spec.http.StatPrefix = "upstream." + externalPortName(p.consul, address.port)
			spec.http.Routes = address.sni(p.consul)
			out.Routes = append(out.Routes, anyHost(spec.http.Routes, routes))
		}
		destination := mesh.Destination{Port: address.port, ServerName: address.host}
		if literal {
			destination = mesh.Destination{Port: address.port, Addresses: []netip.Addr{ip}}
		}
		chains = append(chains, destinationChain(spec, destination))
	}
	for _, port := range sortedKeys(hostsByPort) {
		chain, table := externalHTTPPort(p, port, hostsByPort[port])
		chains = append(chains, chain)
		out.Routes = append(out.Routes, table)
		table.Name = fmt.Sprintf("destinations:%d", port)
		reserved.aliases.addTable(table)
	}
	return chains, out
}

func destinationTaken(address externalAddress, owner string) mesh.Problem {
	return mesh.NewProblem(mesh.DestinationTaken, aboutEntry(api.ServiceDefaults, address.service.Name),
		fmt.Sprintf("%s port %d already leads to %s", address.host, address.port, owner),
		"give each service addresses of its own")
}

// externals are the addresses of some Destinations, with the mistakes in their entries.
type externals struct {
	addresses []externalAddress
	problems  mesh.Problems
}

// callableExternals returns the Destinations that a proxy may call through a gateway.
func callableExternals(c *client, wanted upstreamFilter) (found externals) {
	r := c.consul.state
	if len(terminatingEntries(r)) == 0 {
		// Most meshes have no gateway, and then need not look at every service's defaults.
		return found
	}
	for _, defaults := range entries[api.ServiceConfigEntry](r, api.ServiceDefaults) {
		service := mesh.Local(defaults.Name)
		if defaults.Destination == nil || !wanted.keeps(service) || !c.mayCall(service) {
			continue
		}
		// A link counts while its gateway is down too, so that calls then fail rather than go around it.
		if len(gatewaysLinking(r, defaults.Name))+len(gatewaysLinking(r, wildcard)) == 0 {
			found.problems.Report(mesh.DestinationNotLinked, aboutEntry(api.ServiceDefaults, defaults.Name),
				"no terminating gateway links this Destination, so it is outside the mesh",
				"add it to a terminating-gateway entry")
			continue
		}
		found.addresses = append(found.addresses, externalAddresses(c.consul, defaults, &found.problems)...)
	}
	return found
}

func addExternalCluster(clusters clusterBuilder, address externalAddress, config upstreamConfig) string {
	consul := clusters.client.consul
	cluster := clusters.newCluster(address.sni(consul), config)
	server := serverIdentity(consul, subsetID{service: address.service}, &clusters.out.Problems)
	server.SNI = cluster.Name
	cluster.Servers = []mesh.ServerIdentity{server}
	return clusters.add(cluster, clusters.assign(mesh.Target{Service: address.service.Folded(), Mesh: true}))
}

// externalPortName is Consul's for all HTTP Destinations on a port.
func externalPortName(c *consul, port uint16) string {
	return externalAddress{service: mesh.Local("~http"), host: strconv.Itoa(int(port))}.sni(c)
}

// externalHTTPPort serves the HTTP Destinations that share a port, by Host.
func externalHTTPPort(p *registered, port uint16, hosts []mesh.VirtualHost) (mesh.Chain, mesh.RouteTable) {
	if passesThrough(p.consul) {
		// Other hosts on this port pass through as they would have, with no time limit.
		others := mesh.RouteTo(passthroughCluster)
		others.Timeout = new(time.Duration(0))
		hosts = append(hosts, anyHost(passthroughCluster, []mesh.Route{others}).Hosts...)
	}
	table := mesh.RouteTable{Name: externalPortName(p.consul, port), Hosts: hosts, IgnorePort: true}
	spec := p.newChainSpec("upstream."+table.Name, mesh.HTTP)
	spec.http.Routes = table.Name
	return destinationChain(spec, mesh.Destination{Port: port}), table
}
