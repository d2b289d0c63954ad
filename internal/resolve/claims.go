package resolve

import (
	"cmp"
	"fmt"
	"maps"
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
	// manual holds each service's manual virtual IPs. Only an operator can set those, so they outrank the rest.
	manual map[mesh.ServiceID][]netip.Addr
	ranges mesh.VirtualRanges
}

// newAddressClaims must be given all services, since one that the proxy may not call can still contest an address.
func newAddressClaims(c *consul, services []state.Service) addressClaims {
	claims := addressClaims{
		direct:    map[mesh.ServiceID][]netip.Addr{},
		claimants: map[netip.Addr][]mesh.ServiceID{},
		manual:    map[mesh.ServiceID][]netip.Addr{},
		ranges:    c.cluster.VirtualRanges,
	}
	for _, service := range services {
		id := mesh.Local(service.Name)
		claims.direct[id] = directAddresses(c, service)
		// Outside the known ranges, only this keeps another service from taking a virtual IP.
		for _, ip := range slices.Concat(service.Claimed, claims.direct[id], []netip.Addr{service.VirtualIP}) {
			if ip.IsValid() && !slices.Contains(claims.claimants[ip], id) {
				claims.claimants[ip] = append(claims.claimants[ip], id)
			}
		}
	}
	if c.cluster.ChainIPs {
		claims.addManual(c, services)
	}
	return claims
}

// addManual takes in the manual virtual IPs. Two services have one only until both chains have been read again.
func (c addressClaims) addManual(consul *consul, services []state.Service) {
	owners := map[netip.Addr][]mesh.ServiceID{}
	for _, service := range services {
		id := mesh.Local(service.Name)
		c.manual[id] = distinctAddresses(consul.state.ChainIPs(service.Name).Manual)
		for _, ip := range c.manual[id] {
			owners[ip] = append(owners[ip], id)
		}
	}
	maps.Copy(c.claimants, owners)
}

// distinctAddresses returns a sorted copy of some lists.
func distinctAddresses(lists ...[]netip.Addr) []netip.Addr {
	all := slices.Concat(lists...)
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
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
	return distinctAddresses(addresses)
}

// owned returns the addresses that lead to a service as a whole, and those that lead to one of its instances.
func (c addressClaims) owned(service state.Service, problems *mesh.Problems) (virtual, direct []netip.Addr) {
	id := mesh.Local(service.Name)
	about := func(ip netip.Addr) mesh.Subject {
		subject := mesh.AboutService.Of(id)
		return subject.Worded("the address %s of %s", ip, subject)
	}
	assigned := service.VirtualIP
	if assigned.IsValid() && !c.ranges.Contains(assigned) {
		problems.Add(needsConsul(mesh.OutsideVirtualRanges, about(assigned),
			"it is a virtual IP outside the ranges that xds knows, so it is ignored",
			"pass the servers' connect.virtual_ip_cidr_v4 or _v6 as --virtual-ip-range"))
		assigned = netip.Addr{}
	}
	dropped := func(ip netip.Addr) bool {
		reserved, isReserved := c.ranges.Find(ip)
		switch {
		case ip == assigned:
			// Consul has given the service this address anyway.
		case isReserved:
			problems.Report(mesh.AddressReserved, about(ip),
				fmt.Sprintf("only Consul assigns addresses in %s, so it is ignored", reserved),
				"use an address outside that range")
		case !slices.Contains(c.claimants[ip], id):
			problems.Report(mesh.AddressContested, about(ip),
				"it is another service's manual virtual IP, so it is ignored",
				"give each service addresses of its own")
		case len(c.claimants[ip]) > 1:
			problems.Report(mesh.AddressContested, about(ip),
				"another service claims it too, so it leads to neither",
				"give each service addresses of its own")
		default:
			return false
		}
		return true
	}
	virtual = slices.DeleteFunc(distinctAddresses(service.Claimed, c.manual[id]), dropped)
	if assigned.IsValid() {
		virtual = append(virtual, assigned)
	}
	direct = slices.DeleteFunc(slices.Clone(c.direct[id]), func(ip netip.Addr) bool {
		return slices.Contains(c.manual[id], ip) || dropped(ip)
	})
	return virtual, direct
}
