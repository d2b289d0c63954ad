package resolve

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// addExplicitUpstreams opens a listener for each upstream in a sidecar's registration.
func addExplicitUpstreams(p *registered, reserved *reservations, out *additions) {
	// These lists have large items, and copying them would be much of a build's cost.
	count := len(p.spec.Upstreams)
	out.Listeners = slices.Grow(out.Listeners, count)
	out.Clusters = slices.Grow(out.Clusters, count)
	out.Assignments = slices.Grow(out.Assignments, count)
	out.Upstreams = slices.Grow(out.Upstreams, count)
	reserved.addresses = slices.Grow(reserved.addresses, count)
	for _, u := range p.spec.Upstreams {
		subject := aboutDeclared(u)
		switch {
		case u.CentrallyConfigured && !hasBind(u):
			// The agent adds these for UpstreamConfig, which is read from the entry itself.
		case isForeign(u):
			out.Problems.Add(unsupported(subject, "upstreams in namespaces and partitions, or with named ports"))
		case hasBind(u):
			address, err := upstreamAddress(u, p.loopback.String())
			if err != nil {
				out.Problems.Report(mesh.InvalidBindAddress, subject,
					err.Error(),
					"correct the upstream's local bind settings")
			} else if reserved.bind(address, subject, &out.Problems) {
				addUpstreamListener(p, reserved, u, address, out)
			}
		case mayBeImplicit(p.consul, u) && p.hasImplicitUpstreams():
			// With no address, an upstream only configures an implicit one.
		default:
			out.Problems.Report(mesh.NoBindAddress, subject,
				"it has no local address",
				"set local_bind_port or local_bind_socket_path")
		}
	}
}

// upstreamService returns what an upstream calls. For a prepared query, the name is the query's.
func upstreamService(c *consul, u api.Upstream) mesh.ServiceID {
	name := strings.TrimSpace(u.DestinationName)
	if u.DestinationPeer != "" && !isQuery(u) {
		return serviceOfPeer(u.DestinationPeer, name)
	}
	return c.serviceIn(u.Datacenter, name)
}

func isForeign(u api.Upstream) bool {
	return u.DestinationPort != "" || !isDefault(u.DestinationNamespace, u.DestinationPartition)
}

func isQuery(u api.Upstream) bool { return u.DestinationType == api.UpstreamDestTypePreparedQuery }

// mayBeImplicit reports whether an upstream names what can also be called without a port of its own.
func mayBeImplicit(c *consul, u api.Upstream) bool {
	return !isForeign(u) && !isQuery(u) && upstreamService(c, u).Datacenter == ""
}

// upstreamTo returns an upstream that says nothing but which local or imported service it calls.
func upstreamTo(service mesh.ServiceID) api.Upstream {
	return api.Upstream{DestinationName: service.Name, DestinationPeer: service.Peer}
}

func hasBind(u api.Upstream) bool { return u.LocalBindPort != 0 || u.LocalBindSocketPath != "" }

func upstreamAddress(u api.Upstream, defaultIP string) (mesh.Address, error) {
	if u.LocalBindPort != 0 {
		ip, ok := parseIP(cmp.Or(u.LocalBindAddress, defaultIP))
		if !ok || !mesh.IsPort(u.LocalBindPort) {
			err := fmt.Errorf("%q and %d are not an IP address and a port", u.LocalBindAddress, u.LocalBindPort)
			return mesh.Address{}, err
		}
		return ipAddress(ip, uint16(u.LocalBindPort)), nil
	}
	address, err := socketAddress(u.LocalBindSocketPath)
	modeText := strings.TrimSpace(u.LocalBindSocketMode)
	if err != nil || modeText == "" {
		return address, err
	}
	const permissionBits = 9
	mode, err := strconv.ParseUint(strings.TrimPrefix(modeText, "0o"), 8, permissionBits)
	if err != nil {
		// No socket opens then: the default mode might admit more users than was meant.
		return address, fmt.Errorf("its socket mode %q is not an octal mode such as 0660", modeText)
	}
	address.Mode = uint32(mode)
	return address, nil
}

