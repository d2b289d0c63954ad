package nodes

import (
	"iter"
	"maps"
	"reflect"
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
)

// Snapshot is one client's configuration at one moment. Streams share it, so it must not be changed, and it never holds
// a private key.
type Snapshot struct {
	// Resources holds the resources of each type by name.
	Resources [resource.NumTypes]map[string]*resource.Resource
	// Assignments name the endpoints of the clusters. Those are watched apart, so a health change rebuilds no Snapshot.
	Assignments map[string]*Assignment
	// Inbounds name the intentions that it enforces. Those are watched apart too, so a deny waits for no Snapshot.
	Inbounds []*Inbound
	// Certificates are the leaves that a gateway needs besides its own. Its stream must obtain them.
	Certificates []mesh.Certificate
	// AgentXDS is as in mesh.Proxy.
	AgentXDS string
	Problems mesh.Problems
	// Parts are where the Resources come from. The cache forgets a Part that no Snapshot holds.
	Parts []*Part
	// Shared holds what else the cache would forget, and can use for other Snapshots.
	Shared []any
	// Registration is the last one seen, which a deregistered proxy keeps.
	Registration *state.Registration
	// Replaced is set when the proxy's ID now belongs to another service or kind. The Snapshot is then empty, and
	// whoever asked for it must be authorised again.
	Replaced bool
}

// Part is a translate.Part that has been built. Snapshots share equal ones, so pointers can be compared.
type Part struct {
	Resources []*resource.Resource
	Problems  []mesh.Problem
	// Invalid is set when one of its resources failed validation, and is missing.
	Invalid bool
}

// Assignment names the endpoints of a cluster. Snapshots share equal ones, so pointers can be compared.
type Assignment struct {
	mesh.Assignment
	// Profile is that of the clients which get the endpoints.
	Profile mesh.Profile
	// Digest is equal for equal Assignments of one Profile.
	Digest string
}

// Inbound names the intentions of a service behind a proxy. Snapshots share equal ones, so pointers can be compared.
type Inbound struct {
	mesh.Inbound
	// Profile and Digest are as in an Assignment.
	Profile mesh.Profile
	Digest  string
}

// Resource returns a resource, or nil.
func (s *Snapshot) Resource(t resource.Type, name string) *resource.Resource {
	return s.Resources[t][name]
}

// Wildcard yields the names that a wildcard subscription covers.
func (s *Snapshot) Wildcard(t resource.Type) iter.Seq[string] {
	return func(yield func(string) bool) {
		for name, r := range s.Resources[t] {
			if !r.Lazy && !yield(name) {
				return
			}
		}
		if t != resource.Endpoint {
			return
		}
		for name := range s.Assignments {
			if s.Resources[t][name] == nil && s.InWildcard(t, name) && !yield(name) {
				return
			}
		}
	}
}

// InWildcard reports whether Wildcard yields a name.
func (s *Snapshot) InWildcard(t resource.Type, name string) bool {
	if t == resource.Endpoint && s.Assignments[name] != nil {
		// Endpoints are as lazy as their cluster.
		t = resource.Cluster
	}
	r := s.Resources[t][name]
	return r != nil && !r.Lazy
}

// Equal reports whether nothing has changed between two Snapshots of one cache. The other may be nil.
func (s *Snapshot) Equal(other *Snapshot) bool {
	return other != nil &&
		s.Replaced == other.Replaced &&
		s.AgentXDS == other.AgentXDS &&
		s.Registration == other.Registration &&
		slices.Equal(s.Parts, other.Parts) &&
		slices.Equal(s.Inbounds, other.Inbounds) &&
		slices.Equal(s.Problems, other.Problems) &&
		maps.Equal(s.Assignments, other.Assignments) &&
		reflect.DeepEqual(s.Certificates, other.Certificates)
}
