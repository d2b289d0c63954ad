package state

import (
	"reflect"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-memdb"
)

// putEntries replaces the config entries of a kind, and what derives from them.
func putEntries(txn *memdb.Txn, kind string, entries []api.ConfigEntry) {
	gone := map[string]*entryRow{}
	for _, old := range all[entryRow](txn, tableEntries, byKind, kind) {
		gone[old.ID] = old
	}
	for _, entry := range entries {
		delete(gone, entryKey(kind, entry.GetName()).id())
		putEntry(txn, kind, entry)
	}
	for _, old := range gone {
		removeEntry(txn, kind, old.Entry.GetName())
	}
}

func putEntry(txn *memdb.Txn, kind string, entry api.ConfigEntry) {
	entry, newer := SplitEntry(entry)
	next := &entryRow{ID: entryKey(kind, entry.GetName()).id(), Kind: kind, Entry: entry, Newer: newer}
	if !reflect.DeepEqual(first[entryRow](txn, tableEntries, next.ID), next) {
		must(txn.Insert(tableEntries, next))
		putMentions(txn, kind, entry.GetName(), mentionsIn(entry))
	}
}

func removeEntry(txn *memdb.Txn, kind, name string) {
	remove(txn, tableEntries, entryKey(kind, name).id())
	putMentions(txn, kind, name, nil)
	// The entry may be all that kept a departed service's virtual IP.
	summarise(txn, Fold(name))
}

// hasChain reports whether a router, splitter or resolver has a service's name.
func hasChain(txn *memdb.Txn, name string) bool {
	for _, kind := range ChainKinds() {
		if first[entryRow](txn, tableEntries, entryKey(kind, name).id()) != nil {
			return true
		}
	}
	return false
}
