package ads

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/snapshot"
)

// source is everything that one stream may be sent: its node's snapshot, the intentions that it enforces, the
// endpoints that it has asked for, and its own leaves. It belongs to a protocol, whose lock guards it. Its watches
// report to pending, without that lock.
type source struct {
	cache   *snapshot.Cache
	pending *pendingChanges

	// node is the key of the snapshot that the stream should have.
	node nodes.Key
	// watch follows the snapshot in use, and latest is its last value. Current is the one that is being sent, which
	// lags while latest waits for leaves or intentions. All are nil at first.
	watch   *snapshot.Watch[nodes.Snapshot]
	latest  *nodes.Snapshot
	current *nodes.Snapshot
	// lagging is set until latest has become current.
	lagging bool
	// next is the watch that takes over once it is loaded, after node has changed.
	next      *snapshot.Watch[nodes.Snapshot]
	access    *snapshot.AccessWatch
	endpoints map[string]*endpointsWatch
	secrets   *streamSecrets
	agents    agentAsker
	// agent is set while the snapshot has exposed checks whose ports only the agent knows; see agent_paths.go.
	agent *agentWatch
	// members names the clusters that come along with others; see aggregates.go.
	members set
}

// endpointsWatch follows the endpoints that an Assignment describes.
type endpointsWatch struct {
	assignment *nodes.Assignment
	*snapshot.Watch[resource.Resource]
	isClosed bool
	// isPending is set while pendingChanges lists it, whose lock guards this field.
	isPending bool
}

// close does nothing on a nil one.
func (w *endpointsWatch) close() {
	if w != nil {
		w.isClosed = true
		w.Close()
	}
}

func newSource(
	cache *snapshot.Cache, pending *pendingChanges, clientID string, a *admission, roots *rootHolder,
) *source {
	return &source{
		cache:     cache,
		pending:   pending,
		node:      a.node,
		access:    cache.WatchAccess(a.node.String(), pending.accessChanged),
		endpoints: map[string]*endpointsWatch{},
		secrets:   newStreamSecrets(a, roots, pending.leafChanged, cache.Reporter(clientID)),
	}
}

// open starts to load the first snapshot.
func (s *source) open(subs *subscriptions) {
	s.coverNames(subs)
	if !s.isLoading() {
		s.loadNext()
	}
}

// key returns the key of the snapshot that the stream should have, with what it remembers of the current one.
func (s *source) key() nodes.Key { return s.node.After(s.current) }

// isLoading reports whether another snapshot is about to take over.
func (s *source) isLoading() bool { return s.next != nil }

// loadNext starts to load the snapshot of node, in place of any that is still loading.
func (s *source) loadNext() {
	abandoned := s.next
	s.next = s.cache.WatchNode(s.key(), s.pending.replan)
	abandoned.Close()
}

// loadNextAndWake is for a change that comes too late for the current refresh. Another stream may have had that
// snapshot built already, and then no notification comes.
func (s *source) loadNextAndWake() {
	s.loadNext()
	s.pending.replan()
}

// coverNames makes sure that a user-run client's snapshot covers the names that it has subscribed to.
func (s *source) coverNames(subs *subscriptions) {
	if !s.node.IsOwn() {
		return
	}
	var names []string
	for _, t := range []resource.Type{resource.Cluster, resource.Endpoint, resource.Secret} {
		if t == resource.Endpoint || !s.node.OnlyEndpoints {
			names = slices.AppendSeq(names, maps.Keys(subs[t].names))
		}
	}
	names = sortedSet(names)
	var listeners []string
	if s.node.Profile == mesh.Proxyless {
		listeners = slices.Sorted(maps.Keys(subs[resource.Listener].names))
	}
	if !slices.Equal(names, s.node.Asked) || !slices.Equal(listeners, s.node.Listeners) {
		s.node.Asked = names
		s.node.Listeners = listeners
		s.loadNext()
	}
}

// wantAliases asks for a snapshot that also has the names of earlier releases, and reports whether that is news.
func (s *source) wantAliases() bool {
	if s.node.WantsAliases || s.node.IsOwn() {
		return false
	}
	s.node.WantsAliases = true
	s.loadNextAndWake()
	return true
}

