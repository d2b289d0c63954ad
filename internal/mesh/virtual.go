package mesh

import (
	"net/netip"
	"slices"
)

// VirtualRanges are where Consul has been told to assign virtual IPs, besides its defaults.
type VirtualRanges []netip.Prefix

var (
	defaultIPv4Range = netip.MustParsePrefix("240.0.0.0/4")
	// Consul's default for IPv6 is the whole public Internet, which must stay reachable. It counts up from the start,
	// where no real host is.
	consulsIPv6Range = netip.MustParsePrefix("2000::/3")
	defaultIPv6Range = netip.MustParsePrefix("2000::/64")
)

// All returns them with the defaults, each once.
func (r VirtualRanges) All() []netip.Prefix {
	all := []netip.Prefix{defaultIPv4Range, defaultIPv6Range}
	for _, prefix := range r {
		prefix = prefix.Masked()
		if prefix != consulsIPv6Range && !slices.Contains(all, prefix) {
			all = append(all, prefix)
		}
	}
	return all
}

// Find returns the range that holds an address.
func (r VirtualRanges) Find(ip netip.Addr) (netip.Prefix, bool) {
	for _, prefix := range r.All() {
		if prefix.Contains(ip) {
			return prefix, true
		}
	}
	return netip.Prefix{}, false
}

// Contains reports whether only Consul may assign an address.
func (r VirtualRanges) Contains(ip netip.Addr) bool {
	_, found := r.Find(ip)
	return found
}
