package ads

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/xds/xds/internal/resource"
)

// resubscribeTime is how long a client that has just connected may take to subscribe to all its types.
const resubscribeTime = 2 * time.Second

// changes is what one subscription lacks. The names stay dirty until they are sent.
type changes struct {
	updated []*resource.Resource
	// urgent updates enforce intentions.
	urgent []*resource.Resource
	// removed names are held by the client and gone; absent ones were asked for and never sent.
	removed, absent []string
}

// plan fills st.out with the responses that are due, make before break: clusters, their endpoints and secrets, then
// listeners and routes once the clusters are warm, then removals once nothing refers to them.
func (st *stream) plan(now time.Time) {
	st.now, st.retryAt = now, time.Time{}
	if next := st.rebind.retry(&st.subs[resource.Listener], now); !next.IsZero() {
		st.retryBy(next)
	}
	var due [resource.NumTypes]changes
	removals := 0
	for t := range resource.Type(resource.NumTypes) {
		due[t] = st.diff(t)
		removals += len(due[t].removed)
	}
	listeners := due[resource.Listener]
	switching := st.subs[resource.Listener].unanswered ||
		len(listeners.updated)+len(listeners.removed)+len(due[resource.Route].updated) > 0
	remove := !st.holdBack(&st.removingSince, now, removals > 0 && (switching || st.mayStillRefer(now)))

	if st.emit(resource.Cluster, due[resource.Cluster], remove) {
		due[resource.Endpoint] = st.diff(resource.Endpoint)
	}
	// Envoy does not ACK clusters until they are warm, so what they need must never wait for that ACK.
	st.emit(resource.Endpoint, due[resource.Endpoint], remove)
	st.emit(resource.Secret, due[resource.Secret], remove)

	if st.holdBack(&st.warmingSince, now, switching && st.subs[resource.Cluster].awaiting()) {
		due[resource.Route].updated = nil
	} else if st.emit(resource.Listener, listeners, true) {
		// A listener's removal went with the additions, which may need its port.
		due[resource.Route] = st.diff(resource.Route)
	}
	st.emit(resource.Extension, due[resource.Extension], remove)
	st.emit(resource.Route, due[resource.Route], remove)
	for t := range st.subs {
		st.subs[t].shrink()
	}
}

// holdBack reports whether to wait while a condition lasts, which is for AckTimeout at most.
func (st *stream) holdBack(since *time.Time, now time.Time, condition bool) bool {
	if condition && since.IsZero() {
		*since = now
	}
	if deadline := since.Add(st.server.options.AckTimeout); condition && now.Before(deadline) {
		st.retryBy(deadline)
		return true
	}
	*since = time.Time{}
	return false
}

func (st *stream) retryBy(at time.Time) {
	if st.retryAt.IsZero() || at.Before(st.retryAt) {
		st.retryAt = at
	}
}

// mayStillRefer reports whether the client may be using listeners or routes that are older than the snapshot.
func (st *stream) mayStillRefer(now time.Time) bool {
	listeners, routes := &st.subs[resource.Listener], &st.subs[resource.Route]
	if listeners.awaiting() || routes.awaiting() {
		return true
	}
	if until := st.opened.Add(resubscribeTime); now.Before(until) && st.wire.only == "" {
		if own := st.source.node.IsOwn(); own && !routes.active || !own && !listeners.active {
			st.retryBy(until)
			return true
		}
	}
	// A new listener is ACKed at once, but the old one serves until the new one has its routes.
	for _, listener := range listeners.held {
		if slices.ContainsFunc(listener.Needs, func(name string) bool {
			return routes.held[name] == nil && st.source.current.Resource(resource.Route, name) != nil
		}) {
			return true
		}
	}
	return false
}

func (st *stream) diff(t resource.Type) (c changes) {
	sub := &st.subs[t]
	if !sub.active {
		return c
	}
	if sub.allDirty {
		sub.allDirty = false
		st.markAll(t)
	}
	sub.swollen = sub.swollen || len(sub.asked) > 8 || len(sub.dirty) > 8 && t != resource.Endpoint
	for name := range sub.dirty {
		var r *resource.Resource
		known := true
		if sub.names.has(name) || sub.wildcard && st.source.current.InWildcard(t, name) {
			r, known = st.source.lookUp(t, name)
		} else {
			st.source.release(t, name)
		}
		if !known || !c.add(sub, name, r) {
			// A name that is still loading becomes dirty again when it has loaded.
			delete(sub.dirty, name)
		}
	}
	return c
}