// rejectIntentions puts rules that deny everyone in their place.
func (s *source) rejectIntentions(c culprit) {
	s.access.Reject(c.Resource, c.reason)
	s.pending.accessChanged()
}

// updateRejected asks for a snapshot in which some resources have given way to their substitutes, and those that were
// accepted after all need none.
func (s *source) updateRejected(culprits []culprit, accepted []*resource.Resource) {
	if len(culprits) == 0 && len(s.node.Rejected) == 0 {
		return
	}
	rejected := map[string]nodes.Rejection{}
	maps.Copy(rejected, s.node.Rejected)
	for _, c := range culprits {
		rejected[c.Version] = nodes.Rejection{Reason: c.reason}
	}
	for _, r := range accepted {
		delete(rejected, r.Version)
	}
	s.setRejected(rejected)
}

// retryRejected asks for a snapshot that offers again what was rejected. What the last try did not even offer is no
// longer part of the proxy.
func (s *source) retryRejected() {
	rejected := map[string]nodes.Rejection{}
	for version, rejection := range s.node.Rejected {
		if !rejection.Retrying {
			rejection.Retrying = true
			rejected[version] = rejection
		}
	}
	s.setRejected(rejected)
}

func (s *source) setRejected(rejected map[string]nodes.Rejection) {
	if maps.Equal(rejected, s.node.Rejected) {
		return
	}
	if len(rejected) == 0 {
		rejected = nil
	}
	s.node.Rejected = rejected
	s.loadNextAndWake()
}

// refresh moves to the latest snapshot and intentions, and marks what may differ as dirty.
func (s *source) refresh(subs *subscriptions, changed changeFlags) {
	switched := s.isLoading() && s.next.Get() != nil
	if switched {
		s.watch.Close()
		s.watch = s.next
		s.next = nil
	}
	if s.watch == nil {
		return
	}
	isNew := switched || changed.leaves || s.watch.Get() != s.latest
	if isNew {
		s.takeIn(s.watch.Get())
	}
	if isNew || changed.access {
		s.access.Refresh(subs.markDirty)
	}
	if isNew && s.current == nil {
		// What carries intentions need not wait for the first snapshot.
		subs[resource.Endpoint].allDirty = true
	}
	waitsForAgent := s.followAgent()
	// A gateway is sent only the services that its token may write, so its snapshot waits until that is known.
	waits := len(s.secrets.undecided) > 0 || s.access.IsLoading() || s.isLoading() && !s.node.IsOwn()
	if !s.lagging || waits || waitsForAgent {
		return
	}
	s.current = s.latest
	s.lagging = false
	s.pending.served.Store(true)
	if s.access.KeepOnly(s.current.Inbounds) {
		s.access.Refresh(subs.markDirty)
	}
	for t := range subs {
		subs[t].allDirty = true
	}
}

// takeIn asks for the leaves and the intentions that a snapshot names. A service's intentions wait only for its own
// leaf.
func (s *source) takeIn(latest *nodes.Snapshot) {
	s.latest = latest
	s.lagging = true
	s.secrets.obtain(latest.Certificates)
	for _, inbound := range latest.Inbounds {
		if s.secrets.mayActAs(inbound.Service) {
			s.access.Follow(inbound)
		}
	}
	isKnown := slices.Equal(s.secrets.refused, s.node.Refused) && maps.Equal(s.secrets.missing, s.node.MissingCertificates)
	if len(s.secrets.undecided) == 0 && !isKnown {
		s.node.MissingCertificates = s.secrets.missing
		s.node.Refused = s.secrets.refused
		s.loadNextAndWake()
	}
}

