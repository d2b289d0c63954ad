package resolve

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strconv"

	"github.com/hashicorp/consul/api"
	"golang.org/x/net/http/httpguts"

	"github.com/xds/xds/internal/mesh"
)

// apiGateway opens the listeners of the gateway's api-gateway entry, with the routes that are bound to each.
func apiGateway(p *registered, reserved *reservations) (out additions) {
	subject := aboutGateway(p, "API")
	out.Problems = p.leftToConsul(subject, "API gateways")
	if len(out.Problems) > 0 {
		return out
	}
	gateway := entryOrEmpty[api.APIGatewayConfigEntry](p.consul.state, api.APIGateway, p.Service.Service)
	if len(gateway.Listeners) == 0 {
		out.Problems.Report(mesh.NoGatewayEntry, subject,
			"no api-gateway config entry gives it a listener",
			"write an entry with that name and at least one listener")
		return out
	}
	if accepted := conditionOf(gateway.Status, string(api.GatewayConditionAccepted)); isFalse(accepted) {
		out.Problems.Report(mesh.GatewayNotAccepted, subject,
			"Consul has not accepted its entry, so it has no listener: "+describeCondition(accepted),
			"correct what Consul names")
		return out
	}
	listeners := apiListeners(p.consul, gateway, &out.Problems)
	bindRoutes(p.consul, gateway.Name, listeners, &out.Problems)
	ips := gatewayIPs(p, &out.Problems)
	backends := newBackends(p, gateway, listeners, newClusterBuilder(p.client, reserved, &out))
	for _, l := range listeners {
		tls, usable := l.serverTLS(p, &out)
		switch {
		case !usable:
		case l.protocol.IsHTTP():
			out.add(l.openHTTP(p, backends, ips, tls))
		default:
			out.add(l.openTCP(p, backends, ips, tls))
		}
	}
	return out
}

// apiListener is one listener of an api-gateway entry.
type apiListener struct {
	entrance
	gateway *api.APIGatewayConfigEntry
	config  api.APIGatewayListener
	// hostname is a name, a pattern such as *.example.com, or *.
	hostname string
	// lacking is as from lacksForListener.
	lacking string
	// The routes are in the order of their names.
	httpRoutes []*api.HTTPRouteConfigEntry
	tcpRoutes  []*api.TCPRouteConfigEntry
}

func apiListeners(c *consul, gateway *api.APIGatewayConfigEntry, problems *mesh.Problems) (listeners []*apiListener) {
	for i, config := range gateway.Listeners {
		subject := mesh.AboutIngressListener.Named(config.Name)
		subject = subject.Worded("%s of %s", subject, aboutEntry(api.APIGateway, gateway.Name))
		protocol, known := mesh.ParseProtocol(cmp.Or(config.Protocol, "tcp"))
		hostname := cmp.Or(CleanName(config.Hostname), wildcard)
		if !known || !mesh.IsPort(config.Port) || !isHostPattern(hostname) {
			problems.Report(mesh.InvalidListener, subject,
				"it lacks a valid port or a known protocol, or its Hostname is not a host name",
				"correct the listener")
			continue
		}
		// The first keeps its port also while it cannot open, or the port could lose its TLS.
		hasPort := func(earlier api.APIGatewayListener) bool { return earlier.Port == config.Port }
		if first := slices.IndexFunc(gateway.Listeners, hasPort); first < i {
			problems.Report(mesh.AddressInUse, subject,
				fmt.Sprintf("the listener %q has the port %d already", gateway.Listeners[first].Name, config.Port),
				"give one of them another port")
			continue
		}
		listeners = append(listeners, &apiListener{
			entrance: entrance{subject: subject, port: uint16(config.Port), protocol: protocol},
			gateway:  gateway,
			config:   config,
			hostname: hostname,
			lacking:  lacksForListener(c, gateway, i),
		})
	}
	return listeners
}

// newSpec has the stat prefix of an ingress gateway's listener, which no route changes.
func (l *apiListener) newSpec(p *registered, problems *mesh.Problems) chainSpec {
	spec := p.newChainSpec(fmt.Sprintf("ingress_upstream_%d", l.port), l.protocol)
	spec.rateLimit = p.rateLimit(l.protocol, problems)
	return spec
}

func (l *apiListener) listenerOf(spec chainSpec, tls *mesh.ServerTLS) mesh.Listener {
	listener := mesh.Listener{Name: string(l.protocol), Chains: spec.onlyChain()}
	listener.Chains[0].TLS = tls
	return listener
}

