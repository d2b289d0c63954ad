package state

import "strings"

// Key names something that a Reader can read and a commit can change. Readers only compare keys and pass them back.
// The mirror also looks inside the keys of lookups, to learn what to fetch.
type Key struct {
	topic Topic
	// scope narrows a topic: an entry's kind, a registration's node, a remote datacenter, a set of rights.
	scope string
	// name is empty in the key that stands for every name of its topic and scope.
	name string
}

// Topic is the kind of thing that a Key names.
type Topic uint8

const (
	topicInstances Topic = iota
	topicService
	topicRegistration
	topicRegistered
	topicProxyID
	topicEntry
	topicMention
	topicRights
	topicCluster
	topicRoots
	topicIntentionsFiltered
	topicProblem
	topicMeshGateways
	topicPeerings
	topicImports
	topicExportsHidden
	// topicRemoteName is never stored. Wanting it puts a service of another datacenter into Store.Names.
	topicRemoteName

	// The remaining topics are lookups, which are fetched only while they are wanted.

	// TopicHost is the addresses of the hostname Name.
	TopicHost
	// TopicRemote is the instances of the service Name in the datacenter Scope.
	TopicRemote
	// TopicRemoteMesh is the instances that take mTLS calls for the service Name in the datacenter Scope.
	TopicRemoteMesh
	// TopicQuery is the instances that the prepared query Name selects in the datacenter Scope.
	TopicQuery
	// TopicQueryTarget is the service that the same prepared query leads to.
	TopicQueryTarget
	// TopicAgent is the checks of the node Name, from its agent at the address Scope.
	TopicAgent
	// TopicChainIP is the virtual IPs of the discovery chain Name.
	TopicChainIP
	// TopicDatacenters is the names of all datacenters.
	TopicDatacenters
	// TopicFederation is the mesh gateways of all datacenters, as the local servers know them.
	TopicFederation
	// TopicSite is what the datacenter Scope says of itself.
	TopicSite
	// TopicImport is the mesh service Name of the peer Scope.
	TopicImport
	// TopicPlainImport is that service's own instances.
	TopicPlainImport
	// TopicAnyImport is whether any mesh service is imported.
	TopicAnyImport
)

// Topic returns the kind of thing that k names.
func (k Key) Topic() Topic { return k.topic }

// Scope returns where Name applies. Its meaning depends on the Topic.
func (k Key) Scope() string { return k.scope }

// Name returns the name of the thing.
func (k Key) Name() string { return k.name }

// IsAboutItsName is false for a key that stands for what one entry says of another name, such as an intention's source.
func (k Key) IsAboutItsName() bool { return k.topic != topicMention }

// SteersMirror reports whether the mirror acts on demand for this key.
func (k Key) SteersMirror() bool {
	return k.isLookup() || k.topic == topicInstances || k.topic == topicProxyID || k.topic == topicRemoteName
}

func (k Key) isLookup() bool { return k.topic >= TopicHost }

// List returns the key that stands for every name of k's topic and scope, if there is one.
func (k Key) List() (Key, bool) {
	switch k.topic {
	case topicService, topicEntry, topicMention, topicRights, topicProblem:
		return Key{topic: k.topic, scope: k.scope}, true
	default:
		return Key{}, false
	}
}

// id returns the key as a memdb row ID.
func (k Key) id() string { return string(rune('a'+k.topic)) + "\x00" + k.scope + "\x00" + k.name }

// Fold returns the form under which Consul looks up services, nodes and config entries.
func Fold(name string) string { return strings.ToLower(name) }
