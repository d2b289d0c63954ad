package resolve

import (
	"fmt"
	"net/netip"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// serverRoutes names the Inbound of a gRPC server, and the route table that holds its intentions.
const serverRoutes = "xds:server"

// grpcServer serves the listener that a Connect-native gRPC server asks for. Without one it takes no call.
func grpcServer(c *client, name string, isGo bool) (out additions) {
	subject := mesh.AboutPublicListener.Named(name).Worded("the gRPC server %q", name)
	at, err := netip.ParseAddrPort(strings.TrimPrefix(name, mesh.ServerListenerPrefix))
	switch {
	case err != nil:
		out.Problems.Report(mesh.InvalidAddress, subject,
			"it does not end in IP:PORT, so it takes no calls",
			"listen on an IP address, and set server_listener_resource_name_template to "+mesh.ServerListenerPrefix+"%s")
		return out
	case c.identity.IsZero():
		out.Problems.Report(mesh.NoIdentity, subject,
			"it has no identity whose intentions could apply, so it takes no calls",
			"set node.metadata.xds.identity to the service that it is")
		return out
	}
	tls := incomingTLS(c, mesh.LeafSecret, mesh.RootsSecret, &out.Problems)
	out.Problems.Add(grpcTLSProblems(tls.Parameters, "TLS.Incoming")...)
	if protocol := c.consul.protocolOf(c.identity); lacksHTTP2(protocol, isGo) {
		out.Problems.Report(mesh.ProtocolMismatch, subject,
			fmt.Sprintf("its service has the protocol %s, so sidecars and gateways offer it no HTTP/2, and fail", protocol),
			"set the protocol to grpc in its service-defaults")
	}
	out.Inbounds = []mesh.Inbound{{
		Callee: grpcCallee(c, &out.Problems),
		Name:   serverRoutes,
		Routes: map[string]mesh.Route{serverRoutes: {}},
	}}
	spec := chainSpec{
		protocol:   mesh.HTTP2,
		intentions: mesh.Intentions{Name: serverRoutes},
		http:       mesh.HTTPRouter{StatPrefix: "server", Routes: serverRoutes},
	}
	out.Listeners = []mesh.Listener{{
		Name:    name,
		Address: mesh.Address{IP: at},
		Inbound: true,
		Chains:  []mesh.Chain{spec.chain("", mesh.ChainMatch{Default: true}, tls)},
	}}
	return out
}

// grpcCallee describes the client's own service, and reports what a sidecar would do for it besides.
func grpcCallee(c *client, problems *mesh.Problems) mesh.Callee {
	var lacking []unapplied
	for _, e := range extensionsOf(c.consul, api.ServiceKindConnectProxy, c.identity, nil) {
		why := notInGRPC(aboutExtension(e), "an Envoy extension", "it is not run")
		lacking = append(lacking, unapplied{EnvoyExtension: e, why: why})
		problems.Add(why)
	}
	defaults := c.consul.serviceDefaults(c.identity)
	if defaults.RateLimits != nil || defaults.MaxInboundConnections > 0 {
		problems.Add(notInGRPC(aboutEntry(api.ServiceDefaults, defaults.Name),
			"RateLimits or MaxInboundConnections", "the server has no limit"))
	}
	return mesh.Callee{
		Service:   c.identity,
		HTTP:      true,
		DenyAll:   deniesCallers(lacking, problems),
		NoJWT:     mesh.JWTOnGRPC,
		Proxyless: true,
	}
}

// longestGRPCCaller keeps the expression for a caller's name within the depth that gRPC's libraries compile.
const longestGRPCCaller = 128

// whyNotOnGRPC returns why a gRPC server cannot apply an intention that may allow, or "". It would reject such rules,
// and keep its last ones.
func whyNotOnGRPC(i intention, to mesh.Callee) string {
	if !to.Proxyless {
		return ""
	}
	if len(i.Name) > longestGRPCCaller {
		return fmt.Sprintf("a gRPC server tells callers apart only by names of up to %d bytes", longestGRPCCaller)
	}
	for _, permission := range i.Permissions {
		for _, header := range orZero(orZero(permission).HTTP).Header {
			if isHiddenByGRPC(strings.ToLower(strings.TrimSpace(header.Name))) {
				return fmt.Sprintf("a gRPC server cannot judge the header %q", header.Name)
			}
		}
	}
	return ""
}

// withoutPeers denies the peers that a service is exported to, since a gRPC server has one list of roots.
func withoutPeers(access mesh.Access, to mesh.Callee, problems *mesh.Problems) mesh.Access {
	if len(access.Peers) > 0 {
		problems.Report(mesh.NotOnGRPCServer, mesh.AboutService.Of(to.Service),
			"a gRPC server cannot keep a peer's roots apart from ours, so it denies the callers of peers",
			"give it a sidecar, or stop exporting it")
	}
	access.Peers = nil
	return access
}
