package state

import (
	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-memdb"
)

// Mention is what one config entry says about another service than its own. A reader that finds entries by the service
// that they mention does not depend on all the rest.
type Mention struct {
	// Entry is the entry's name.
	Entry string
	// Sources are the sources of a service-intentions entry that have the service's name.
	Sources []*api.SourceIntention
	// Namespaces holds that of each link by which a terminating-gateway entry names the service.
	Namespaces []string
}

// Mentions returns the entries of a kind that name a service or *, by their own lower-case names. A router, splitter or
// resolver names the services to which it passes calls, and a route its gateways.
func (r *Reader) Mentions(kind, service string) map[string]Mention {
	key := Key{topic: topicMention, scope: kind, name: Fold(service)}
	mentions, known := r.rows[key].(map[string]Mention)
	if known {
		r.count(key)
		return mentions
	}
	r.record(key)
	for _, found := range all[mentionRow](r.txn, tableMentions, byIDPrefix, key.id()+"\x00") {
		if mentions == nil {
			mentions = map[string]Mention{}
		}
		mentions[Fold(found.Mention.Entry)] = found.Mention
	}
	r.rows[key] = mentions
	return mentions
}

// putMentions replaces the mentions in one entry. They are by lower-case service name.
func putMentions(txn *memdb.Txn, kind, entryName string, mentions map[string]Mention) {
	entryID := entryKey(kind, entryName).id()
	for _, old := range all[mentionRow](txn, tableMentions, byEntry, entryID) {
		if _, kept := mentions[old.Key.name]; !kept {
			must(txn.Delete(tableMentions, old))
		}
	}
	for service, mention := range mentions {
		mention.Entry = entryName
		key := Key{topic: topicMention, scope: kind, name: service}
		id := key.id() + "\x00" + Fold(entryName)
		put(txn, tableMentions, id, &mentionRow{ID: id, EntryID: entryID, Key: key, Mention: mention})
	}
}

func mentionsIn(entry api.ConfigEntry) map[string]Mention {
	mentions := map[string]Mention{}
	switch entry := entry.(type) {
	case *api.ServiceIntentionsConfigEntry:
		for _, source := range entry.Sources {
			name := Fold(source.Name)
			mentions[name] = Mention{Sources: append(mentions[name].Sources, source)}
		}
	case *api.TerminatingGatewayConfigEntry:
		for _, link := range entry.Services {
			name := Fold(link.Name)
			mentions[name] = Mention{Namespaces: append(mentions[name].Namespaces, link.Namespace)}
		}
	case *api.HTTPRouteConfigEntry:
		for _, parent := range entry.Parents {
			mentions[Fold(parent.Name)] = Mention{}
		}
	case *api.TCPRouteConfigEntry:
		for _, parent := range entry.Parents {
			mentions[Fold(parent.Name)] = Mention{}
		}
	default:
		for _, name := range nextServices(entry) {
			if name != "" {
				mentions[Fold(name)] = Mention{}
			}
		}
	}
	return mentions
}

// nextServices returns the names to which a part of a discovery chain passes calls. Its own name is "".
func nextServices(entry api.ConfigEntry) (names []string) {
	switch entry := entry.(type) {
	case *api.ServiceRouterConfigEntry:
		for _, route := range entry.Routes {
			if route.Destination != nil {
				names = append(names, route.Destination.Service)
			}
		}
	case *api.ServiceSplitterConfigEntry:
		for _, split := range entry.Splits {
			names = append(names, split.Service)
		}
	case *api.ServiceResolverConfigEntry:
		if entry.Redirect != nil {
			names = append(names, entry.Redirect.Service)
		}
		for _, failover := range entry.Failover {
			names = append(names, failover.Service)
			for _, target := range failover.Targets {
				names = append(names, target.Service)
			}
		}
	}
	return names
}
