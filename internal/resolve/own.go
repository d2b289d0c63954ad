package resolve

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// Own resolves a user-run Envoy. Asked holds the clusters, endpoints and secrets that it has asked for by name.
func Own(r *state.Reader, own OwnEnvoy, asked []string, scope string, profile mesh.Profile) mesh.Proxy {
	c, out := newClient(r, own.Identity, scope, profile)
	reserved := newReservations()
	out.Problems.Add(own.Problems...)
	out.add(selectedClusters(c, reserved, own))
	for _, name := range asked {
		out.add(askedCluster(c, reserved, name))
	}
	return out.proxyOf(c)
}

// selectedClusters serves what the Envoy's metadata selects. The ready route table has hosts only for an explicit list,
// so that nothing is published by accident.
func selectedClusters(c *client, reserved *reservations, own OwnEnvoy) (out additions) {
	clusters := newClusterBuilder(c, reserved, &out)
	patterns := readPatterns(c, own, &out.Problems)
	out.Implicit = slices.ContainsFunc(patterns, func(pattern clusterName) bool {
		return pattern.glob && pattern.virtual
	})
	table := mesh.RouteTable{Name: mesh.OwnRoutes, IgnorePort: true}
	hasShortHost := map[string]bool{}
	for _, n := range derive(c, patterns, expandPatterns) {
		upstream := ownUpstream(c.consul, n, addOwnCluster(clusters, n.String(), n, false))
		if own.Explicit {
			host := ownHost(clusters, n)
			if !hasShortHost[n.service] && mayHaveShortHost(c.consul, n, own.Services) {
				host.Domains = append(host.Domains, escapeLabel(n.service))
				hasShortHost[n.service] = true
			}
			table.Hosts = append(table.Hosts, host)
			upstream.Host = host.Name
			upstream.Routes = host.Routes
		}
		out.Upstreams = append(out.Upstreams, upstream)
	}
	out.Routes = []mesh.RouteTable{table}
	return out
}

