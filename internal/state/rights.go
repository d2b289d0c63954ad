package state

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/hashicorp/go-memdb"
)

// SetRights records what the tokens of one scope may read. Nil forgets the scope.
func (s *Store) SetRights(scope string, rights Rights) {
	key := Key{topic: topicRights, scope: scope}
	if rights == nil {
		s.deleteValue(key)
		return
	}
	s.setValue(key, rights)
}

// Rights returns what the tokens of a scope may read, or nil.
func (r *Reader) Rights(scope string) Rights {
	rights, _ := optional[Rights](r, Key{topic: topicRights, scope: scope})
	return rights
}

// NamesChanged receives when Names may have a new answer. It has one receiver.
func (s *Store) NamesChanged() <-chan struct{} { return s.namesChanged }

// Names returns the sorted, lower-case service names that Rights must cover, by datacenter. The lists are shared and
// must not be changed.
func (s *Store) Names() map[string][]string {
	names := map[string][]string{}
	for key := range s.wanted(func(key Key) bool { return key.topic == topicRemoteName }) {
		names[key.scope] = append(names[key.scope], key.name)
	}
	for _, list := range names {
		slices.Sort(list)
	}
	s.remoteNames.share(names)
	names[""] = s.names.current(s.db)
	return names
}

// remoteNames holds one list of each other datacenter's names for all Rights to share.
type remoteNames struct {
	mu    sync.Mutex
	lists map[string][]string
}

// share puts the lists of the last call in place of those that equal them.
func (n *remoteNames) share(lists map[string][]string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for datacenter, list := range lists {
		if slices.Equal(list, n.lists[datacenter]) {
			lists[datacenter] = n.lists[datacenter]
		}
	}
	n.lists = maps.Clone(lists)
}

// localNames holds one list of the local services' names for all Rights to share.
type localNames struct {
	// outdated is set by each commit that may have changed the names.
	outdated atomic.Bool

	mu   sync.Mutex
	list []string
}

func (n *localNames) current(db *memdb.MemDB) []string {
	n.mu.Lock()
	defer n.mu.Unlock()
	if !n.outdated.Swap(false) {
		return n.list
	}
	var list []string
	for _, r := range all[instancesRow](db.Txn(false), tableInstances, byID) {
		list = append(list, r.ID)
	}
	slices.Sort(list)
	if !slices.Equal(list, n.list) {
		n.list = list
	}
	return n.list
}

func rightsKey(scope, datacenter, service string) Key {
	return Key{topic: topicRights, scope: scope, name: datacenter + "/" + Fold(service)}
}

// rightsIn returns the Rights that a row holds, or nil.
func rightsIn(stored any) Rights {
	r, ok := stored.(*valueRow)
	if !ok {
		return nil
	}
	rights, _ := r.Value.(Rights)
	return rights
}

// rightsDifference returns the keys of the answers that differ.
func rightsDifference(scope string, a, b Rights) []Key {
	var keys []Key
	for _, datacenter := range sortedSet(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b))) {
		for _, name := range a[datacenter].Differences(b[datacenter]) {
			keys = append(keys, rightsKey(scope, datacenter, name))
		}
	}
	return keys
}
