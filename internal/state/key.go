package state

import "strings"

// Key names something that a Reader can read and a commit can change. Callers only compare keys and pass them back.
type Key struct {
	topic topic
	// scope narrows a topic: an entry's kind, a registration's node, a remote datacenter, a set of rights.
	scope string
	// name is empty in the key that stands for every name of its topic and scope.
	name string
}

type topic uint8

const (
	topicInstances topic = iota
	topicService
	topicRegistration
	topicRegistered
	topicProxyID
	topicEntry
	topicRights
	topicCluster
	topicRoots
	topicIntentionsFiltered
	// topicRemoteName is never stored. Wanting it puts a service of another datacenter into Store.Names.
	topicRemoteName
	// The rest are fetched only while they are wanted.
	topicHost
	topicRemote
	topicRemoteMesh
	topicQuery
	topicQueryTarget
	topicAgent
	topicChainIP
)

// everyName returns the key that changes whenever a key of the same topic and scope does.
func (k Key) everyName() Key { return Key{topic: k.topic, scope: k.scope} }

// listable reports whether commits announce everyName for this key.
func (k Key) listable() bool {
	return k.topic == topicService || k.topic == topicEntry || k.topic == topicRights
}

func (k Key) id() string { return string(rune('a'+k.topic)) + "\x00" + k.scope + "\x00" + k.name }

// fold gives the form under which Consul looks up services, nodes and config entries.
func fold(name string) string { return strings.ToLower(name) }

// SteersMirror reports whether the Mirror acts on demand for this key.
func (k Key) SteersMirror() bool {
	return k.topic == topicInstances || k.topic == topicProxyID || k.topic >= topicRemoteName
}
