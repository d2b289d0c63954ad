package state

import "slices"

// SetRights records what the tokens of one scope may read. Nil forgets the scope.
func (s *Store) SetRights(scope string, rights Rights) {
	key := Key{topic: topicRights, scope: scope}
	if rights == nil {
		s.deleteValue(key)
		return
	}
	s.setValue(key, rights)
}

// NamesChanged receives when Names may have a new answer. It has one receiver.
func (s *Store) NamesChanged() <-chan struct{} { return s.namesChanged }

// Names returns the sorted, lower-case service names that Rights must cover, by datacenter.
func (s *Store) Names() map[string][]string {
	txn := s.db.Txn(false)
	names := map[string][]string{"": nil}
	for _, r := range all[instancesRow](txn, tableInstances, byID) {
		names[""] = append(names[""], r.ID)
	}
	for key := range s.wanted(func(key Key) bool { return key.topic == topicRemoteName }) {
		names[key.scope] = append(names[key.scope], key.name)
	}
	for _, list := range names {
		slices.Sort(list)
	}
	return names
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

// rightsDifference returns the keys of the answers in a that b lacks or contradicts.
func rightsDifference(scope string, a, b Rights) []Key {
	var keys []Key
	for datacenter, names := range a {
		for name, allowed := range names {
			other, known := b[datacenter][name]
			if !known || other != allowed {
				keys = append(keys, rightsKey(scope, datacenter, name))
			}
		}
	}
	return keys
}
