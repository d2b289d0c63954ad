package state

import "slices"

// NamesChanged receives when Names may have a new answer. It has one listener.
func (s *Store) NamesChanged() <-chan struct{} { return s.renamed }

// Names returns the sorted, lower-case service names that Rights must cover, by datacenter.
func (s *Store) Names() map[string][]string {
	txn := s.db.Txn(false)
	names := map[string][]string{"": nil}
	for _, r := range all[instancesRow](txn, tableInstances, byID) {
		names[""] = append(names[""], r.ID)
	}
	for key := range s.wanted(topicRemoteName, topicRemoteName) {
		names[key.scope] = append(names[key.scope], key.name)
	}
	for _, list := range names {
		slices.Sort(list)
	}
	return names
}

func rightsKey(scope, datacenter, service string) Key {
	return Key{topic: topicRights, scope: scope, name: datacenter + "/" + fold(service)}
}

// rightsDifference returns the keys of the answers in a that b lacks or contradicts.
func rightsDifference(scope string, a, b Rights) []Key {
	var keys []Key
	for datacenter, names := range a {
		for name, allowed := range names {
			if other, ok := b[datacenter][name]; !ok || other != allowed {
				keys = append(keys, rightsKey(scope, datacenter, name))
			}
		}
	}
	return keys
}
