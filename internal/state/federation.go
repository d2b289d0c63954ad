package state

import (
	"github.com/hashicorp/consul/api"
)

// Site is what another datacenter says of itself.
type Site struct {
	// Hidden is set when it shows the mirror's token nothing.
	Hidden bool
	// Gateways holds the lower-case service names of its mesh gateways.
	Gateways []string
}

// Federation holds the mesh gateways of each datacenter.
type Federation = map[string][]*api.ServiceEntry

// IsMeshGateway reports whether an instance is one.
func IsMeshGateway(instance *api.ServiceEntry) bool {
	return instance.Service.Kind == api.ServiceKindMeshGateway
}

// MeshGateways returns those of the local datacenter, with their health.
func (r *Reader) MeshGateways() (gateways []*api.ServiceEntry) {
	r.record(Key{topic: topicMeshGateways})
	for _, found := range all[instancesRow](r.txn, tableInstances, byMeshGateway, true) {
		// Reading by name asks the mirror to watch it.
		for _, instance := range r.Instances(found.ID) {
			if IsMeshGateway(instance) {
				gateways = append(gateways, instance)
			}
		}
	}
	return gateways
}

// Datacenters returns the sorted names of those that the local servers have joined, with their own.
func (r *Reader) Datacenters() Lookup[[]string] {
	return settled[[]string](r, Key{topic: TopicDatacenters})
}

// Federation returns the gateways that the local servers know of. It needs no other datacenter to answer.
func (r *Reader) Federation() Lookup[Federation] {
	return settled[Federation](r, Key{topic: TopicFederation})
}

// Site asks another datacenter about itself.
func (r *Reader) Site(datacenter string) Lookup[Site] {
	return required[Lookup[Site]](r, Key{topic: TopicSite, scope: datacenter})
}