// openHTTP opens the listener also while it has no route. It then answers 404.
func (l *apiListener) openHTTP(p *registered, to backends, ips []netip.Addr, tls *mesh.ServerTLS) (out additions) {
	const changesForwardedFor = false // if that followed the routes, an edit of theirs could drain the listener
	front, completeHeaders := ingressFront(p.config.gateway, changesForwardedFor)
	front.HidesServer = p.config.gateway.hidesServer
	if name := p.config.gateway.serverName; httpguts.ValidHeaderFieldValue(name) {
		front.ServerName = name
	} else {
		out.Problems.Report(mesh.InvalidHeader, mesh.AboutKey.Named("envoy_server_header_name"),
			"it is not a header's value, so it is ignored",
			"write it on one line")
	}
	table := mesh.RouteTable{Name: strconv.Itoa(int(l.port)), IgnorePort: true, Hosts: l.virtualHosts(to)}
	var upstreams []mesh.Upstream
	for i, host := range table.Hosts {
		for j := range host.Routes {
			host.Routes[j].Headers = completeHeaders(host.Routes[j].Headers)
		}
		if front.HidesServer {
			table.Hosts[i].Headers.Response.Remove = []string{"server"}
		}
		upstreams = append(upstreams, upstreamsOf(table.Hosts[i])...)
	}
	table = to.clusters.reserved.nameTable(table)
	out.Routes = []mesh.RouteTable{table}

	spec := l.newSpec(p, &out.Problems)
	spec.http.Routes = table.Name
	spec.http.Front = front
	spec.http.Normalization = normalization(p.consul.meshEntry, p.consul.cluster.GatewaysNormalize, &out.Problems)
	spec.http.MaxHeadersKB = cmp.Or(min(orZero(l.config.MaxRequestHeadersKB), envoyMaxHeadersKB), spec.http.MaxHeadersKB)
	out.add(l.openOn(p, to.clusters.reserved, ips, l.listenerOf(spec, tls), upstreams))
	return out
}

// upstreamsOf returns one for each service that the rules of a host name.
func upstreamsOf(host mesh.VirtualHost) (upstreams []mesh.Upstream) {
	seen := map[mesh.ServiceID]bool{}
	for _, route := range host.Routes {
		for _, split := range route.Splits {
			if !seen[split.Service] {
				seen[split.Service] = true
				upstream := mesh.Upstream{Service: split.Service, Host: host.Domains[0], Routes: host.Routes, Shared: true}
				upstreams = append(upstreams, upstream)
			}
		}
	}
	return upstreams
}

// openTCP leads to the service by way of a cluster of the listener's own. So the chain stays the same when the route
// gets another service, and with it the open connections.
func (l *apiListener) openTCP(p *registered, to backends, ips []netip.Addr, tls *mesh.ServerTLS) (out additions) {
	service, found := l.tcpService(&out.Problems)
	if !found {
		return out
	}
	routes := to.clusters.routesTo(service, to.configFor(service, l, aboutRoute(api.TCPRoute, l.tcpRoutes[0].Name)))
	target := to.clusters.reserved.clusterNamed(onlyCluster(routes))
	own := mesh.Cluster{
		Name:           fmt.Sprintf("api_gateway_%d", l.port),
		Members:        target.Members,
		ConnectTimeout: target.ConnectTimeout,
	}
	if len(own.Members) == 0 {
		own.Members = []string{target.Name}
	}
	out.Clusters = []mesh.Cluster{own}
	spec := l.newSpec(p, &out.Problems)
	spec.tcp.Cluster = own.Name
	routes[0].Origin = aboutRoute(api.TCPRoute, l.tcpRoutes[0].Name)
	upstreams := []mesh.Upstream{{Service: service, Routes: routes}}
	out.add(l.openOn(p, to.clusters.reserved, ips, l.listenerOf(spec, tls), upstreams))
	return out
}

// tcpService returns the one service of the listener's one route. A connection shows nothing to choose by.
func (l *apiListener) tcpService(problems *mesh.Problems) (_ mesh.ServiceID, found bool) {
	if len(l.tcpRoutes) == 0 {
		return mesh.ServiceID{}, false
	}
	route := l.tcpRoutes[0]
	for _, other := range l.tcpRoutes[1:] {
		problems.Report(mesh.ListenerTaken, aboutRoute(api.TCPRoute, other.Name),
			fmt.Sprintf("%s has the route %q already, so this one is not served there", l.subject, route.Name),
			"give each tcp-route a listener of its own")
	}
	subject := aboutRoute(api.TCPRoute, route.Name)
	if len(route.Services) != 1 {
		problems.Report(mesh.RouteNotBound, subject,
			"it does not have exactly one service, so it is not served",
			"give it one service")
		return mesh.ServiceID{}, false
	}
	service := route.Services[0]
	lacking := cmp.Or(l.lacking, lacksForService(service.Namespace, service.Partition, service.TLS))
	if lacking != "" {
		problems.Add(guardedRoute(subject, lacking))
	}
	return mesh.Local(service.Name), lacking == ""
}
