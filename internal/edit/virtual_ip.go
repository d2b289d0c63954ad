package edit

import (
	"maps"
	"net/netip"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

const (
	// virtualTag holds a sidecar's or a native instance's virtual IP.
	virtualTag = "consul-virtual"
	// linkTag starts the tag under which a terminating gateway holds that of a linked service.
	linkTag = virtualTag + ":"
)

// virtualIPs hands out addresses as Consul's servers do, but never one that has been freed, which the state does not
// show.
type virtualIPs struct {
	state *state.Reader
	// byService is filled in at first use.
	byService map[string]netip.Addr
	highest   netip.Addr
}

func (v *virtualIPs) load() {
	v.byService = map[string]netip.Addr{}
	for _, service := range v.state.Services() {
		for _, instance := range v.state.Instances(service.Name) {
			for tag, address := range instance.Service.TaggedAddresses {
				linked, isLink := strings.CutPrefix(tag, linkTag)
				if isLink && instance.Service.Kind == api.ServiceKindTerminatingGateway {
					ip, _ := netip.ParseAddr(address.Address)
					v.record(linked, ip)
				}
			}
		}
		v.record(service.Name, service.VirtualIP)
	}
	if !v.highest.IsValid() {
		v.highest = netip.MustParseAddr("240.0.0.0")
	}
}

func (v *virtualIPs) record(service string, ip netip.Addr) {
	if !ip.IsValid() {
		return
	}
	v.byService[state.Fold(service)] = ip
	if v.highest.Less(ip) {
		v.highest = ip
	}
}

// of returns a service's address, and notes a new one.
func (v *virtualIPs) of(service string, w *write) string {
	if v.byService == nil {
		v.load()
	}
	if _, known := v.byService[state.Fold(service)]; !known {
		v.record(service, v.highest.Next())
		w.note("%q is assumed to get the virtual IP %s; Consul may choose another", service, v.highest)
	}
	return v.byService[state.Fold(service)].String()
}

// tag adds the address that the servers put on a sidecar or a native instance.
func (v *virtualIPs) tag(service *api.AgentService, w *write) {
	if destination := state.Destination(service); destination != "" {
		service.TaggedAddresses[virtualTag] = api.ServiceAddress{Address: v.of(destination, w), Port: service.Port}
	}
}

// withLinks returns a terminating gateway with a tag for each service of its entry, and for no other.
func (v *virtualIPs) withLinks(gateway *api.AgentService, c *central, w *write) *api.AgentService {
	entry := entryOf[api.TerminatingGatewayConfigEntry](c, api.TerminatingGateway, gateway.Service)
	if entry == nil || gateway.Kind != api.ServiceKindTerminatingGateway {
		return gateway
	}
	tagged := map[string]api.ServiceAddress{}
	maps.Copy(tagged, gateway.TaggedAddresses)
	maps.DeleteFunc(tagged, func(tag string, _ api.ServiceAddress) bool { return strings.HasPrefix(tag, linkTag) })
	for _, link := range entry.Services {
		tagged[linkTag+link.Name] = api.ServiceAddress{Address: v.of(link.Name, w)}
	}
	if maps.Equal(tagged, gateway.TaggedAddresses) {
		return gateway
	}
	linked := *gateway
	linked.TaggedAddresses = tagged
	return &linked
}

// linkGateways follows the terminating-gateway entries that have been written.
func (a *agents) linkGateways(entries []*write) {
	for _, w := range entries {
		if w.Kind == api.TerminatingGateway && w.changesState() {
			a.catalog.update(state.Fold(w.Name), func(instance *api.ServiceEntry) *api.AgentService {
				return a.virtualIPs.withLinks(instance.Service, a.after, w)
			})
		}
	}
}
