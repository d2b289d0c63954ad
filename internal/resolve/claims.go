package resolve

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// addressClaims holds the addresses that registrations choose for themselves, unlike those that Consul assigns.
type addressClaims struct {
	// direct holds the instance addresses of each service that may be dialled directly.
	direct map[string][]netip.Addr
	owners map[netip.Addr][]string
}

// addressClaims looks at all services, since one that the proxy may not call can still contest an address.
func (b *builder) addressClaims(services []state.Service) addressClaims {
	c := addressClaims{direct: map[string][]netip.Addr{}, owners: map[netip.Addr][]string{}}
	for _, service := range services {
		c.direct[service.Name] = b.directAddresses(service)
		for _, ip := range slices.Concat(service.Claimed, c.direct[service.Name]) {
			if !slices.Contains(c.owners[ip], service.Name) {
				c.owners[ip] = append(c.owners[ip], service.Name)
			}
		}
	}
	return c
}

func (b *builder) directAddresses(service state.Service) (addresses []netip.Addr) {
	central := orZero(b.serviceDefaults(service.Name).TransparentProxy).DialedDirectly || orZero(b.defaults.TransparentProxy).DialedDirectly
	if !central && !service.Direct {
		return nil
	}
	for _, provider := range service.Providers {
		for _, r := range b.r.Registrations(provider) {
			spec := r.Service.Proxy
			if spec == nil || !strings.EqualFold(spec.DestinationServiceName, service.Name) {
				continue
			}
			ip, ok := parseIP(cmp.Or(r.Service.Address, r.NodeAddress))
			if ok && (central || orZero(spec.TransparentProxy).DialedDirectly) && !slices.Contains(service.Claimed, ip) {
				addresses = append(addresses, ip)
			}
		}
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses)
}

// owned returns the addresses that lead to a service as a whole, and those that lead to one of its instances.
func (c addressClaims) owned(p *problems, service state.Service) (virtual, direct []netip.Addr) {
	contested := func(ip netip.Addr) bool {
		subject := fmt.Sprintf("the address %s of %s", ip, named("service", service.Name))
		switch {
		case ip == service.VirtualIP:
		case mesh.VirtualRange().Contains(ip):
			p.report(mesh.Conflict, subject, "only Consul assigns addresses in 240.0.0.0/4, so it is ignored", "use an address outside that range")
		case len(c.owners[ip]) > 1:
			p.report(mesh.Conflict, subject, "another service claims it too, so it leads to neither", "give each service addresses of its own")
		default:
			return false
		}
		return true
	}
	virtual = slices.DeleteFunc(slices.Clone(service.Claimed), contested)
	if service.VirtualIP.IsValid() {
		virtual = append(virtual, service.VirtualIP)
	}
	return virtual, slices.DeleteFunc(slices.Clone(c.direct[service.Name]), contested)
}