func (st *stream) markAll(t resource.Type) {
	sub := &st.subs[t]
	for name := range sub.names {
		sub.dirty.add(name)
	}
	for name := range sub.held {
		sub.dirty.add(name)
	}
	if sub.wildcard {
		for name := range st.source.current.Wildcard(t) {
			sub.dirty.add(name)
		}
	}
}

// add reports whether the client needs to hear about a name, whose resource is nil if there is none.
func (c *changes) add(sub *subscription, name string, r *resource.Resource) bool {
	held := sub.held[name]
	if r != nil && r.Partial && (held != nil && !held.Partial || held == nil && sub.resumed) {
		// What the client has is better than an incomplete list.
		if held == nil || held.Body == nil {
			return false
		}
		r = held
	}
	switch {
	case r == nil && held != nil:
		c.removed = append(c.removed, name)
	case r == nil && sub.asked.has(name):
		c.absent = append(c.absent, name)
	case r == nil:
		sub.settle(name)
		return false
	case held != nil && held.Version == r.Version && !sub.asked.has(name) && !sub.resend.has(name):
		sub.hold(r)
		return false
	case r.Urgent:
		c.urgent = append(c.urgent, r)
	default:
		c.updated = append(c.updated, r)
	}
	return true
}

// emit queues the responses for one type, and reports whether they changed any resource.
func (st *stream) emit(t resource.Type, c changes, remove bool) bool {
	sub := &st.subs[t]
	complete := !st.wire.delta && (t == resource.Cluster || t == resource.Listener)
	if complete && st.source.next != nil {
		// Leaving out a name that is still loading would say that it does not exist.
		return false
	}
	for _, r := range c.urgent {
		// Envoy may give up on a response at its first invalid resource.
		st.queue(t, []*resource.Resource{r}, nil, false)
	}
	gone := c.absent
	if remove {
		gone = append(gone, c.removed...)
	}
	for _, name := range gone {
		sub.forget(name)
		sub.settle(name)
	}
	// The state of the world can tell of a removal only by leaving it out of a complete response.
	if len(c.updated) > 0 || sub.unanswered || len(gone) > 0 && (st.wire.delta || complete) {
		st.queue(t, c.updated, gone, complete)
	}
	return len(c.updated) > 0
}

func (st *stream) queue(t resource.Type, resources []*resource.Resource, removed []string, complete bool) {
	sub := &st.subs[t]
	st.nonces++
	sub.nonce, sub.unanswered = st.id+"."+strconv.FormatUint(st.nonces, 36), false
	changed := st.cause(t, resources)
	maps.DeleteFunc(sub.risky, func(name, _ string) bool { return sub.held[name] == nil })
	for _, r := range resources {
		sub.hold(r)
		if r.HasFallback && sub.risky == nil {
			sub.risky = map[string]string{}
		}
		if delete(sub.risky, r.Name); r.HasFallback {
			sub.risky[r.Name] = sub.nonce
		}
		sub.settle(r.Name)
		// A changed cluster stays warming until its endpoints are sent again. For routes it is only a precaution.
		dependent := &st.subs[resource.Endpoint]
		if t == resource.Listener {
			dependent = &st.subs[resource.Route]
		}
		for _, name := range r.Needs {
			dependent.mustResend(name)
		}
	}
	if complete {
		resources = slices.Collect(maps.Values(sub.held))
	}
	slices.SortFunc(resources, func(a, b *resource.Resource) int { return cmp.Compare(a.Name, b.Name) })
	slices.Sort(removed)
	r := response{typ: t, nonce: sub.nonce, version: sub.version(), resources: resources, removed: removed, queued: st.now, changed: changed}
	sub.sent(r)
	st.out = append(st.out, r)
}

// cause returns when the mirror saw the earliest change that these resources carry. It is zero if they are sent for
// another reason, such as a request.
func (st *stream) cause(t resource.Type, resources []*resource.Resource) (earliest time.Time) {
	for _, r := range resources {
		held := st.subs[t].held[r.Name]
		if t == resource.Secret || held == nil || held.Body == nil || held.Version == r.Version {
			continue
		}
		at := st.source.watch.Changed()
		if w, ok := st.source.endpoints[r.Name]; ok && t == resource.Endpoint {
			at = w.Changed()
		}
		if at.After(st.opened) && (earliest.IsZero() || at.Before(earliest)) {
			earliest = at
		}
	}
	return earliest
}