// addUpstreamListener serves one upstream on an address that has been reserved for it.
func addUpstreamListener(p *registered, reserved *reservations, u api.Upstream, address mesh.Address, out *additions) {
	service := upstreamService(p.consul, u)
	clusters := newClusterBuilder(p.client, reserved, out)
	config := readUpstreamConfig(p, u, &out.Problems)
	var routes []mesh.Route
	if isQuery(u) {
		config.protocol = cmp.Or(config.protocol, mesh.TCP)
		routes = []mesh.Route{mesh.RouteTo(addQueryCluster(clusters, service, config))}
	} else {
		config = config.forService(p.consul, service, &out.Problems)
		routes = clusters.routesTo(service, config)
	}

	dial := address.String()
	name := listenerName(upstreamID(u), address)
	statPrefix := upstreamStatPrefix(p.consul, service)
	if isQuery(u) {
		statPrefix = queryStatPrefix(u)
	}
	spec := upstreamChainSpec(p, statPrefix, config)
	if config.protocol.IsHTTP() {
		table := reserved.nameTable(upstreamTable(p.consul, u, routes))
		spec.http.Routes = table.Name
		out.Routes = append(out.Routes, table)
		reserved.aliases.addTable(anyHost(service.Name+":"+dial, routes))
	} else {
		spec.tcp.Cluster = onlyCluster(routes)
	}
	out.Listeners = append(out.Listeners, mesh.Listener{
		Name:         name,
		Address:      address,
		Chains:       spec.onlyChain(),
		ExactBalance: config.exactBalance,
		AccessLog:    p.accessLog,
		Override:     config.listenerOverride,
	})
	out.Upstreams = append(out.Upstreams, mesh.Upstream{
		Service:  service,
		Listener: name,
		Dial:     dial,
		Protocol: config.protocol,
		Routes:   routes,
	})
}

func upstreamChainSpec(p *registered, statPrefix string, config upstreamConfig) chainSpec {
	spec := p.newChainSpec(statPrefix, config.protocol)
	spec.tcp.IdleTimeout = config.idleTimeout
	return spec
}

// upstreamTable returns the route table of an HTTP upstream.
func upstreamTable(c *consul, u api.Upstream, routes []mesh.Route) mesh.RouteTable {
	table := anyHost(upstreamID(u), routes)
	if service := upstreamService(c, u); !isQuery(u) && c.hasDefaultChain(service) {
		table.Hosts[0].Name = chainName(c, service)
	}
	return table
}

// onlyCluster returns where the routes of a TCP service lead.
func onlyCluster(routes []mesh.Route) string { return routes[0].Splits[0].Cluster }

// addQueryCluster adds the cluster of a prepared query. Who must answer depends on what the query last returned.
func addQueryCluster(clusters clusterBuilder, query mesh.ServiceID, config upstreamConfig) string {
	c, problems := clusters.client.consul, &clusters.out.Problems
	lookup := c.state.QueryTarget(query.Datacenter, query.Name)
	if lookup.Err != "" {
		problems.Report(mesh.NoAnswer, mesh.AboutQuery.Named(query.Name),
			lookup.Err,
			"create the query, or correct the upstream's name")
	}
	service := mesh.ServiceID{Datacenter: lookup.Value.Datacenter, Name: cmp.Or(lookup.Value.Service, query.Name)}
	name := fmt.Sprintf("%s.default.%s.query.%s", query.Name, c.datacenterOf(query), c.roots.TrustDomain)
	cluster := clusters.newCluster(name, config)
	cluster.Servers = []mesh.ServerIdentity{serverIdentity(c, subsetID{service: service}, problems)}

	var target mesh.Target
	// As in Consul, a prepared query never uses a mesh gateway.
	if lookup.Answered {
		target = mesh.Target{
			Service:         service.Folded(),
			Mesh:            true,
			Tag:             strings.ToLower(config.tag),
			Query:           query.Name,
			QueryDatacenter: query.Datacenter,
		}
	}
	assignment := clusters.assign(target)
	assignment.Undecided = assignment.Undecided || !lookup.Answered
	clusters.reserved.aliases.addCluster(cluster, &assignment)
	return clusters.add(cluster, assignment)
}
