package resolve

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// serviceIndex holds local services by their lower-case names.
type serviceIndex struct {
	byName map[string]state.Service
	// byVirtualIP holds the name of the last service that was put with each address. It may have another by now.
	byVirtualIP map[netip.Addr]string
}

func newServiceIndex() serviceIndex {
	return serviceIndex{byName: map[string]state.Service{}, byVirtualIP: map[netip.Addr]string{}}
}

// meshServices returns the services that take mTLS calls, or whose config entries pass them on.
func meshServices(c *consul) serviceIndex {
	index := newServiceIndex()
	for _, kind := range state.ChainKinds() {
		for _, e := range c.state.Entries(kind) {
			index.put(c.state.Service(e.GetName()))
		}
	}
	for _, service := range c.state.Services() {
		if c.inMesh(service) {
			index.put(service)
		}
	}
	index.addLinked(c)
	return index
}

func (x serviceIndex) put(service state.Service) {
	name := state.Fold(service.Name)
	x.byName[name] = service
	if service.VirtualIP.IsValid() {
		x.byVirtualIP[service.VirtualIP] = name
	}
}

func (x serviceIndex) remove(service state.Service) { delete(x.byName, state.Fold(service.Name)) }

func (x serviceIndex) sorted() []state.Service {
	byName := func(a, b state.Service) int { return cmp.Compare(a.Name, b.Name) }
	return slices.SortedFunc(maps.Values(x.byName), byName)
}

// addLinked adds the services that terminating gateways name, with their virtual IPs.
func (x serviceIndex) addLinked(c *consul) {
	for _, gateway := range terminatingEntries(c.state) {
		for _, link := range gateway.Services {
			// Another link may have given or taken its address already.
			service, indexed := x.byName[state.Fold(link.Name)]
			if !indexed {
				service = c.state.Service(link.Name)
			}
			onlyBehindGateway := link.Name != wildcard && len(service.Providers) == 0 && c.inMesh(service)
			if !onlyBehindGateway || c.serviceDefaults(mesh.Local(link.Name)).Destination != nil {
				continue
			}
			ip := linkedVirtualIP(c.state, gateway.Name, link.Name)
			if x.freeVirtualIP(ip, service.Name) {
				service.VirtualIP = ip
			}
			x.put(service)
		}
	}
}

// linkedVirtualIP reads a linked service's address from its gateway's tags. Consul writes only the tags of linked
// services, so no other tag is believed.
func linkedVirtualIP(r *state.Reader, gateway, service string) netip.Addr {
	for _, registration := range r.Registrations(gateway) {
		instance := registration.Service
		// Consul Enterprise puts the partition and the namespace before the name.
		tags := instance.TaggedAddresses
		tag := cmp.Or(tags["consul-virtual:"+service], tags["consul-virtual:default/default/"+service])
		ip, _ := netip.ParseAddr(tag.Address)
		if instance.Kind == api.ServiceKindTerminatingGateway && ip.IsValid() {
			return ip.Unmap()
		}
	}
	return netip.Addr{}
}

// addChainIPs asks for the virtual IPs of the services that have no instance on which Consul could show one.
func (x serviceIndex) addChainIPs(c *consul) {
	for _, service := range x.sorted() {
		if c.inMesh(service) {
			continue
		}
		ip := c.state.ChainIPs(service.Name).Assigned
		if x.freeVirtualIP(ip, service.Name) {
			service.VirtualIP = ip
			x.put(service)
		}
	}
}

// freeVirtualIP reports whether a service may have an address, which must keep to one owner. It takes the address from
// an owner for which it is only remembered, and yields to a live sidecar.
func (x serviceIndex) freeVirtualIP(ip netip.Addr, taker string) bool {
	if !ip.IsValid() {
		return false
	}
	owner := x.byName[x.byVirtualIP[ip]]
	if owner.VirtualIP != ip || strings.EqualFold(owner.Name, taker) {
		return true
	}
	if len(owner.Providers) > 0 {
		return false
	}
	owner.VirtualIP = netip.Addr{}
	x.put(owner)
	return true
}
