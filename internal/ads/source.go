package ads

import (
	"maps"
	"slices"

	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/snapshot"
)

// source is everything that one stream may be sent: its node's snapshot, the endpoints that it has asked for, and its
// own leaves. Apart from its inbox, stream.mu guards it.
type source struct {
	cache *snapshot.Cache
	inbox *inbox

	node    nodes.Key
	watch   *snapshot.Watch[nodes.Snapshot]
	current *nodes.Snapshot
	// next is the watch that takes over once it is loaded, after a user-run Envoy has asked for other names.
	next      *snapshot.Watch[nodes.Snapshot]
	endpoints map[string]endpointsWatch
	keys      *keyring
}

type endpointsWatch struct {
	assignment *nodes.Assignment
	*snapshot.Watch[resource.Resource]
}

// ask makes sure that a user-run Envoy's snapshot covers the names that it has subscribed to.
func (s *source) ask(subs *[resource.NumTypes]subscription) {
	var names []string
	for _, t := range []resource.Type{resource.Cluster, resource.Endpoint, resource.Secret} {
		names = slices.AppendSeq(names, maps.Keys(subs[t].names))
	}
	slices.Sort(names)
	if names = slices.Compact(names); !slices.Equal(names, s.node.Asked) {
		s.node.Asked = names
		s.follow()
	}
}

func (s *source) follow() {
	abandoned := s.next
	s.next = s.cache.WatchNode(s.node.After(s.current), s.inbox.poke)
	abandoned.Close()
}

// maxRejections bounds what a client that rejects everything can make us remember.
const maxRejections = 64

// reject asks for a snapshot in which a resource has given way to its fallback.
func (s *source) reject(r *resource.Resource, reason string) {
	if slices.ContainsFunc(s.node.Rejected, func(known nodes.Rejection) bool { return known.Version == r.Version }) {
		return
	}
	kept := s.node.Rejected[max(len(s.node.Rejected)-maxRejections+1, 0):]
	s.node.Rejected = append(slices.Clip(kept), nodes.Rejection{Version: r.Version, Reason: reason})
	s.follow()
	s.inbox.poke()
}

// refresh moves to the latest snapshot, and reports whether anything must be compared again.
func (s *source) refresh(leavesChanged bool) bool {
	switched := s.next != nil && s.next.Get() != nil
	if switched {
		s.watch.Close()
		s.watch, s.next = s.next, nil
	}
	if s.watch == nil || s.watch.Get() == s.current && !switched && !leavesChanged {
		return false
	}
	// A gateway is sent only the services that its token may write, so its snapshot waits until that is known.
	latest := s.watch.Get()
	refused, decided := s.keys.obtain(latest.Certificates)
	if decided && !slices.Equal(refused, s.node.Refused) {
		s.node.Refused = refused
		s.follow()
		// Another stream may have had that snapshot built already, and then no notification comes.
		s.inbox.poke()
	}
	if !decided || s.next != nil && !s.node.IsOwn() {
		return false
	}
	s.current = latest
	return true
}

// lookUp returns a resource, or nil with known set when there is no such resource.
func (s *source) lookUp(t resource.Type, name string) (r *resource.Resource, known bool) {
	if r := s.current.Resource(t, name); r != nil {
		return r, true
	}
	if assignment := s.current.Assignments[name]; assignment != nil && t == resource.Endpoint {
		r = s.watchEndpoints(assignment).Get()
		return r, r != nil
	}
	if leaf := s.keys.leaves[name]; leaf != nil && t == resource.Secret {
		r = leaf.current(name)
		return r, r != nil
	}
	s.release(t, name)
	return nil, s.next == nil
}

func (s *source) watchEndpoints(assignment *nodes.Assignment) endpointsWatch {
	name := assignment.Name
	w, ok := s.endpoints[name]
	if !ok || w.assignment != assignment {
		w.Close()
		w = endpointsWatch{assignment, s.cache.WatchEndpoints(assignment, func() { s.inbox.endpointsChanged(name, assignment.Revoke != nil) })}
		s.endpoints[name] = w
	}
	return w
}

func (s *source) release(t resource.Type, name string) {
	if t == resource.Endpoint {
		s.endpoints[name].Close()
		delete(s.endpoints, name)
	}
}

func (s *source) close() {
	s.watch.Close()
	s.next.Close()
	s.keys.report(nil)
	for _, w := range s.endpoints {
		w.Close()
	}
}
