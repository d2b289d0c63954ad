package resolve

import (
	"cmp"
	"net/netip"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// addressClaims holds the addresses that registrations choose for themselves, unlike those that Consul assigns.
type addressClaims struct {
	// direct holds the instance addresses of each service that may be dialled directly.
	direct    map[mesh.ServiceID][]netip.Addr
	claimants map[netip.Addr][]mesh.ServiceID
}

// newAddressClaims must be given all services, since one that the proxy may not call can still contest an address.
func newAddressClaims(c *consul, services []state.Service) addressClaims {
	claims := addressClaims{
		direct:    map[mesh.ServiceID][]netip.Addr{},
		claimants: map[netip.Addr][]mesh.ServiceID{},
	}
	for _, service := range services {
		id := mesh.Local(service.Name)
		claims.direct[id] = directAddresses(c, service)
		for _, ip := range slices.Concat(service.Claimed, claims.direct[id]) {
			if !slices.Contains(claims.claimants[ip], id) {
				claims.claimants[ip] = append(claims.claimants[ip], id)
			}
		}
	}
	return claims
}

// directAddresses returns the addresses of a service's sidecars that have DialedDirectly.
func directAddresses(c *consul, service state.Service) (addresses []netip.Addr) {
	central := orZero(c.serviceDefaults(mesh.Local(service.Name)).TransparentProxy).DialedDirectly ||
		orZero(c.proxyDefaults.TransparentProxy).DialedDirectly
	if !central && !service.Direct {
		return nil
	}
	for _, provider := range service.Providers {
		for _, registration := range c.state.Registrations(provider) {
			spec := registration.Service.Proxy
			if spec == nil || !strings.EqualFold(spec.DestinationServiceName, service.Name) {
				continue
			}
			direct := central || orZero(spec.TransparentProxy).DialedDirectly
			ip, ok := parseIP(cmp.Or(registration.Service.Address, registration.NodeAddress))
			if ok && direct && !slices.Contains(service.Claimed, ip) {
				addresses = append(addresses, ip)
			}
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}

// owned returns the addresses that lead to a service as a whole, and those that lead to one of its instances.
func (c addressClaims) owned(service state.Service, problems *mesh.Problems) (virtual, direct []netip.Addr) {
	id := mesh.Local(service.Name)
	dropped := func(ip netip.Addr) bool {
		subject := mesh.AboutService.Of(id)
		subject = subject.Worded("the address %s of %s", ip, subject)
		switch {
		case ip == service.VirtualIP:
			// Consul has given the service this address anyway.
			return true
		case mesh.VirtualRange().Contains(ip):
			problems.Report(mesh.AddressReserved, subject,
				"only Consul assigns addresses in 240.0.0.0/4, so it is ignored",
				"use an address outside that range")
			return true
		case len(c.claimants[ip]) > 1:
			problems.Report(mesh.AddressContested, subject,
				"another service claims it too, so it leads to neither",
				"give each service addresses of its own")
			return true
		}
		return false
	}
	virtual = slices.DeleteFunc(slices.Clone(service.Claimed), dropped)
	if service.VirtualIP.IsValid() {
		virtual = append(virtual, service.VirtualIP)
	}
	direct = slices.DeleteFunc(slices.Clone(c.direct[id]), dropped)
	return virtual, direct
}
