package resolve

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"

	"github.com/xds/xds/expose"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// escapesPrefix matches the spellings by which a path under a prefix could reach another once the app decodes it.
// \C is any byte, also one that is not UTF-8.
const escapesPrefix = `(?i)\C*(/\.\.|\\|%2e|%2f|%5c|%25)\C*`

// exposedPaths opens a plain listener for each port on which a sidecar exposes paths or checks.
func exposedPaths(p *registered, reserved *reservations) (out additions) {
	exposure := mesh.Exposure{ServicePort: p.spec.LocalServicePort, CheckPorts: p.config.checkPorts}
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
		exposure.Checks = checksToExpose(p, &out.Problems)
	}
	paths, problems := expose.Paths(exposure)
	out.Problems.Add(problems...)

	byPort := map[uint16][]mesh.ExposedPath{}
	for _, path := range paths {
		byPort[path.ListenerPort] = append(byPort[path.ListenerPort], path)
	}
	for _, port := range slices.Sorted(maps.Keys(byPort)) {
		out.add(exposedPort(p, reserved, byPort[port]))
	}
	return out
}

// checksToExpose prefers the node's agent to the catalog, which learns a check's port and path minutes later.
func checksToExpose(p *registered, problems *mesh.Problems) (checks []mesh.CheckToExpose) {
	app := p.app()
	if app == nil || len(app.Probes) == 0 {
		return nil
	}
	probes := app.Probes
	agent := p.consul.state.AgentProbes(p.Node, p.NodeAddress)
	if agent.Answered {
		probes = slices.DeleteFunc(slices.Clone(agent.Value), func(probe state.Probe) bool {
			return probe.ServiceID != app.Service.ID
		})
	}
	node := mesh.AboutNode.Named(p.Node)
	if agent.Err != "" && agent.Answered {
		problems.Report(mesh.NoAnswer, node.Worded("the agent of %s", node),
			"its exposed checks stay as it last gave them: "+agent.Err,
			"check that the agent runs")
	} else if agent.Err != "" {
		problems.Report(mesh.ChecksFromCatalog, node.Worded("Expose.Checks on %s", node),
			"its checks come from the catalog, which can lag by minutes: "+agent.Err,
			"run xds beside that agent, add the agent's address to --agent-cidr, or list the paths in Expose.Paths")
	}
	for _, probe := range probes {
		checks = append(checks, mesh.CheckToExpose{
			ID:            probe.ID,
			Name:          probe.Name,
			GRPC:          probe.GRPC,
			ExposedPort:   probe.ExposedPort,
			LastTarget:    probe.LastTarget,
			DefinedTarget: probe.DefinedTarget,
			NoOutput:      probe.NoOutput,
		})
	}
	return checks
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
	for _, path := range paths {
		if app := p.localAddress(int(path.LocalPort), &out.Problems); !app.IsZero() {
			name, protocol := exposedCluster(path)
			out.Clusters = append(out.Clusters, mesh.Cluster{
				Name:           name,
				Static:         &app,
				Protocol:       protocol,
				ConnectTimeout: cmp.Or(p.config.localConnectTimeout, defaultConnectTimeout),
			})
		}
	}
	name := fmt.Sprintf("exposed_path_%d", first.ListenerPort)
	out.Routes = []mesh.RouteTable{anyHost(name, exposedRoutes(paths))}

	match := mesh.ChainMatch{Default: true}
	if first.AgentOnly {
		match = mesh.ChainMatch{Sources: agentSources(p, address.IP.Addr())}
	}
	spec := chainSpec{
		protocol: mesh.HTTP,
		// No upgrades: one would open a tunnel past the path match.
		http: mesh.HTTPRouter{StatPrefix: name, Routes: name, AccessLog: p.accessLog},
	}
	out.Listeners = []mesh.Listener{{
		Name:      name + ":" + address.String(),
		Address:   address,
		Inbound:   true,
		Chains:    []mesh.Chain{spec.chain("", match, nil)},
		AccessLog: p.accessLog,
	}}
	return out
}

func exposedCluster(path mesh.ExposedPath) (name string, protocol mesh.Protocol) {
	name = fmt.Sprintf("exposed_cluster_%d", path.LocalPort)
	if path.Protocol.IsHTTP2() {
		return name + "_http2", mesh.HTTP2
	}
	return name, mesh.HTTP
}

// exposedRoutes lets a prefix match its own path too, but a path that was exposed by name comes first.
func exposedRoutes(paths []mesh.ExposedPath) []mesh.Route {
	var named, prefixesThemselves, belowPrefixes []mesh.Route
	for _, path := range paths {
		cluster, _ := exposedCluster(path)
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
