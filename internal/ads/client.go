package ads

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
)

// client is what a stream says about itself. It keeps little of the node, which is large.
type client struct {
	id, nodeName string
	token        mesh.Secret
	peer         string
	// own is set for a user-run Envoy.
	own     *nodes.Key
	envoy   bool
	version version
	// cluster only helps people to recognise a client that has not been identified.
	cluster string
}

// clientKey tells a client that tries again from another.
type clientKey struct {
	id      string
	own     bool
	address netip.Addr
}

func (c client) key() clientKey {
	return clientKey{fmt.Sprintf("%.256s", c.id), c.own != nil, c.address()}
}

func newClient(ctx context.Context, node *corev3.Node) client {
	c := client{id: node.GetId(), cluster: fmt.Sprintf("%.256s", node.GetCluster()), envoy: node.GetUserAgentName() == "envoy"}
	if v := node.GetUserAgentBuildVersion().GetVersion(); c.envoy {
		c.version = version{v.GetMajorNumber(), v.GetMinorNumber(), v.GetPatch()}
	}
	if tokens := metadata.ValueFromIncomingContext(ctx, "x-consul-token"); len(tokens) > 0 {
		c.token = mesh.Secret(tokens[0])
	}
	c.peer = peerOf(ctx)
	for key, value := range node.GetMetadata().GetFields() {
		switch strings.ToLower(strings.TrimSpace(key)) {
		case "xds":
			c.own = new(nodes.OwnEnvoy(value.AsInterface()))
		case "node_name":
			c.nodeName = strings.TrimSpace(value.GetStringValue())
		}
	}
	return c
}

func peerOf(ctx context.Context) string {
	if p, ok := peer.FromContext(ctx); ok {
		return p.Addr.String()
	}
	return ""
}

// address is not valid for a client on a unix socket.
func (c client) address() netip.Addr {
	from, _ := netip.ParseAddrPort(c.peer)
	return from.Addr().Unmap()
}

// isAt reports whether the client connects from a proxy's address or from its node's.
func (c client) isAt(p nodes.Proxy) bool {
	is := func(address string) bool {
		ip, err := netip.ParseAddr(address)
		return err == nil && ip.Unmap() == c.address()
	}
	return is(p.Address) || is(p.NodeAddress)
}

// onItsNode returns a copy of proxies, less those on other nodes than the one that the client names.
func (c client) onItsNode(proxies []nodes.Proxy) []nodes.Proxy {
	return slices.DeleteFunc(slices.Clone(proxies), func(p nodes.Proxy) bool {
		return c.nodeName != "" && !strings.EqualFold(c.nodeName, p.ConsulNode)
	})
}
