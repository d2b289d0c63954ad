package snapshot

import (
	"cmp"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/translate"
)

// Draft builds resources as a Cache does, for a state that none follows. It shares no lock or goroutine with a Cache,
// and is not safe for concurrent use.
type Draft struct {
	parts partTable
	// kept holds each part, which the table would otherwise forget.
	kept map[*nodes.Part]bool
}

// NewDraft returns a Draft that has built nothing.
func NewDraft() *Draft {
	return &Draft{kept: map[*nodes.Part]bool{}}
}

// Snapshot returns a proxy's resources, but for its endpoints and intentions.
func (d *Draft) Snapshot(proxy mesh.Proxy, node nodes.Key) *nodes.Snapshot {
	s := &nodes.Snapshot{Problems: proxy.Problems}
	d.parts.addParts(s, proxy, node)
	for _, part := range s.Parts {
		d.kept[part] = true
	}
	return s
}

// Endpoints returns those of one cluster. If they cannot be marshalled, the resource has only a name.
func (d *Draft) Endpoints(endpoints mesh.Endpoints, profile mesh.Profile) *resource.Resource {
	built, _ := d.parts.marshal(translate.Endpoints(endpoints, profile))
	return cmp.Or(built, &resource.Resource{Type: resource.Endpoint, Name: endpoints.Name})
}

// Intentions returns the resources that enforce an Inbound's Access.
func (d *Draft) Intentions(inbound mesh.Inbound, access mesh.Access, profile mesh.Profile) *nodes.Part {
	part := d.parts.get(translate.Intentions(inbound, access, profile))
	d.kept[part] = true
	return part
}
