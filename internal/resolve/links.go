package resolve

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// This file is the callers' side of terminating gateways: which gateways stand in for a service.

func terminatingEntries(r *state.Reader) (entries []*api.TerminatingGatewayConfigEntry) {
	for _, e := range r.Entries(api.TerminatingGateway) {
		if gateway, ok := e.(*api.TerminatingGatewayConfigEntry); ok {
			entries = append(entries, gateway)
		}
	}
	return entries
}

// linkOf returns the part of a gateway's entry that covers a service, or nil. A name wins over *.
func linkOf(r *state.Reader, gateway *api.TerminatingGatewayConfigEntry, service state.Service) *api.LinkedService {
	find := func(name string) *api.LinkedService {
		i := slices.IndexFunc(gateway.Services, func(l api.LinkedService) bool { return strings.EqualFold(l.Name, name) && isDefault(l.Namespace) })
		if i < 0 {
			return nil
		}
		return &gateway.Services[i]
	}
	if link := find(service.Name); link != nil {
		return link
	}
	link := find(wildcard)
	if link == nil || service.Plain && service.Name != "consul" ||
		entryOrEmpty[api.ServiceConfigEntry](r, api.ServiceDefaults, service.Name).Destination != nil {
		return link
	}
	return nil
}

// gatewaysOf returns the lower-case names of the registered gateways to which calls for a service go. A * does not take
// calls from a service's own sidecars: the gateway could not reach an app that listens on loopback.
func gatewaysOf(r *state.Reader, service state.Service) (names []string) {
	for _, gateway := range terminatingEntries(r) {
		link := linkOf(r, gateway, service)
		if link != nil && (link.Name != wildcard || len(service.Providers) == 0) && r.Service(gateway.Name).Registered {
			names = append(names, strings.ToLower(gateway.Name))
		}
	}
	return names
}

// inMesh reports whether anything takes mTLS calls for a service.
func (b *builder) inMesh(service state.Service) bool {
	return len(service.Providers) > 0 || len(gatewaysOf(b.r, service)) > 0
}

// addLinked adds the services that gateways name, with their virtual IPs. Consul keeps those in the gateway's tags, and
// writes only the tags of linked services, so no other tag is believed.
func (b *builder) addLinked(found map[string]state.Service) {
	for _, gateway := range terminatingEntries(b.r) {
		for _, link := range gateway.Services {
			service := b.r.Service(link.Name)
			if link.Name == wildcard || len(service.Providers) > 0 || !b.inMesh(service) || b.serviceDefaults(link.Name).Destination != nil {
				continue
			}
			if ip := b.linkedVirtualIP(gateway.Name, link.Name); ip.IsValid() && takeVirtualIP(found, ip, service.Name) {
				service.VirtualIP = ip
			}
			found[strings.ToLower(link.Name)] = service
		}
	}
}

func (b *builder) linkedVirtualIP(gateway, service string) netip.Addr {
	for _, r := range b.r.Registrations(gateway) {
		ip, _ := netip.ParseAddr(r.Service.TaggedAddresses["consul-virtual:"+service].Address)
		if r.Service.Kind == api.ServiceKindTerminatingGateway && mesh.VirtualRange().Contains(ip) {
			return ip
		}
	}
	return netip.Addr{}
}

// takeVirtualIP keeps an address to one owner. It takes one that is only remembered, and yields to a live sidecar.
func takeVirtualIP(found map[string]state.Service, ip netip.Addr, taker string) bool {
	for name, owner := range found {
		if owner.VirtualIP != ip || strings.EqualFold(name, taker) {
			continue
		}
		if len(owner.Providers) > 0 {
			return false
		}
		owner.VirtualIP = netip.Addr{}
		found[name] = owner
	}
	return true
}

// reviewTerminated reports the calls that a terminating gateway cannot carry.
func (b *builder) reviewTerminated(service string, config upstreamConfig) {
	if defaults := b.serviceDefaults(service); defaults.Destination != nil {
		b.report(mesh.Unreachable, named("upstream", service), "it is a Destination, which only a transparent proxy reaches, by its own address",
			"dial that address in transparent mode, or register the service in the catalog")
	}
	if config.tag != "" && len(gatewaysOf(b.r, b.r.Service(service))) > 0 {
		b.report(mesh.Unreachable, named("upstream", service), "xds_tag cannot select instances behind a terminating gateway, so those are left out",
			"use a resolver's subset instead")
	}
}
