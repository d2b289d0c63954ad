package state

import "github.com/hashicorp/consul/api"

// row is a stored value. Rows are never changed in place.
type row interface {
	// keys returns the keys that change with the row.
	keys() []Key
}

// instancesRow holds the instances of one service, with their health. Its ID is the lower-case name.
type instancesRow struct {
	ID   string
	List []*api.ServiceEntry
	// Destinations are the services that these instances stand for in the mesh.
	Destinations []string
	VirtualIPs   []string
	// ByDestination and ByVirtualIP hold the instances behind each of those, since one name may stand for thousands.
	ByDestination map[string][]*api.ServiceEntry
	ByVirtualIP   map[string][]*api.ServiceEntry
	// HasMeshGateway is set when one of them is a mesh gateway.
	HasMeshGateway bool
}

func (r *instancesRow) keys() []Key {
	if r.HasMeshGateway {
		return []Key{{topic: topicInstances, name: r.ID}, {topic: topicMeshGateways}}
	}
	return []Key{{topic: topicInstances, name: r.ID}}
}

// serviceRow holds the summary of one service. Its ID is the lower-case name.
type serviceRow struct {
	ID        string
	VirtualIP string
	Service   Service
}

func (r *serviceRow) keys() []Key { return []Key{{topic: topicService, name: r.ID}} }

// registrationRow holds one instance, without its health.
type registrationRow struct {
	// ID includes Name: an instance that moves to another name exists under both until both are refetched.
	ID   string
	Name string
	// ProxyID is empty for an instance that is no proxy.
	ProxyID      string
	Registration Registration
}

func (r *registrationRow) keys() []Key {
	keys := []Key{
		registrationKey(r.Registration.Node, r.Registration.Service.ID),
		{topic: topicRegistered, name: r.Name},
	}
	if r.ProxyID != "" {
		keys = append(keys, Key{topic: topicProxyID, name: r.ProxyID})
	}
	return keys
}

func registrationKey(node, id string) Key {
	return Key{topic: topicRegistration, scope: Fold(node), name: Fold(id)}
}

// registrationPrefix starts the ID of every row of one instance.
func registrationPrefix(node, id string) string { return registrationKey(node, id).id() + "\x00" }

// entryRow holds one config entry.
type entryRow struct {
	ID    string
	Kind  string
	Entry api.ConfigEntry
	Newer []NewerField
}

func (r *entryRow) keys() []Key { return []Key{entryKey(r.Kind, r.Entry.GetName())} }

func entryKey(kind, name string) Key { return Key{topic: topicEntry, scope: kind, name: Fold(name)} }

// mentionRow holds what one config entry says about one service.
type mentionRow struct {
	ID      string
	EntryID string
	Key     Key
	Mention Mention
}

func (r *mentionRow) keys() []Key { return []Key{r.Key} }

// valueRow holds anything that is found by its Key alone, such as the roots or a lookup.
type valueRow struct {
	ID    string
	Key   Key
	Value any
}

func (r *valueRow) keys() []Key { return []Key{r.Key} }
