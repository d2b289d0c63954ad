package state

import (
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"
)

// Changes are writes that Consul has not made.
type Changes struct {
	// Entries replace those of their kind and name.
	Entries []api.ConfigEntry
	// Deleted are entries of the View.
	Deleted []api.ConfigEntry
	// Instances replace all instances of some service names. With takes ownership of the lists and sorts what they hold,
	// so an instance of a View must be copied first.
	Instances map[string][]*api.ServiceEntry
	// Rights are by scope.
	Rights map[string]Rights
}

// With returns the state as it would be after some changes, and the keys that differ. It shares all other rows with v,
// and takes no lock of the Store, which never learns of it.
func (v View) With(changes Changes) (View, []Key) {
	db := v.db.Snapshot()
	txn := db.Txn(true)
	txn.TrackChanges()
	for _, entry := range changes.Entries {
		putEntry(txn, entry.GetKind(), entry)
	}
	for _, entry := range changes.Deleted {
		removeEntry(txn, entry.GetKind(), entry.GetName())
	}
	for _, name := range slices.Sorted(maps.Keys(changes.Instances)) {
		putRegistrations(txn, Fold(name), changes.Instances[name])
		putInstances(txn, Fold(name), changes.Instances[name])
	}
	for scope, rights := range changes.Rights {
		putValue(txn, Key{topic: topicRights, scope: scope}, rights)
	}
	keys := keysOf(txn.Changes())
	remove(txn, tableHistory, historyID)
	txn.Commit()
	return viewOf(db), keys
}
