package resolve

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/xds/xds/expose"
	"github.com/xds/xds/internal/mesh"
)

// escapesPrefix matches the spellings by which a path under a prefix could reach another once the app decodes it.
// \C is any byte, also one that is not UTF-8.
const escapesPrefix = `(?i)\C*(/\.\.|\\|%2e|%2f|%5c|%25)\C*`

// exposedPaths opens a plain listener for each port on which a sidecar exposes paths or checks.
func exposedPaths(p *registered, reserved *reservations) (out additions) {
	exposure := mesh.Exposure{
		ServicePort: p.spec.LocalServicePort,
		OnSocket:    p.spec.LocalServiceSocketPath != "",
		CheckPorts:  p.config.checkPorts,
		AgentPaths:  p.agentPaths,
	}
	for _, path := range p.expose.Paths {
		exposure.Paths = append(exposure.Paths, mesh.PathToExpose{
			ListenerPort: path.ListenerPort,
			LocalPort:    path.LocalPathPort,
			Path:         path.Path,
			Protocol:     path.Protocol,
			AgentOnly:    path.ParsedFromCheck,
		})
	}
	exposure.Paths = append(exposure.Paths, p.config.exposed...)
	if p.expose.Checks {
		exposure.Checks, out.AgentXDS = checksToExpose(p, &out.Problems)
	}
	paths, problems := expose.Paths(exposure)
	out.Problems.Add(problems...)

	byPort := map[uint16][]mesh.ExposedPath{}
	for _, path := range paths {
		byPort[path.ListenerPort] = append(byPort[path.ListenerPort], path)
	}
	for _, port := range sortedKeys(byPort) {
		out.add(exposedPort(p, reserved, byPort[port]))
	}
	return out
}

// exposedPort serves the paths that share one listener.
func exposedPort(p *registered, reserved *reservations, paths []mesh.ExposedPath) (out additions) {
	first := paths[0]
	if p.config.bindAddressUnusable {
		out.Problems.Report(mesh.InvalidBindAddress, mesh.AboutExposedPath.Named(first.Path),
			"bind_address cannot be read, and a path without mTLS must not open on more addresses than was meant",
			"correct bind_address")
		return out
	}
	address := ipAddress(p.bindIP(), first.ListenerPort)
	if !reserved.bind(address, mesh.AboutExposedPath.Named(first.Path), &out.Problems) {
		return out
	}
	routes := exposedRoutes(paths, func(path mesh.ExposedPath) string {
		return addExposedCluster(p, reserved, path, &out)
	})
	// These paths lead to the app too, which trusts such a header.
	providers, _ := providersOf(p, p.identity)
	for i := range routes {
		routes[i].Headers.Request.Remove = payloadHeaders(providers)
	}
	label := pathLabel(first.Path)
	table := reserved.nameTable(anyHost(fmt.Sprintf("exposed_path_filter_%s_%d", label, first.ListenerPort), routes))
	out.Routes = []mesh.RouteTable{table}
	reserved.aliases.addTable(anyHost(fmt.Sprintf("exposed_path_%d", first.ListenerPort), routes))

	match := mesh.ChainMatch{Default: true}
	if first.AgentOnly {
		match = mesh.ChainMatch{Sources: agentSources(p, address.IP.Addr())}
	}
	spec := chainSpec{
		protocol: mesh.HTTP,
		// No upgrades: one would open a tunnel past the path match.
		http: mesh.HTTPRouter{StatPrefix: table.Name, Routes: table.Name, AccessLog: p.accessLog},
	}
	out.Listeners = []mesh.Listener{{
		Name:      listenerName("exposed_path_"+label, address),
		Address:   address,
		Inbound:   true,
		Chains:    []mesh.Chain{spec.chain("", match, nil)},
		AccessLog: p.accessLog,
	}}
	return out
}

// addExposedCluster returns the cluster for a path. On the app's own port that is the one of the mesh's calls, with its
// socket, protocol and override.
func addExposedCluster(p *registered, reserved *reservations, path mesh.ExposedPath, out *additions) string {
	cluster := mesh.Cluster{
		Name:           fmt.Sprintf("exposed_cluster_%d", path.LocalPort),
		Protocol:       mesh.HTTP,
		ConnectTimeout: cmp.Or(p.config.localConnectTimeout, defaultConnectTimeout),
		Limits:         mesh.Limits{Connections: p.config.maxInboundConnections},
	}
	released := cluster.Name
	if path.Protocol.IsHTTP2() {
		cluster.Protocol = mesh.HTTP2
		released += "_http2"
	}
	isApp := int(path.LocalPort) == p.spec.LocalServicePort
	app := appAddress(p, &out.Problems)
	if !isApp {
		app = p.localAddress(int(path.LocalPort), &out.Problems)
	}
	cluster.Static = &app
	if !app.IsZero() {
		alias := cluster
		alias.Name = released
		reserved.aliases.addCluster(alias, nil)
	}
	if isApp && !needsOwnHTTP2(p, path) {
		return mesh.AppCluster
	}
	// It stays out of the proxy while the address is unusable or not yet known.
	if !app.IsZero() {
		cluster.Name = reserved.nameCluster(cluster, mesh.Assignment{})
		out.Clusters = append(out.Clusters, cluster)
	}
	return cluster.Name
}

// needsOwnHTTP2 reports a path that must stay HTTP/2, while the app's cluster would speak HTTP/1.1. That is a gRPC
// check, or an HTTP/2 path of a service whose other calls pass as bytes.
func needsOwnHTTP2(p *registered, path mesh.ExposedPath) bool {
	service := p.config.protocol
	return path.Protocol.IsHTTP2() &&
		!service.IsHTTP2() &&
		p.config.localClusterOverride.IsZero() &&
		(path.AgentOnly || !service.IsHTTP())
}

// exposedRoutes lets a prefix match its own path too, but a path that was exposed by name comes first.
func exposedRoutes(paths []mesh.ExposedPath, clusterOf func(mesh.ExposedPath) string) []mesh.Route {
	var named, prefixesThemselves, belowPrefixes []mesh.Route
	for _, path := range paths {
		cluster := clusterOf(path)
		exact := mesh.RouteTo(cluster)
		exact.Match.PathExact = path.Path
		if !path.Prefix {
			named = append(named, exact)
			continue
		}
		below := mesh.RouteTo(cluster)
		below.Match.PathPrefix = strings.TrimSuffix(path.Path, "/") + "/"
		prefixesThemselves = append(prefixesThemselves, exact)
		belowPrefixes = append(belowPrefixes, below)
	}
	if len(belowPrefixes) == 0 {
		return named
	}
	refuseEscapes := mesh.Route{Match: mesh.Match{PathRegex: escapesPrefix}, Status: http.StatusNotFound}
	return slices.Concat(named, prefixesThemselves, []mesh.Route{refuseEscapes}, belowPrefixes)
}

// agentSources returns the addresses from which the node's agent may call. It names only the listener's own family,
// since an IPv6 literal breaks Envoy on a host without IPv6.
func agentSources(p *registered, listener netip.Addr) []netip.Prefix {
	sources := []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}
	if listener.Is6() {
		sources[0] = netip.MustParsePrefix("::1/128")
	}
	if agent, ok := parseIP(p.NodeAddress); ok && agent.Is6() == listener.Is6() && !agent.IsLoopback() {
		sources = append(sources, netip.PrefixFrom(agent, agent.BitLen()))
	}
	return sources
}
