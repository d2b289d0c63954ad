package state

import (
	"maps"

	"github.com/hashicorp/go-memdb"
)

const historyID = "history"

// historyRow says how far each sort of key has come. A fork has none.
type historyRow struct {
	ID string
	// changes counts the commits that changed each sort.
	changes map[Key]uint64
	shared  *sharedMemos
}

// sort returns a key that stands for all of k's topic, or for config entries all of k's kind.
func (k Key) sort() Key {
	if k.topic == topicEntry || k.topic == topicMention {
		return Key{topic: k.topic, scope: k.scope}
	}
	return Key{topic: k.topic}
}

// recordHistory counts a commit of some keys.
func recordHistory(txn *memdb.Txn, keys []Key) {
	last := first[historyRow](txn, tableHistory, historyID)
	if last == nil {
		last = &historyRow{changes: map[Key]uint64{}, shared: &sharedMemos{}}
	}
	next := &historyRow{ID: historyID, changes: maps.Clone(last.changes), shared: last.shared}
	for _, key := range keys {
		next.changes[key.sort()] = last.changes[key.sort()] + 1
	}
	must(txn.Insert(tableHistory, next))
}

// changesOf returns the counts for the sorts of some keys.
func (h *historyRow) changesOf(keys []Key) map[Key]uint64 {
	changes := map[Key]uint64{}
	for _, key := range keys {
		changes[key.sort()] = h.changes[key.sort()]
	}
	return changes
}

func (h *historyRow) agreesWith(changes map[Key]uint64) bool {
	for sort, count := range changes {
		if h.changes[sort] != count {
			return false
		}
	}
	return true
}
