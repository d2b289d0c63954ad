package resolve

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/mitchellh/hashstructure/v2"

	"github.com/xds/xds/internal/mesh"
)

// This file has the names that Consul's own xDS gives to things. Dashboards, alerts and overrides know them, and
// Consul's bootstrap parses them into tags. The oracle in e2e holds them.

// listenerName has no brackets around an IPv6 address.
func listenerName(prefix string, address mesh.Address) string {
	if address.Path != "" {
		return prefix + ":" + address.Path
	}
	return prefix + ":" + address.IP.Addr().String() + ":" + strconv.Itoa(int(address.IP.Port()))
}

// upstreamID starts the name of an upstream's listener, and names its route table.
func upstreamID(u api.Upstream) string {
	id := strings.TrimSpace(u.DestinationName)
	if isQuery(u) {
		id = "prepared_query:" + id
	}
	if u.DestinationPeer != "" && !isQuery(u) {
		return id + "?peer=" + strings.TrimSpace(u.DestinationPeer)
	}
	if datacenter := strings.TrimSpace(u.Datacenter); datacenter != "" {
		id += "?dc=" + datacenter
	}
	return id
}

func upstreamStatPrefix(c *consul, service mesh.ServiceID) string {
	if service.Peer != "" {
		return "upstream_peered." + chainName(c, service)
	}
	return "upstream." + chainName(c, service)
}

func queryStatPrefix(u api.Upstream) string {
	return "upstream." + strings.ReplaceAll(upstreamID(u), ":", "_")
}

// chainName is a service with its namespace, partition and datacenter, or with its namespace and peer.
func chainName(c *consul, service mesh.ServiceID) string {
	if service.Peer != "" {
		return service.Name + ".default." + service.Peer
	}
	return service.Name + ".default.default." + c.datacenterOf(service)
}

// pathLabel is what is left of an exposed path in names: its ASCII letters and digits.
func pathLabel(path string) string {
	return strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, path)
}

// MeshGatewayConfig and the fields of customization are named as they must be for Consul's hash, which covers names.
type MeshGatewayConfig struct{ Mode string }

// customization holds those of an upstream's settings that change its discovery chain.
type customization = struct {
	OverrideMeshGateway    MeshGatewayConfig
	OverrideProtocol       string
	OverrideConnectTimeout time.Duration
}

// chainProtocol is protocolOf as Consul's discovery chains see it. For those, service-defaults without a protocol hide
// that of proxy-defaults, which then comes back as a setting of each upstream.
func chainProtocol(c *consul, service mesh.ServiceID) mesh.Protocol {
	if defaults := c.serviceDefaults(service); defaults.Name != "" && defaults.Protocol == "" {
		return mesh.TCP
	}
	return c.protocolOf(service)
}

// customizationPrefix starts the name of each cluster of an upstream whose own settings differ from those of any of its
// targets. It is Consul's CustomizationHash and a tilde, or else empty.
func customizationPrefix(c *consul, service mesh.ServiceID, config upstreamConfig, routes []chainRoute) string {
	if config.onGateway || service.Peer != "" {
		return ""
	}
	var changed customization
	if config.protocol != chainProtocol(c, service) {
		changed.OverrideProtocol = string(config.protocol)
	}
	for _, route := range routes {
		for _, share := range route.shares {
			for _, target := range share.to.targets() {
				if config.connectTimeout != 0 && config.connectTimeout != target.connectTimeout(defaultConnectTimeout) {
					changed.OverrideConnectTimeout = config.connectTimeout
				}
				isExternal := c.serviceDefaults(target.service).ExternalSNI != ""
				if config.gatewayMode != "" && config.gatewayMode != c.gatewayModeOf(target.service) && !isExternal {
					changed.OverrideMeshGateway.Mode = string(config.gatewayMode)
				}
			}
		}
	}
	if changed == (customization{}) {
		return ""
	}
	hash, _ := hashstructure.Hash(changed, hashstructure.FormatV1, nil) // plain data always hashes
	return fmt.Sprintf("%.8s~", fmt.Sprintf("%x", hash))
}
