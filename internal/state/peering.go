package state

import (
	"net/netip"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-memdb"

	"github.com/xds/xds/internal/mesh"
)

// Peerings are the clusters that this one is peered with.
type Peerings struct {
	// List has the oldest first.
	List []Peering
	// Hidden is set while the mirror's token may not list them, and Err while Consul has never done so for another
	// reason.
	Hidden bool
	Err    string
}

// Known reports whether List is complete.
func (p Peerings) Known() bool { return !p.Hidden && p.Err == "" }

// Peering is one of those.
type Peering struct {
	// Name is in lower case.
	Name  string
	State api.PeeringState
	// TrustDomain and RootPEM are empty until the peer has told them.
	TrustDomain string
	RootPEM     string
	// Partition is the peer's, in Consul Enterprise.
	Partition string
	// ServerName and ServerAddresses are set on the side that dials.
	ServerName      string
	ServerAddresses []string
}

// Imports holds the sorted, lower-case names of the services that each peer exports to this cluster.
type Imports = map[string][]string

// Import is a mesh service of a peer.
type Import struct {
	// Instances are the peer's mesh gateways.
	Instances []*api.ServiceEntry
	VirtualIP netip.Addr
	// PeerMeta outlasts the instances.
	PeerMeta PeerMeta
}

// PeerMeta is what the exporter says that callers must send, expect and speak. The api module lacks it.
type PeerMeta struct {
	SNI       []string
	SPIFFEIDs []string `json:"SpiffeID"`
	Protocol  string
}

// SetPeerings replaces the peerings, and what is imported through them.
func (s *Store) SetPeerings(peerings Peerings, imports Imports) {
	s.write(func(txn *memdb.Txn) {
		putValue(txn, Key{topic: topicPeerings}, peerings)
		putValue(txn, Key{topic: topicImports}, imports)
	})
}

// SetExportsHidden records whether ACLs may hide an exported-services entry from the mirror.
func (s *Store) SetExportsHidden(hidden bool) { s.setValue(Key{topic: topicExportsHidden}, hidden) }

// Peerings returns them all.
func (r *Reader) Peerings() Peerings {
	peerings, _ := optional[Peerings](r, Key{topic: topicPeerings})
	return peerings
}

// Imports returns the names of the imported services. It is empty unless the Peerings are Known.
func (r *Reader) Imports() Imports {
	imports, _ := optional[Imports](r, Key{topic: topicImports})
	return imports
}

// AnyImport reports whether a mesh service is imported. It works without the Peerings, but is a minute behind.
func (r *Reader) AnyImport() Lookup[bool] { return settled[bool](r, Key{topic: TopicAnyImport}) }

// ExportsHidden reports whether there may be exports that Entry does not return.
func (r *Reader) ExportsHidden() bool {
	hidden, _ := optional[bool](r, Key{topic: topicExportsHidden})
	return hidden
}

// Import returns a mesh service of a peer.
func (r *Reader) Import(service mesh.ServiceID) Lookup[Import] {
	return settled[Import](r, importKey(TopicImport, service))
}

func importKey(topic Topic, service mesh.ServiceID) Key {
	return Key{topic: topic, scope: service.Peer, name: Fold(service.Name)}
}
