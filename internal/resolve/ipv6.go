package resolve

import (
	"net/netip"

	"github.com/xds/xds/internal/state"
)

// onIPv6Node reports whether a proxy's default addresses are IPv6. Consul goes by its agent's bind address, which the
// catalog shows as the node's.
func (p *registered) onIPv6Node() bool {
	ip, ok := parseIP(p.NodeAddress)
	return p.consul.cluster.IPv6Defaults && ok && ip.Is6()
}

// nodeLoopback returns the loopback address of the family that a proxy's node has.
func (p *registered) nodeLoopback() netip.Addr {
	if p.onIPv6Node() {
		return netip.IPv6Loopback()
	}
	return loopback()
}

// redirectTargets returns the addresses to which rules redirect an app's connections, that of the virtual IPs first.
// An IPv4 mesh gets no IPv6 listener, since Envoy rejects one on a host without IPv6.
func (p *registered) redirectTargets() []netip.Addr {
	if p.onIPv6Node() || state.VirtualIP(p.Service).Is6() {
		return []netip.Addr{netip.IPv6Loopback(), loopback()}
	}
	return []netip.Addr{loopback()}
}
