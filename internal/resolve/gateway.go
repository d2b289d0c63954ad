package resolve

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// aboutGateway is the Subject for a gateway as a whole. The kind is a word such as "ingress".
func aboutGateway(p *registered, kind string) mesh.Subject {
	subject := mesh.AboutGateway.Of(mesh.Local(p.Service.Service))
	return subject.Worded("%s %s", kind, subject)
}

// namedAddress is where a gateway binds. A terminating gateway names its listener after it.
type namedAddress struct {
	name string
	netip.AddrPort
}

// gatewayAddresses returns where a gateway binds, wildcards first, so that they win over what they cover.
func gatewayAddresses(p *registered, problems *mesh.Problems) (addresses []namedAddress) {
	config := p.config.gateway
	if !config.noDefaultBind {
		port := portOrZero(p.Service.DefaultPort())
		addresses = append(addresses, namedAddress{"default", netip.AddrPortFrom(p.serviceIP(), port)})
	}
	if config.bindTaggedAddresses {
		for _, tag := range slices.Sorted(maps.Keys(p.Service.TaggedAddresses)) {
			tagged := p.Service.TaggedAddresses[tag]
			ip, ok := parseIP(tagged.Address)
			isVirtual := strings.HasPrefix(tag, "consul-virtual") || p.consul.cluster.VirtualRanges.Contains(ip)
			if ok && !isVirtual {
				addresses = append(addresses, namedAddress{tag, netip.AddrPortFrom(ip, portOrZero(tagged.Port))})
			}
		}
	}
	addresses = append(addresses, config.bindAddresses...)
	if len(addresses) == 0 {
		problems.Report(mesh.NoBindAddress, mesh.AboutGateway.Of(mesh.Local(p.Service.Service)),
			"envoy_gateway_no_default_bind leaves it no address",
			"set envoy_gateway_bind_addresses")
	}
	slices.SortStableFunc(addresses, func(a, b namedAddress) int { return a.Addr().Compare(b.Addr()) })
	return addresses
}

// portOrZero keeps a number that is out of range from wrapping around to some other port.
func portOrZero(port int) uint16 {
	if !mesh.IsPort(port) {
		return 0
	}
	return uint16(port)
}