// lookUp returns a resource, and starts to watch it if it is endpoints. It returns nil with known set when there is no
// such resource, and with known clear while that is still loading.
func (s *source) lookUp(t resource.Type, name string) (r *resource.Resource, known bool) {
	if s.current == nil {
		return s.lookUpIntentions(t, name)
	}
	r = cmp.Or(s.access.Resource(resource.ID{Type: t, Name: name}), s.current.Resource(t, name))
	if r != nil {
		// It may have taken the place of an Assignment.
		s.release(t, name)
		return r, true
	}
	if assignment, ok := s.current.Assignments[name]; ok && t == resource.Endpoint {
		r = s.watchEndpoints(assignment).Get()
		return r, r != nil
	}
	if leaf, ok := s.secrets.leaves[name]; ok && t == resource.Secret {
		r = leaf.current(name)
		return r, r != nil
	}
	s.release(t, name)
	return nil, !s.isLoading()
}

// lookUpIntentions is lookUp before there is a current snapshot. Only what enforces intentions is known then.
func (s *source) lookUpIntentions(t resource.Type, name string) (r *resource.Resource, known bool) {
	r = s.access.Resource(resource.ID{Type: t, Name: name})
	if r == nil && t == resource.Endpoint {
		assignment := s.latest.Assignments[name]
		if assignment != nil && assignment.Revoke != nil && s.secrets.mayActAs(assignment.Revoke.Service) {
			r = s.watchEndpoints(assignment).Get()
		}
	}
	return r, r != nil
}

// inWildcard reports whether a wildcard subscription covers a name.
func (s *source) inWildcard(t resource.Type, name string) bool {
	return s.current == nil ||
		s.current.InWildcard(t, name) ||
		s.access.Resource(resource.ID{Type: t, Name: name}) != nil ||
		t == resource.Cluster && s.members.has(name)
}

// markWildcard marks the names that a wildcard subscription covers as dirty.
func (s *source) markWildcard(t resource.Type, dirty *set) {
	if s.current != nil {
		dirty.reserve(len(s.current.Resources[t]))
	}
	for id := range s.access.IDs() {
		if id.Type == t {
			dirty.add(id.Name)
		}
	}
	if s.current != nil {
		for name := range s.current.Wildcard(t) {
			dirty.add(name)
		}
	}
}

func (s *source) watchEndpoints(assignment *nodes.Assignment) *endpointsWatch {
	old := s.endpoints[assignment.Name]
	if old != nil && old.assignment == assignment {
		return old
	}
	old.close()
	w := &endpointsWatch{assignment: assignment}
	w.Watch = s.cache.WatchEndpoints(assignment, func() { s.pending.endpointsChanged(w) })
	s.endpoints[assignment.Name] = w
	return w
}

// release stops watching a resource that the client no longer gets.
func (s *source) release(t resource.Type, name string) {
	if t == resource.Endpoint {
		s.endpoints[name].close()
		delete(s.endpoints, name)
	}
}

// changedAt returns when the mirror saw the change that caused the current version of a resource.
func (s *source) changedAt(t resource.Type, name string) time.Time {
	if w, ok := s.endpoints[name]; ok && t == resource.Endpoint {
		return w.Changed()
	}
	if id := (resource.ID{Type: t, Name: name}); s.access.Resource(id) != nil {
		return s.access.Changed(id)
	}
	return s.watch.Changed()
}

// problems returns those of the current snapshot, the intentions, the leaves and the watched endpoints.
func (s *source) problems() []mesh.Problem {
	problems := slices.Concat(s.current.Problems, s.access.Problems(), s.secrets.problems)
	for _, name := range slices.Sorted(maps.Keys(s.endpoints)) {
		problems = append(problems, s.endpoints[name].Problems()...)
	}
	return problems
}

// needsConsul is mesh.Problems.NeedsConsul for the current snapshot and intentions.
func (s *source) needsConsul() (needed, denies bool) {
	neededByProxy, deniedByProxy := s.current.Problems.NeedsConsul()
	neededByAccess, deniedByAccess := s.access.Problems().NeedsConsul()
	return neededByProxy || neededByAccess, deniedByProxy || deniedByAccess
}

func (s *source) close() {
	s.watch.Close()
	s.next.Close()
	s.access.Close()
	s.agent.close()
	s.secrets.report(nil)
	for _, w := range s.endpoints {
		w.close()
	}
}