func readPatterns(c *client, own OwnEnvoy, problems *mesh.Problems) (patterns []clusterName) {
	for _, text := range own.patterns() {
		subject := mesh.AboutCluster.Named(text).Worded("%q in node.metadata.xds.services", text)
		pattern, ok := readClusterName(text, c.identity, subject, problems)
		if !ok {
			continue
		}
		if pattern.glob && pattern.serviceID(c.consul).Datacenter != "" {
			problems.Report(mesh.RemotePattern, subject,
				"a pattern cannot list another datacenter",
				"name each service of that datacenter")
			continue
		}
		if peer := pattern.serviceID(c.consul).Peer; pattern.glob && peer != "" {
			problems.Add(c.consul.peer(peer).problems()...)
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

// serviceID returns the service in lower case, as the name has it.
func (n clusterName) serviceID(c *consul) mesh.ServiceID {
	if n.siteKind == "peer" || n.siteKind == "" && n.virtual && isOnlyAPeer(c, n.site) {
		return serviceOfPeer(n.site, n.service)
	}
	return c.serviceIn(n.site, n.service)
}

// isOnlyAPeer is false for a name that a datacenter has too, since such a cluster has always meant the datacenter.
func isOnlyAPeer(c *consul, site string) bool {
	if site == "" || site == c.cluster.Datacenter {
		return false
	}
	return slices.ContainsFunc(c.state.Peerings().List, func(p state.Peering) bool { return p.Name == site }) &&
		!slices.Contains(c.state.Datacenters().Value, site)
}

// spelledServiceID returns the service as its certificates spell it: DNS names have no letter case.
func (n clusterName) spelledServiceID(c *consul) mesh.ServiceID {
	service := n.serviceID(c)
	if service.Peer == "" {
		service.Name = c.state.Service(n.service).Name
	}
	return service
}

// expandPatterns returns the names in order. One that is written out is served even when no such service exists.
func expandPatterns(c *client, patterns []clusterName) (names []clusterName) {
	for _, pattern := range patterns {
		switch {
		case !pattern.glob:
			names = append(names, pattern)
		case pattern.serviceID(c.consul).Peer != "":
			for _, id := range importedServices(c.consul) {
				wanted := id.Peer == pattern.site && MatchGlob(pattern.service, id.Name) && c.token.seesImports()
				if wanted && (!pattern.virtual || importOf(c.consul, id).exists) {
					names = append(names, pattern.with(id.Name))
				}
			}
		case pattern.virtual:
			for _, service := range meshServices(c.consul).sorted() {
				id := mesh.Local(service.Name)
				if MatchGlob(pattern.service, id.Folded().Name) && c.mayCall(id) && c.token.seesInMesh(id) {
					names = append(names, pattern.with(service.Name))
				}
			}
		default:
			for _, service := range c.consul.state.Services() {
				id := mesh.Local(service.Name)
				tagged := pattern.tag == "" || slices.Contains(service.Tags, pattern.tag)
				if service.Plain && tagged && MatchGlob(pattern.service, id.Folded().Name) && c.token.seesPlain(id) {
					names = append(names, pattern.with(service.Name))
				}
			}
		}
	}
	slices.SortFunc(names, func(a, b clusterName) int { return strings.Compare(a.String(), b.String()) })
	return slices.CompactFunc(names, func(a, b clusterName) bool { return a.String() == b.String() })
}

// askedCluster serves a name as it was spelled, since that is how Envoy will look for it. A mesh cluster also gets a
// validation context of that name, for a user who writes the cluster by hand.
func askedCluster(c *client, reserved *reservations, text string) (out additions) {
	roots := c.consul.roots
	// The clusters behind a router or splitter are asked for under Consul's names, also just after they are gone.
	isConsulName := roots.TrustDomain != "" && strings.HasSuffix(text, roots.TrustDomain)
	isSecret := text == mesh.LeafSecret || text == mesh.RootsSecret || strings.HasPrefix(text, mesh.PeerRootsPrefix)
	if isConsulName || importedClusterName.MatchString(text) || isSecret {
		return out
	}
	subject := mesh.AboutCluster.Named(text).Worded("the requested name %q", text)
	n, ok := readClusterName(text, c.identity, subject, &out.Problems)
	if !ok {
		return out
	}
	if reserved.clusterNamed(text) == nil {
		addOwnCluster(newClusterBuilder(c, reserved, &out), text, n, true)
		out.Upstreams = []mesh.Upstream{ownUpstream(c.consul, n, text)}
	}
	if n.virtual && roots.PEM != "" {
		context := handWrittenContext(c.consul, reserved.clusterNamed(text).Servers)
		context.Name = text
		out.ValidationContexts = append(out.ValidationContexts, context)
	}
	return out
}

// importedClusterName matches Consul's name for the cluster of a peer's service.
var importedClusterName = regexp.MustCompile(`\.default\.[^.]+\.external\.([0-9a-f-]{36}|unknown)\.consul$`)

// handWrittenContext accepts those of a cluster's servers that have the roots of the first.
func handWrittenContext(c *consul, servers []mesh.ServerIdentity) mesh.ValidationContext {
	context := mesh.ValidationContext{RootPEM: c.roots.PEM}
	if peer, ok := strings.CutPrefix(servers[0].Roots, mesh.PeerRootsPrefix); ok {
		context = c.peer(peer).rootsSecret()
	}
	for _, server := range servers {
		if server.Roots == servers[0].Roots {
			context.SPIFFEIDs = append(context.SPIFFEIDs, server.SPIFFEIDs...)
		}
	}
	return context
}

// ownUpstreamConfig takes the mesh gateway mode from central configuration, as for a sidecar of the Envoy's identity.
func ownUpstreamConfig(c *client, n clusterName) upstreamConfig {
	service := n.serviceID(c.consul)
	config := upstreamConfig{protocol: c.consul.protocolOf(service), forOwnEnvoy: true}
	if n.virtual {
		overridden, byDefault := centralGatewayModes(c.consul.serviceDefaults(c.identity), service)
		config.gatewayMode = cmp.Or(overridden, byDefault, c.consul.gatewayModeOf(c.identity))
	}
	return config
}

// addOwnCluster adds the cluster that a name stands for, and returns the name that it got.
func addOwnCluster(clusters clusterBuilder, name string, n clusterName, lazy bool) string {
	c := clusters.client
	config := ownUpstreamConfig(c, n)
	config.lazy = lazy
	if !n.virtual {
		assignment := clusters.assign(mesh.Target{Service: n.serviceID(c.consul), Tag: n.tag})
		assignment.ForOwnEnvoy = true
		return clusters.add(clusters.newCluster(name, config), assignment)
	}
	if isOnlyPlain(c, n.serviceID(c.consul)) {
		clusters.out.Problems.Report(mesh.NotInMesh, mesh.AboutCluster.Named(name),
			"the service has no sidecar, native instance or terminating gateway, so calls to it fail",
			"register it with a sidecar, or use "+escapeLabel(n.service)+serviceSuffix)
	}
	to := clusters.discoveryChain().destination(subsetID{service: n.spelledServiceID(c.consul)})
	return clusters.add(clusters.meshCluster(name, to, config))
}

// isOnlyPlain reports a local service that the client can see, but not call through the mesh.
func isOnlyPlain(c *client, id mesh.ServiceID) bool {
	service := c.consul.state.Service(id.Name)
	return id.IsLocal() && service.Plain && !c.consul.inMesh(service) && !c.consul.hasChain(id) && c.token.seesPlain(id)
}

func ownUpstream(c *consul, n clusterName, cluster string) mesh.Upstream {
	service := n.spelledServiceID(c)
	return mesh.Upstream{
		Service:  service,
		Dial:     cluster,
		Protocol: c.protocolOf(service),
		Routes:   []mesh.Route{mesh.RouteTo(cluster)},
	}
}

// ownHost is a cluster's host in the ready route table. A call through the mesh follows routers and splitters.
func ownHost(clusters clusterBuilder, n clusterName) mesh.VirtualHost {
	name := n.String()
	host := mesh.VirtualHost{Name: name, Domains: []string{name, name + "."}, Routes: []mesh.Route{mesh.RouteTo(name)}}
	if !n.virtual {
		return host
	}
	consul := clusters.client.consul
	service := n.spelledServiceID(consul)
	whole := clusters.discoveryChain().destination(subsetID{service: service}).subsetID
	config := ownUpstreamConfig(clusters.client, n)
	host.Routes = routesOver(clusters.compile(service, config), func(to destination) string {
		if to.subsetID == whole {
			return clusters.add(clusters.meshCluster(name, to, config))
		}
		return clusters.add(clusters.meshCluster(consul.sni(to.subsetID), to, config))
	})
	return host
}

// mayHaveShortHost reports whether a cluster may answer to its service's bare name.
func mayHaveShortHost(c *consul, n clusterName, patterns []string) bool {
	service := n.serviceID(c)
	return n.before == "" && service.IsLocal() && (n.virtual || !meansMesh(c, service, patterns))
}

// meansMesh reports whether a service's bare name belongs to its mesh cluster. That must not depend on the cluster
// being served just now, or a denial or the loss of the last sidecar would send calls around the mesh.
func meansMesh(c *consul, service mesh.ServiceID, patterns []string) bool {
	return slices.ContainsFunc(patterns, func(text string) bool {
		// A pattern counts as written, even if a missing identity keeps it from being served.
		pattern, _ := parseClusterName(text)
		if pattern.glob {
			return pattern.virtual && MatchGlob(pattern.service, service.Name) && wasEverInMesh(c, service)
		}
		return pattern.virtual && pattern.service == service.Name
	})
}

func wasEverInMesh(c *consul, service mesh.ServiceID) bool {
	summary := c.state.Service(service.Name)
	return c.inMesh(summary) ||
		summary.VirtualIP.IsValid() ||
		c.hasChain(service) ||
		c.state.Entry(api.ServiceIntentions, service.Name) != nil
}
