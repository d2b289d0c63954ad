package ads

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
)

// tokenHeader carries a client's ACL token.
const tokenHeader = "x-consul-token"

// client is what a stream says about itself. It keeps little of the node, which is large.
type client struct {
	// id is node.id.
	id string
	// nodeName is the Consul node that the client says it is on, if it does.
	nodeName string
	// tenancy names its namespace and partition, unless those are the default ones.
	tenancy string
	token   mesh.Secret
	// peer is the address that it connects from.
	peer string
	// own is set for a user-run Envoy and a gRPC library.
	own *nodes.Key
	// metadata is what other replicas may know of its node.metadata.xds.
	metadata json.RawMessage
	// asksByName is set for any other client that starts by asking for endpoints with a name as in Consul's DNS.
	asksByName bool
	// asksForBareNames is set for one that starts by asking for endpoints with names such as "shop".
	asksForBareNames bool
	isEnvoy          bool
	// keepsFiles is set for xds certs.
	keepsFiles bool
	version    version
	// cluster is node.cluster. It only helps people to recognise a client that has not been identified.
	cluster string
}

// clientKey is equal for the attempts of one client.
type clientKey struct {
	id      string
	tenancy string
	own     bool
	address netip.Addr
}

func newClient(ctx context.Context, first *request) client {
	node := first.node
	c := client{
		id:      node.GetId(),
		peer:    peerOf(ctx),
		isEnvoy: node.GetUserAgentName() == "envoy",
		cluster: shorten(node.GetCluster()),

		keepsFiles: node.GetUserAgentName() == mesh.CertsAgent,
	}
	if c.isEnvoy {
		v := node.GetUserAgentBuildVersion().GetVersion()
		c.version = version{v.GetMajorNumber(), v.GetMinorNumber(), v.GetPatch()}
	}
	tokens := metadata.ValueFromIncomingContext(ctx, tokenHeader)
	if len(tokens) > 0 {
		c.token = mesh.Secret(tokens[0])
	}
	var tenancy []string
	var own any
	hasOwn := false
	for key, value := range node.GetMetadata().GetFields() {
		switch key = strings.ToLower(strings.TrimSpace(key)); key {
		case "namespace", "partition":
			name := shorten(strings.TrimSpace(value.GetStringValue()))
			if name != "" && !strings.EqualFold(name, "default") {
				tenancy = append(tenancy, fmt.Sprintf("the %s %q", key, name))
			}
		case "xds":
			own, hasOwn = value.AsInterface(), true
		case "node_name":
			c.nodeName = strings.TrimSpace(value.GetStringValue())
		}
	}
	slices.Sort(tenancy)
	c.tenancy = strings.Join(tenancy, " of ")

	// gRPC's bootstrap cannot send a header.
	c.token = cmp.Or(c.token, nodes.CutToken(own))
	switch agent := node.GetUserAgentName(); {
	case strings.HasPrefix(agent, "gRPC"):
		c.own = new(nodes.GRPC(own, agent == "gRPC Go"))
	case hasOwn:
		c.own = new(nodes.OwnEnvoy(own))
	case first.typeURL == resource.Endpoint.URL():
		c.asksByName = slices.ContainsFunc(first.names, func(name string) bool {
			return mesh.IsLikeDNSName(strings.ToLower(name))
		})
		c.asksForBareNames = len(first.names) > 0 && !strings.Contains(strings.Join(first.names, ""), ".")
	}
	if c.own != nil {
		c.metadata = nodes.ShareableMetadata(own)
	}
	return c
}

// profile returns the kind of configuration that the client can take.
func (c client) profile() mesh.Profile {
	if c.own != nil && c.own.Profile == mesh.Proxyless {
		return mesh.Proxyless
	}
	return c.version.profile()
}

func peerOf(ctx context.Context) string {
	if p, ok := peer.FromContext(ctx); ok {
		return p.Addr.String()
	}
	return ""
}

// shorten cuts a name that a client chose to a length that is safe to keep and to log.
func shorten(name string) string { return fmt.Sprintf("%.256s", name) }

func (c client) key() clientKey {
	return clientKey{id: shorten(c.id), tenancy: c.tenancy, own: c.own != nil, address: c.address()}
}

// address returns the client's IP address. It is not valid for a client on a unix socket.
func (c client) address() netip.Addr {
	from, _ := netip.ParseAddrPort(c.peer)
	return from.Addr().Unmap()
}

// isAt reports whether the client connects from a proxy's address or from its node's.
func (c client) isAt(p nodes.Proxy) bool {
	connectsFrom := func(address string) bool {
		ip, err := netip.ParseAddr(address)
		return err == nil && ip.Unmap() == c.address()
	}
	return connectsFrom(p.Address) || connectsFrom(p.NodeAddress)
}

// onItsNode returns a copy of proxies, less those on other nodes than the one that the client names.
func (c client) onItsNode(proxies []nodes.Proxy) []nodes.Proxy {
	return slices.DeleteFunc(slices.Clone(proxies), func(p nodes.Proxy) bool {
		return c.nodeName != "" && !strings.EqualFold(c.nodeName, p.ConsulNode)
	})
}
