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
	"github.com/xds/xds/internal/state"
)

// climbing matches the spellings by which a path under a prefix could reach another once the app decodes it.
// \C is any byte, also one that is not UTF-8.
const climbing = `(?i)\C*(/\.\.|\\|%2e|%2f|%5c|%25)\C*`

func (b *builder) exposedPaths(p *registered) {
	sidecar := expose.Sidecar{ServicePort: p.spec.LocalServicePort, CheckPorts: p.config.checkPorts}
	for _, path := range p.expose.Paths {
		sidecar.Paths = append(sidecar.Paths, expose.Path{
			ListenerPort: path.ListenerPort, LocalPort: path.LocalPathPort, Path: path.Path, Protocol: path.Protocol,
			AgentOnly: path.ParsedFromCheck,
		})
	}
	sidecar.Paths = append(sidecar.Paths, p.config.exposed...)
	if p.expose.Checks {
		sidecar.Checks = b.exposedChecks(p)
	}
	paths, problems := expose.Paths(sidecar)
	b.add(problems...)
	for len(paths) > 0 {
		n := 1
		for n < len(paths) && paths[n].ListenerPort == paths[0].ListenerPort {
			n++
		}
		b.exposedListener(p, paths[:n])
		paths = paths[n:]
	}
}

// exposedChecks prefers the node's agent to the catalog, which learns a check's port and path minutes later.
func (b *builder) exposedChecks(p *registered) (checks []expose.Check) {
	app := b.r.Registration(p.Node, p.spec.DestinationServiceID)
	if app == nil || len(app.Probes) == 0 {
		return nil
	}
	probes := app.Probes
	agent := b.r.AgentProbes(p.Node, p.NodeAddress)
	if agent.Answered {
		probes = slices.DeleteFunc(slices.Clone(agent.Value), func(probe state.Probe) bool { return probe.ServiceID != app.Service.ID })
	}
	if agent.Err != "" && agent.Answered {
		b.report(mesh.LookupFailed, "the agent of "+named("node", p.Node), "its exposed checks stay as it last gave them: "+agent.Err, "check that the agent runs")
	} else if agent.Err != "" {
		b.report(mesh.ChecksDelayed, "Expose.Checks on "+named("node", p.Node),
			"its checks come from the catalog, which can lag by minutes: "+agent.Err,
			"run xds beside that agent, add the agent's address to --agent-cidr, or list the paths in Expose.Paths")
	}
	for _, probe := range probes {
		checks = append(checks, expose.Check{
			ID: probe.ID, Name: probe.Name, GRPC: probe.GRPC, ExposedPort: probe.ExposedPort, Dialled: probe.Dialled, Defined: probe.Defined,
			Mute: probe.Mute,
		})
	}
	return checks
}

func (b *builder) exposedListener(p *registered, paths []mesh.ExposedPath) {
	address := ipAddress(p.bindIP(), paths[0].ListenerPort)
	if !b.bind(named("exposed path", paths[0].Path), address) {
		return
	}
	name := fmt.Sprintf("exposed_path_%d", paths[0].ListenerPort)
	// A prefix also matches its own path, but a path that was exposed by name comes first.
	var exact, roots, below []mesh.Route
	for _, path := range paths {
		splits := []mesh.Split{{Cluster: b.exposedCluster(p, path)}}
		route := mesh.Route{Match: mesh.Match{PathExact: path.Path}, Splits: splits}
		if !path.Prefix {
			exact = append(exact, route)
			continue
		}
		roots = append(roots, route)
		below = append(below, mesh.Route{Match: mesh.Match{PathPrefix: strings.TrimSuffix(path.Path, "/") + "/"}, Splits: splits})
	}
	if len(below) > 0 {
		roots = append(roots, mesh.Route{Match: mesh.Match{PathRegex: climbing}, Status: http.StatusNotFound})
	}
	b.proxy.Routes = append(b.proxy.Routes, anyHost(name, slices.Concat(exact, roots, below)))
	listener := mesh.Listener{
		Name: name + ":" + address.String(), Address: address, Inbound: true,
		// No upgrades: one would open a tunnel past the path match.
		Handler: mesh.Handler{StatPrefix: name, Protocol: mesh.HTTP, Routes: name, AccessLog: p.accessLog},
	}
	if paths[0].AgentOnly {
		listener.Sources = agentSources(p, address.IP.Addr())
	}
	b.proxy.Listeners = append(b.proxy.Listeners, listener)
}

// agentSources names only the listener's own family, since an IPv6 literal breaks Envoy on a host without IPv6.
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

func (b *builder) exposedCluster(p *registered, path mesh.ExposedPath) string {
	name, protocol := fmt.Sprintf("exposed_cluster_%d", path.LocalPort), mesh.HTTP
	if path.Protocol.IsHTTP2() {
		name, protocol = name+"_http2", mesh.HTTP2
	}
	app := b.localAddress(p, int(path.LocalPort))
	if app != nil && !slices.ContainsFunc(b.proxy.Clusters, func(c mesh.Cluster) bool { return c.Name == name }) {
		b.proxy.Clusters = append(b.proxy.Clusters, mesh.Cluster{
			Name: name, Static: app, Protocol: protocol, ConnectTimeout: cmp.Or(p.config.localConnectTimeout, defaultConnectTimeout),
		})
	}
	return name
}
