package resolve

import (
	"net/http"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// GRPC resolves the xDS client inside a gRPC library. Listeners holds those that it has asked for: the targets that it
// dials, and the addresses that it serves. Asked holds its clusters and endpoints.
func GRPC(r *state.Reader, own OwnEnvoy, listeners, asked []string, scope string) mesh.Proxy {
	c, out := newClient(r, own.Identity, scope, mesh.Proxyless)
	// It reads its certificates from files.
	out.ValidationContexts = nil
	out.Problems.Add(own.Problems...)
	out.Problems.Add(envoyOnlyProblems(own)...)
	clusters := grpcClusters{ownClusters{clusterBuilder: newClusterBuilder(c, newReservations(), &out), own: own}}
	for _, name := range listeners {
		if strings.HasPrefix(name, mesh.ServerListenerPrefix) {
			out.add(grpcServer(c, name, own.IsGo))
		} else {
			clusters.addTargetListener(name)
		}
	}
	clusters.addRetired(asked)
	out.Inbounds = distinctByName(out.Inbounds, func(inbound mesh.Inbound) string { return inbound.Name })
	return out.proxyOf(c)
}

// addTargetListener serves what a client dials as xds:///TARGET. A wrong name gets a listener too, so that its calls
// fail at once and not after 15 s.
func (b grpcClusters) addTargetListener(target string) {
	c, out := b.client, b.out
	routes := []mesh.Route{{Status: http.StatusNotFound}}
	subject := mesh.AboutCluster.Named(target).Worded("the target %q", "xds:///"+target)
	n, ok := readClusterName(target, c.consul.dnsDomains(), c.identity, subject, &out.Problems)
	if ok && n.glob {
		out.Problems.Report(mesh.InvalidClusterName, subject, "a channel leads to one service", "name one, without a *")
	} else if ok {
		b.checkInMesh(target, n)
		routes = b.routes(n)
		out.Upstreams = append(out.Upstreams, mesh.Upstream{
			Service:      n.spelledServiceID(c.consul),
			Listener:     target,
			Dial:         "xds:///" + target,
			Protocol:     mesh.GRPC,
			Routes:       routes,
			SkipsEntries: !b.followsChain(n),
		})
	}
	// The prefix keeps a target from having the name of a server's table.
	table := anyHost("target:"+target, routes)
	router := mesh.HTTPRouter{StatPrefix: "target", Routes: table.Name}
	out.Routes = append(out.Routes, table)
	out.Listeners = append(out.Listeners, mesh.Listener{
		Name:   target,
		Chains: chainSpec{protocol: mesh.HTTP2, http: router}.onlyChain(),
	})
}

// lacksHTTP2 reports whether gRPC fails with an Envoy that has a protocol. Go alone does not insist on ALPN.
func lacksHTTP2(protocol mesh.Protocol, isGo bool) bool {
	return protocol == mesh.HTTP || protocol == mesh.TCP && !isGo
}

// notInGRPC is the Problem of a setting that gRPC's libraries would ignore or reject.
func notInGRPC(subject mesh.Subject, what, outcome string) mesh.Problem {
	return mesh.NewProblem(mesh.NotInGRPC, subject,
		"without a proxy, gRPC cannot apply "+what+", so "+outcome,
		"remove it, or give the gRPC app a sidecar")
}

func envoyOnlyProblems(own OwnEnvoy) (problems mesh.Problems) {
	publishes := own.Explicit || own.publishesTags || own.pinsRoutes()
	if publishes || len(own.Forwarded)+len(own.certificates) > 0 || own.ServerCluster != "" {
		problems.Report(mesh.NotInGRPC, mesh.AboutKey.Described("node.metadata.xds"),
			"gRPC asks for what it dials, so services, publish, routes, forwarded, certificates and cluster are ignored",
			"remove those keys")
	}
	return problems
}

// grpcTLSProblems reports the bounds that a gRPC handshake may not keep. It speaks TLS 1.2 and 1.3.
func grpcTLSProblems(parameters mesh.TLSParameters, field string) (problems mesh.Problems) {
	needs13 := parameters.MinVersion == tls13
	forbids13 := isVersion(parameters.MaxVersion) && parameters.MaxVersion != tls13
	if needs13 || forbids13 || len(parameters.Ciphers)+len(parameters.Curves) > 0 {
		problems.Add(notInGRPC(aboutMeshEntry(field),
			"TLS versions, cipher suites and curves", "it goes by its library's defaults"))
	}
	return problems
}
