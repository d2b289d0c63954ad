package resolve

import (
	"fmt"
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

// namedAddress is where a gateway binds. A terminating or mesh gateway names its listener after it.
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
		for _, tag := range sortedKeys(p.Service.TaggedAddresses) {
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

// bindGateway reserves the addresses of a gateway that has one port for all its services.
func bindGateway(
	p *registered, reserved *reservations, subject mesh.Subject, problems *mesh.Problems,
) (bound []namedAddress) {
	for _, at := range gatewayAddresses(p, problems) {
		address := mesh.Address{IP: at.AddrPort}
		if at.Port() == 0 {
			problems.Report(mesh.NoPort, subject,
				fmt.Sprintf("its address %s has no port from 1 to 65535", at.Addr()),
				"register it with a port")
			continue
		}
		// An address that an earlier one covers is no mistake.
		if reserved.overlapping(address) == nil && reserved.bind(address, subject, problems) {
			bound = append(bound, at)
		}
	}
	return bound
}

// gatewayListener chooses among some chains by SNI, and counts the connections that none takes under a prefix.
func gatewayListener(p *registered, at namedAddress, chains []mesh.Chain, refusedPrefix string) mesh.Listener {
	address := mesh.Address{IP: at.AddrPort}
	return mesh.Listener{
		Name:     listenerName(at.name, address),
		Address:  address,
		Dispatch: mesh.ByServerName,
		// With the last chain the port is open before there is any other, so that the gateway's own check passes.
		Chains:    append(slices.Clip(chains), refusingChain(p, refusedPrefix)),
		Keepalive: p.config.keepalive,
		AccessLog: p.accessLog,
	}
}

// isPlainServerName is false for a name that a listener would take for a pattern, or that could be that of a cluster
// with a prefix.
func isPlainServerName(name string) bool { return name != "" && !strings.ContainsAny(name, "*~") }

// portOrZero keeps a number that is out of range from wrapping around to some other port.
func portOrZero(port int) uint16 {
	if !mesh.IsPort(port) {
		return 0
	}
	return uint16(port)
}

// subsetTargets returns a service's instances and each of its subsets, by SNI.
func subsetTargets(c *consul, service mesh.ServiceID, problems *mesh.Problems) map[string]mesh.Target {
	targets := map[string]mesh.Target{}
	targets[c.sni(subsetID{service: service})] = mesh.Target{Service: service.Folded()}
	chain := discoveryChain{consul: c, problems: problems}
	resolver := c.serviceResolver(service)
	for _, name := range sortedKeys(resolver.Subsets) {
		id := subsetID{service: service, subset: name}
		if chain.chooseSubset(id, resolver).broken {
			continue
		}
		subset := resolver.Subsets[name]
		targets[c.sni(id)] = mesh.Target{
			Service:     service.Folded(),
			Filter:      subset.Filter,
			OnlyPassing: subset.OnlyPassing,
		}
		if name == resolver.DefaultSubset {
			targets[c.sni(subsetID{service: service})] = targets[c.sni(id)]
		}
	}
	return targets
}
