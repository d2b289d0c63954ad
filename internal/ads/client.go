package ads

import (
	"context"
	"net/netip"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/xds/xds/mesh"
	"github.com/xds/xds/snapshot"
)

// client is what a stream says about itself. It keeps little of the node, which is large.
type client struct {
	id, nodeName string
	token        mesh.Secret
	peer         string
	// own is set for a user-run Envoy.
	own   *snapshot.Node
	envoy bool
}

func newClient(ctx context.Context, node *corev3.Node) client {
	c := client{id: node.GetId(), envoy: node.GetUserAgentName() == "envoy"}
	if tokens := metadata.ValueFromIncomingContext(ctx, "x-consul-token"); len(tokens) > 0 {
		c.token = mesh.Secret(tokens[0])
	}
	if p, ok := peer.FromContext(ctx); ok {
		c.peer = p.Addr.String()
	}
	for key, value := range node.GetMetadata().GetFields() {
		switch strings.ToLower(strings.TrimSpace(key)) {
		case "xds":
			c.own = new(snapshot.OwnEnvoy(value.AsInterface()))
		case "node_name":
			c.nodeName = strings.TrimSpace(value.GetStringValue())
		}
	}
	return c
}

// isAt reports whether the client connects from a proxy's address or from its node's.
func (c client) isAt(p snapshot.Proxy) bool {
	from, err := netip.ParseAddrPort(c.peer)
	is := func(address string) bool {
		ip, _ := netip.ParseAddr(address)
		return ip.Unmap() == from.Addr().Unmap()
	}
	return err == nil && (is(p.Address) || is(p.NodeAddress))
}
