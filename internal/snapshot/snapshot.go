package snapshot

import (
	"iter"
	"maps"
	"reflect"
	"slices"

	"github.com/xds/xds/internal/catalog"
	"github.com/xds/xds/internal/mesh"
)

// Snapshot is one node's configuration at one moment. It is immutable. It only names its clusters' endpoints, and
// never holds a private key.
type Snapshot struct {
	resources    [NumTypes]map[string]*Resource
	assignments  map[string]*Assignment
	problems     []mesh.Problem
	certificates []mesh.Certificate
	// parts keeps the shared resources alive in the Cache's table.
	parts []*part
	// registration is the last one seen, which a deregistered proxy keeps.
	registration *catalog.Registration
	replaced     bool
}

// Assignment names the endpoints of a cluster. Snapshots share equal ones, so pointers can be compared.
type Assignment struct {
	mesh.Assignment
	key string
}

// NewAssignment is for watching endpoints that are in no snapshot.
func NewAssignment(a mesh.Assignment) *Assignment { return &Assignment{a, keyOf(a)} }

// Resource returns a resource, or nil.
func (s *Snapshot) Resource(t Type, name string) *Resource { return s.resources[t][name] }

// Assignment returns what to pass to Cache.WatchEndpoints for an EDS name.
func (s *Snapshot) Assignment(name string) (*Assignment, bool) {
	assignment, ok := s.assignments[name]
	return assignment, ok
}

// Wildcard yields the names that a wildcard subscription covers.
func (s *Snapshot) Wildcard(t Type) iter.Seq[string] {
	return func(yield func(string) bool) {
		for name, r := range s.resources[t] {
			if !r.Lazy && !yield(name) {
				return
			}
		}
		for name := range s.assignments {
			if t != Endpoint {
				return
			}
			if s.resources[t][name] == nil && s.InWildcard(t, name) && !yield(name) {
				return
			}
		}
	}
}

// InWildcard reports whether Wildcard yields a name.
func (s *Snapshot) InWildcard(t Type, name string) bool {
	if _, assigned := s.assignments[name]; assigned && t == Endpoint {
		t = Cluster
	}
	r := s.resources[t][name]
	return r != nil && !r.Lazy
}

// Certificates returns the leaves that a gateway needs besides its own. Its stream must obtain them.
func (s *Snapshot) Certificates() []mesh.Certificate { return s.certificates }

// Problems returns what could not be honoured for this node.
func (s *Snapshot) Problems() []mesh.Problem { return s.problems }

// NeedsConsul reports whether Consul's own xDS would honour something that the snapshot lacks, and whether the snapshot
// denies callers for that reason.
func (s *Snapshot) NeedsConsul() (needed, denies bool) {
	for _, p := range s.problems {
		needed, denies = needed || p.NeedsConsul, denies || p.NeedsConsul && p.Code == mesh.Unenforceable
	}
	return needed, denies
}

// Replaced reports that the proxy's ID now belongs to another service or kind. The snapshot is then empty, and whoever
// asked for it must be authorised again.
func (s *Snapshot) Replaced() bool { return s.replaced }

func (s *Snapshot) equal(other *Snapshot) bool {
	return other != nil && s.replaced == other.replaced && s.registration == other.registration &&
		slices.Equal(s.parts, other.parts) && slices.Equal(s.problems, other.problems) &&
		reflect.DeepEqual(s.certificates, other.certificates) && maps.Equal(s.assignments, other.assignments)
}
