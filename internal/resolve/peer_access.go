package resolve

import (
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// peersAccess returns the Access of each peer that may call a service at all: trust follows exports.
func peersAccess(c *consul, to mesh.Callee, problems *mesh.Problems) (peers []mesh.Access) {
	sources := peerSources(c, to.Service)
	if c.state.ExportsHidden() {
		mayAllow := func(i intention) bool { return i.Action != api.IntentionActionDeny }
		if c.cluster.DefaultAllow || slices.ContainsFunc(sources, mayAllow) {
			problems.Add(HiddenExports())
		}
		return nil
	}
	var consumers []string
	for _, arrival := range arrivalsAt(c, to.Service, problems) {
		consumers = append(consumers, arrival.peer)
	}
	slices.Sort(consumers)
	problems.Add(unexportedProblems(sources, consumers)...)
	if len(consumers) == 0 || samenessGroupMayDeny(sources, problems) {
		return nil
	}
	for _, name := range slices.Compact(consumers) {
		from := c.peer(name)
		if !from.isTrusted() {
			problems.Add(from.refusal)
			continue
		}
		if !isDefault(from.Partition) {
			problems.Add(unsupported(mesh.AboutPeer.Named(name), "callers from partitions"))
		}
		access := mesh.Access{TrustDomain: from.TrustDomain, RootPEM: from.RootPEM}
		decide(c, &access, intentionsFrom(c, name, to.Service), to, problems)
		problems.Add(openToPeerProblems(c, name, to.Service)...)
		peers = append(peers, access)
	}
	return peers
}

// peerSources returns the intentions to a service that name a peer or a group of them.
func peerSources(c *consul, service mesh.ServiceID) (found []intention) {
	for _, destination := range entriesTo(c, service) {
		e := destination.read(c)
		for _, source := range orZero(e).Sources {
			if source.Peer != "" || source.SamenessGroup != "" {
				found = append(found, intention{SourceIntention: source, entry: e})
			}
		}
	}
	return found
}

// unexportedProblems reports the intentions of a service's own entry that allow a peer which cannot call it.
func unexportedProblems(sources []intention, consumers []string) (problems mesh.Problems) {
	for _, i := range sources {
		allows := i.Peer != "" && i.Action != api.IntentionActionDeny && i.entry.Name != wildcard
		if allows && !slices.Contains(consumers, foldPeer(i.Peer)) {
			problems.Report(mesh.NotExported, i.subject(),
				"the service is not exported to that peer, so its calls are refused",
				"add the service and the peer to the exported-services entry")
		}
	}
	return problems
}

// samenessGroupMayDeny reports an intention that may deny any peer, since only Consul Enterprise knows the members.
func samenessGroupMayDeny(sources []intention, problems *mesh.Problems) bool {
	for _, i := range sources {
		if i.SamenessGroup != "" && i.Action != api.IntentionActionAllow {
			problems.Add(needsConsul(mesh.SamenessGroupDenies, i.subject(),
				"xds does not know the members of its sameness group, so the callers of every peer are denied",
				"name the peers one by one"))
			return true
		}
	}
	return false
}

// openToPeerProblems reports a deny of * that looks as if it closed a service, while the default opens it to a peer.
func openToPeerProblems(c *consul, peer string, service mesh.ServiceID) (problems mesh.Problems) {
	fromAnyone := func(i intention) bool { return i.Name == wildcard }
	if !c.cluster.DefaultAllow || slices.ContainsFunc(intentionsFrom(c, peer, service), fromAnyone) {
		return nil
	}
	local := intentionsTo(c, service)
	if i := slices.IndexFunc(local, fromAnyone); i >= 0 && local[i].Action != api.IntentionActionAllow {
		problems.Report(mesh.WildcardSkipsPeer, local[i].subject(),
			fmt.Sprintf("a source * covers only local callers, so the default lets every service of the peer %q call %q",
				peer, service.Name),
			fmt.Sprintf(`add the source { Name = "*", Peer = %q }, with the action that you mean`, peer))
	}
	return problems
}
