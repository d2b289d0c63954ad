package state

import (
	"net/netip"
	"slices"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-memdb"

	"github.com/xds/xds/internal/mesh"
)

// summarise derives the Service row of a name from the instances that carry it or stand for it.
func summarise(txn *memdb.Txn, name string) {
	var summary Service
	if old := first[serviceRow](txn, tableServices, name); old != nil {
		summary.Name, summary.VirtualIP = old.Service.Name, old.Service.VirtualIP
	}
	if own := first[instancesRow](txn, tableInstances, name); own != nil {
		summary.Name, summary.Registered = own.List[0].Service.Service, true
		for _, instance := range own.List {
			summary.Plain = summary.Plain || instance.Service.Kind == api.ServiceKindTypical
			for _, tag := range instance.Service.Tags {
				summary.Tags = append(summary.Tags, fold(tag))
			}
		}
		summary.Tags = sortedSet(summary.Tags)
	}
	for _, provider := range all[instancesRow](txn, tableInstances, byDestination, name) {
		summary.Providers = append(summary.Providers, provider.ID)
		for _, instance := range provider.List {
			if fold(Destination(instance.Service)) == name {
				summary.addProvider(instance.Service)
			}
		}
	}
	if summary.Identities = sortedSet(summary.Identities); len(summary.Identities) > 0 {
		summary.Name = summary.Identities[0]
	}
	slices.SortFunc(summary.Claimed, netip.Addr.Compare)
	summary.Claimed = slices.Compact(summary.Claimed)
	putSummary(txn, name, summary)
}

func (s *Service) addProvider(service *api.AgentService) {
	s.Identities = append(s.Identities, Destination(service))
	if ip, err := netip.ParseAddr(service.TaggedAddresses["virtual"].Address); err == nil {
		s.Claimed = append(s.Claimed, ip.Unmap())
	}
	if p := service.Proxy; p != nil && p.TransparentProxy != nil && p.TransparentProxy.DialedDirectly {
		s.Direct = true
	}
}

func putSummary(txn *memdb.Txn, name string, summary Service) {
	r := &serviceRow{ID: name, Service: summary}
	if summary.VirtualIP.IsValid() {
		r.VirtualIP = summary.VirtualIP.String()
	} else if !summary.Registered && len(summary.Providers) == 0 {
		remove(txn, tableServices, name)
		return
	}
	put(txn, tableServices, name, r)
}

// settleVirtualIP gives an address one owner. Consul hands a freed address to the next new service, and the mirror
// can see that service before it sees the old one leave, so the latest write wins.
func settleVirtualIP(txn *memdb.Txn, ip string) {
	var latest *api.AgentService
	for _, r := range all[instancesRow](txn, tableInstances, byVirtualIP, ip) {
		for _, instance := range r.List {
			if s := instance.Service; virtualIP(s).String() == ip && (latest == nil || s.ModifyIndex > latest.ModifyIndex) {
				latest = s
			}
		}
	}
	if latest == nil {
		return
	}
	owner := fold(Destination(latest))
	for _, former := range all[serviceRow](txn, tableServices, byVirtualIP, ip) {
		if summary := former.Service; former.ID != owner {
			summary.VirtualIP = netip.Addr{}
			putSummary(txn, former.ID, summary)
		}
	}
	summary := first[serviceRow](txn, tableServices, owner).Service
	summary.VirtualIP = virtualIP(latest)
	putSummary(txn, owner, summary)
}

// virtualIP reads the tag that Consul overwrites on sidecars and native instances. Elsewhere anyone can set it.
func virtualIP(service *api.AgentService) netip.Addr {
	ip, err := netip.ParseAddr(service.TaggedAddresses["consul-virtual"].Address)
	if err != nil || !mesh.VirtualRange().Contains(ip) || Destination(service) == "" {
		return netip.Addr{}
	}
	return ip
}
