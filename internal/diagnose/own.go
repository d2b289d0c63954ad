package diagnose

import (
	"slices"
	"strings"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
)

// A user-run client takes only a part of what xds has for it. This file finds that part.

// The Kinds of the clients that have no registration. The other kinds are Consul's.
const (
	ownKind   = "own-envoy"
	grpcKind  = "grpc"
	certsKind = "certs"
)

const grpcScheme = "xds:///"

func kindOf(stream ads.Status) string {
	switch {
	case !stream.Node.IsOwn():
		return stream.Proxy.Kind
	case stream.KeepsFiles:
		return certsKind
	case stream.Node.Profile == mesh.Proxyless:
		return grpcKind
	}
	return ownKind
}

func (p Proxy) isOwn() bool { return p.stream.Node.IsOwn() }

// takesAllClusters is assumed of an Envoy that is not being served, and so has not said.
func (p Proxy) takesAllClusters() bool { return p.stream.Takes.AllClusters || len(p.Types) == 0 }

// isServer reports a gRPC app that takes calls.
func (p Proxy) isServer() bool {
	isPort := func(listener string) bool { return strings.HasPrefix(listener, mesh.ServerListenerPrefix) }
	return slices.ContainsFunc(p.stream.Node.Listeners, isPort)
}

// asTaken leaves of a user-run Envoy's upstreams what it has subscribed to. Without the ready route table its routes
// are its own, and no router or splitter applies.
func (p Proxy) asTaken(config mesh.Proxy) mesh.Proxy {
	if p.Kind == grpcKind {
		return config
	}
	takes := p.stream.Takes
	var taken []mesh.Upstream
	for _, upstream := range config.Upstreams {
		if !p.takesAllClusters() && !slices.Contains(takes.Endpoints, upstream.Dial) {
			continue
		}
		if !takes.ReadyRoutes {
			if upstream.Shared {
				continue
			}
			upstream.Host = ""
			upstream.Routes = []mesh.Route{mesh.RouteTo(upstream.Dial)}
		}
		taken = append(taken, upstream)
	}
	config.Upstreams = taken
	config.Implicit = config.Implicit && p.takesAllClusters()
	return config
}

// havingAsked returns a client as it would be after its first call to a name.
func (p Proxy) havingAsked(name string) Proxy {
	if node := &p.stream.Node; p.Kind == grpcKind {
		node.Listeners = append(slices.Clip(node.Listeners), name)
	} else {
		node.Asked = append(slices.Clip(node.Asked), name)
		p.stream.Takes.Endpoints = append(slices.Clip(p.stream.Takes.Endpoints), name)
	}
	return p
}
