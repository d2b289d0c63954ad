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
		entry, newer := SplitEntry(entry)
		next := &entryRow{ID: entryKey(kind, entry.GetName()).id(), Kind: kind, Entry: entry, Newer: newer}
		old := gone[next.ID]
		delete(gone, next.ID)
		if !reflect.DeepEqual(old, next) {
			must(txn.Insert(tableEntries, next))
			putMentions(txn, kind, entry.GetName(), mentionsIn(entry))
		}
	}
	for _, old := range gone {
		must(txn.Delete(tableEntries, old))
		putMentions(txn, kind, old.Entry.GetName(), nil)
		// The entry may be all that kept a departed service's virtual IP.
		summarise(txn, Fold(old.Entry.GetName()))
	}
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
