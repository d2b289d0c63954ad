package mesh

import (
	"cmp"
	"strings"
)

// MaxNameBytes bounds the name of a service that a proxy acts as, which goes into URLs, certificates and logs.
const MaxNameBytes = 1024

// ServiceID names a service. Two services with one name are still two if they differ in peer or datacenter, and must
// never get each other's rights or endpoints. The zero ServiceID names none.
type ServiceID struct {
	// Peer is the cluster that exports the service. It is in lower case, and empty for this cluster.
	Peer string
	// Datacenter is empty for the local one.
	Datacenter string
	Name       string
}

// Local returns the ID of a service in the local datacenter.
func Local(name string) ServiceID { return ServiceID{Name: name} }

// IsZero reports whether the ID names no service.
func (s ServiceID) IsZero() bool { return s.Name == "" }

// IsLocal reports whether the service is in the local catalog.
func (s ServiceID) IsLocal() bool { return s.Peer == "" && s.Datacenter == "" }

// Folded returns the ID in lower case. Consul finds a service in any letter case, but certificates keep theirs.
func (s ServiceID) Folded() ServiceID {
	s.Name = strings.ToLower(s.Name)
	return s
}

// Compare orders IDs by name first.
func (s ServiceID) Compare(other ServiceID) int {
	return cmp.Or(
		cmp.Compare(s.Name, other.Name),
		cmp.Compare(s.Datacenter, other.Datacenter),
		cmp.Compare(s.Peer, other.Peer),
	)
}

// IsLikeDNSName reports a lower-case name such as api.service.consul. It ignores the domain, which only Consul knows.
func IsLikeDNSName(name string) bool {
	return strings.Contains(name, ".service.") || strings.Contains(name, ".virtual.")
}
