package state

import (
	"net/netip"
	"reflect"
	"slices"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-memdb"
)

// summarise derives the Service row of a name from the instances that carry it or stand for it.
func summarise(txn *memdb.Txn, name string) {
	var summary Service
	var earlierTags []RouteTag
	old := first[serviceRow](txn, tableServices, name)
	if old != nil {
		summary.Name = old.Service.Name
		summary.VirtualIP = old.Service.VirtualIP
		earlierTags = old.Service.RouteTags
	}
	own := first[instancesRow](txn, tableInstances, name)
	if own != nil {
		summary.addInstances(own.List)
		summary.RouteTags = routeTags(own.List, earlierTags)
	}
	for _, provider := range all[instancesRow](txn, tableInstances, byDestination, name) {
		summary.Providers = append(summary.Providers, provider.ID)
		for _, instance := range provider.ByDestination[name] {
			summary.addProvider(instance.Service)
		}
	}
	summary.Identities = sortedSet(summary.Identities)
	if len(summary.Identities) > 0 {
		summary.Name = summary.Identities[0]
	}
	slices.SortFunc(summary.Claimed, netip.Addr.Compare)
	summary.Claimed = slices.Compact(summary.Claimed)
	putSummary(txn, name, summary)
}

// addInstances takes in the instances that carry the service's own name. There is at least one.
func (s *Service) addInstances(instances []*api.ServiceEntry) {
	s.Name = instances[0].Service.Service
	s.Registered = true
	for _, instance := range instances {
		if instance.Service.Kind == api.ServiceKindTypical {
			s.Plain = true
		}
		for _, tag := range instance.Service.Tags {
			s.Tags = append(s.Tags, Fold(tag))
		}
	}
	s.Tags = sortedSet(s.Tags)
}

// addProvider takes in a sidecar or native instance of the service.
func (s *Service) addProvider(service *api.AgentService) {
	s.Identities = append(s.Identities, Destination(service))
	ip, err := netip.ParseAddr(service.TaggedAddresses["virtual"].Address)
	if err == nil {
		s.Claimed = append(s.Claimed, ip.Unmap())
	}
	proxy := service.Proxy
	if proxy != nil && proxy.TransparentProxy != nil && proxy.TransparentProxy.DialedDirectly {
		s.Direct = true
	}
}

// putSummary writes a summary, or removes one that has no instances or providers left. A virtual IP outlasts those only
// if a config entry can pass its calls on.
func putSummary(txn *memdb.Txn, name string, summary Service) {
	exists := summary.Registered || len(summary.Providers) > 0 || summary.VirtualIP.IsValid() && hasChain(txn, name)
	if !exists {
		remove(txn, tableServices, name)
		return
	}
	r := &serviceRow{ID: name, Service: summary}
	if summary.VirtualIP.IsValid() {
		r.VirtualIP = summary.VirtualIP.String()
	}
	put(txn, tableServices, name, r)
}

func differsOnlyInTags(c memdb.Change) bool {
	before, wasService := c.Before.(*serviceRow)
	after, isService := c.After.(*serviceRow)
	if !wasService || !isService {
		return false
	}
	retagged := before.Service
	retagged.Tags = after.Service.Tags
	retagged.RouteTags = after.Service.RouteTags
	return reflect.DeepEqual(retagged, after.Service)
}

// assignVirtualIP gives an address one owner. Consul hands a freed address to the next new service, and the mirror
// can see that service before it sees the old one leave, so the latest write wins.
func assignVirtualIP(txn *memdb.Txn, ip string) {
	var latest *api.AgentService
	for _, r := range all[instancesRow](txn, tableInstances, byVirtualIP, ip) {
		for _, instance := range r.ByVirtualIP[ip] {
			if latest == nil || instance.Service.ModifyIndex > latest.ModifyIndex {
				latest = instance.Service
			}
		}
	}
	if latest == nil {
		return
	}
	owner := Fold(Destination(latest))
	for _, former := range all[serviceRow](txn, tableServices, byVirtualIP, ip) {
		if former.ID != owner {
			summary := former.Service
			summary.VirtualIP = netip.Addr{}
			putSummary(txn, former.ID, summary)
		}
	}
	summary := first[serviceRow](txn, tableServices, owner).Service
	summary.VirtualIP = VirtualIP(latest)
	putSummary(txn, owner, summary)
}

// VirtualIP reads the tag that Consul overwrites on sidecars and native instances. Elsewhere anyone can set it.
func VirtualIP(service *api.AgentService) netip.Addr {
	ip, err := netip.ParseAddr(service.TaggedAddresses["consul-virtual"].Address)
	if err != nil || Destination(service) == "" {
		return netip.Addr{}
	}
	return ip.Unmap()
}
