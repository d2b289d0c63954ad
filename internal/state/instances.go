package state

import (
	"cmp"
	"maps"
	"reflect"
	"slices"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-memdb"
)

// SetInstances replaces the instances of one service name, and takes ownership of the list. It returns the other names
// under which one of these instances is still stored.
func (s *Store) SetInstances(name string, list []*api.ServiceEntry) (staleNames []string) {
	name = Fold(name)
	s.write(func(txn *memdb.Txn) {
		staleNames = putRegistrations(txn, name, list)
		putInstances(txn, name, list)
	})
	return staleNames
}

// putInstances writes the instances of a name, and updates the summaries and virtual IPs that derive from them.
func putInstances(txn *memdb.Txn, name string, list []*api.ServiceEntry) {
	next := newInstancesRow(name, list)
	old := cmp.Or(first[instancesRow](txn, tableInstances, name), &instancesRow{})
	if len(list) == 0 {
		remove(txn, tableInstances, name)
	} else {
		put(txn, tableInstances, name, next)
	}
	affected := sortedSet(slices.Concat([]string{name}, old.Destinations, next.Destinations))
	providers := map[*instancesRow]bool{}
	for _, service := range affected {
		summarise(txn, service)
		for _, provider := range all[instancesRow](txn, tableInstances, byDestination, service) {
			providers[provider] = true
		}
	}
	ips := slices.Clone(old.VirtualIPs)
	// A late answer for one name may have displaced the address that the service's other names show.
	for provider := range providers {
		ips = append(ips, provider.VirtualIPs...)
	}
	for _, ip := range sortedSet(ips) {
		assignVirtualIP(txn, ip)
	}
}

func newInstancesRow(name string, list []*api.ServiceEntry) *instancesRow {
	r := &instancesRow{
		ID:            name,
		List:          Normalize(list),
		ByDestination: map[string][]*api.ServiceEntry{},
		ByVirtualIP:   map[string][]*api.ServiceEntry{},
	}
	for _, instance := range list {
		destination := Fold(Destination(instance.Service))
		if destination != "" {
			r.ByDestination[destination] = append(r.ByDestination[destination], instance)
		}
		r.HasMeshGateway = r.HasMeshGateway || IsMeshGateway(instance)
		ip := VirtualIP(instance.Service)
		if ip.IsValid() {
			text := ip.String()
			r.ByVirtualIP[text] = append(r.ByVirtualIP[text], instance)
		}
	}
	r.Destinations = slices.Sorted(maps.Keys(r.ByDestination))
	r.VirtualIPs = slices.Sorted(maps.Keys(r.ByVirtualIP))
	return r
}

// putRegistrations replaces the registrations of a name. It returns the other names that hold one of the new ones.
func putRegistrations(txn *memdb.Txn, name string, list []*api.ServiceEntry) (stale []string) {
	gone := map[string]*registrationRow{}
	for _, old := range all[registrationRow](txn, tableRegistrations, byName, name) {
		gone[old.ID] = old
	}
	for _, instance := range list {
		prefix := registrationPrefix(instance.Node.Node, instance.Service.ID)
		r := &registrationRow{
			ID:   prefix + name,
			Name: name,
			Registration: Registration{
				Node:        instance.Node.Node,
				NodeAddress: instance.Node.Address,
				Service:     instance.Service,
				Probes:      ProbesOf(instance.Checks),
			},
		}
		if instance.Service.Kind != api.ServiceKindTypical {
			r.ProxyID = instance.Service.ID
			r.Registration.NodeMeta = instance.Node.Meta
			r.Registration.NodeLocality = instance.Node.Locality
		}
		if gone[r.ID] == nil {
			for _, other := range all[registrationRow](txn, tableRegistrations, byIDPrefix, prefix) {
				stale = append(stale, other.Name)
			}
		}
		delete(gone, r.ID)
		put(txn, tableRegistrations, r.ID, r)
	}
	for _, old := range gone {
		must(txn.Delete(tableRegistrations, old))
	}
	return stale
}

// Normalize sorts a list in place and clears what changes without meaning anything to a proxy, so that equal states
// compare equal.
func Normalize(list []*api.ServiceEntry) []*api.ServiceEntry {
	for _, instance := range list {
		instance.Node.ModifyIndex = 0
		for _, check := range instance.Checks {
			check.Output = ""
			check.ModifyIndex = 0
		}
		slices.SortFunc(instance.Checks, func(a, b *api.HealthCheck) int { return cmp.Compare(a.CheckID, b.CheckID) })
	}
	slices.SortFunc(list, func(a, b *api.ServiceEntry) int {
		return cmp.Or(cmp.Compare(a.Node.Node, b.Node.Node), cmp.Compare(a.Service.ID, b.Service.ID))
	})
	shareUpstreams(list)
	return list
}

// shareUpstreams makes neighbours with equal upstreams use one slice. The upstreams are most of a sidecar's size, and
// mostly the same for all instances of a name.
func shareUpstreams(list []*api.ServiceEntry) {
	var shared []api.Upstream
	for _, instance := range list {
		proxy := instance.Service.Proxy
		if proxy == nil {
			continue
		}
		if !reflect.DeepEqual(proxy.Upstreams, shared) {
			shared = slices.Clone(proxy.Upstreams)
		}
		proxy.Upstreams = shared
	}
}

// Destination returns the service that an instance stands for in the mesh, or "" when it takes no mTLS connections.
func Destination(service *api.AgentService) string {
	switch {
	case service.Kind == api.ServiceKindConnectProxy && service.Proxy != nil:
		return service.Proxy.DestinationServiceName
	case service.Connect != nil && service.Connect.Native:
		return service.Service
	}
	return ""
}

// sortedSet sorts names in place and drops repeats.
func sortedSet(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
