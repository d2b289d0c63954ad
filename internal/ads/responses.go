package ads

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/xds/xds/internal/resource"
)

// responseBuilder turns changes into responses of the stream's variant, and records in the subscriptions that they
// were sent. It belongs to a planner.
type responseBuilder struct {
	delta bool
	// opened is when the stream's first request arrived.
	opened time.Time
	// unreadNonce is that of the last response of any type, until the client has answered it.
	unreadNonce nonce

	// now is the time of the current plan, and built holds its responses in order.
	now   time.Time
	built []response
}

// reset starts the responses of a new plan, in the memory of the last.
func (b *responseBuilder) reset(now time.Time) {
	b.now = now
	// A first configuration takes several at once, and what follows seldom does.
	if cap(b.built) > 1 {
		b.built = nil
	}
	b.built = b.built[:0]
}

// isComplete reports whether a response of a type lists all its resources, changed or not.
func (b *responseBuilder) isComplete(t resource.Type) bool {
	return !b.delta && (t == resource.Cluster || t == resource.Listener)
}

// add builds the responses for one type, and reports whether they update any resource that is not urgent. Without
// mayRemove, what the client holds stays.
func (b *responseBuilder) add(t resource.Type, subs *subscriptions, src *source, c changes, mayRemove bool) bool {
	sub := &subs[t]
	complete := b.isComplete(t)
	if complete && src.isLoading() {
		// Leaving out a name that is still loading would say that it does not exist.
		return false
	}
	b.addAlone(t, subs, src, c.urgent)
	updates := len(c.updated) > 0
	c.updated = b.addSuspects(t, subs, src, c.updated)
	gone := c.absent
	if mayRemove {
		gone = append(gone, c.removed...)
	}
	for _, name := range gone {
		sub.forget(name)
		sub.settle(name)
	}
	// The state of the world can tell of a removal only by leaving it out of a complete response.
	tellsOfRemoval := len(gone) > 0 && (b.delta || complete)
	if len(c.updated) > 0 || sub.wildcardUnanswered || tellsOfRemoval {
		b.build(subs, src, response{typ: t, resources: c.updated, removed: gone}, complete)
	}
	return updates
}

// addSuspects sends the suspects among some resources alone, a few at a time, and returns the others.
func (b *responseBuilder) addSuspects(
	t resource.Type, subs *subscriptions, src *source, resources []*resource.Resource,
) (others []*resource.Resource) {
	sub := &subs[t]
	if len(sub.suspects) == 0 {
		return resources
	}
	for i, r := range resources {
		if !sub.suspects.has(r.Name) {
			others = append(others, r)
		} else if len(sub.inFlight) < maxInFlight/2 {
			b.addAlone(t, subs, src, resources[i:i+1])
		}
	}
	return others
}

// addAlone gives each resource a response of its own, since Envoy may give up on one at its first invalid resource.
func (b *responseBuilder) addAlone(t resource.Type, subs *subscriptions, src *source, resources []*resource.Resource) {
	for _, r := range resources {
		b.build(subs, src, response{typ: t, resources: []*resource.Resource{r}}, false)
	}
}

// build finishes a response that has its type and its changes. A complete one also gets the unchanged resources.
func (b *responseBuilder) build(subs *subscriptions, src *source, r response, complete bool) {
	r.changedAt = b.earliestChange(&subs[r.typ], src, r.typ, r.resources)
	r.complete = complete
	resendDependents(subs, r.typ, r.resources)
	b.finish(subs, r)
}

// finish gives a response its nonce and version, and records that it was sent.
func (b *responseBuilder) finish(subs *subscriptions, r response) {
	sub := &subs[r.typ]
	r.nonce = newNonce()
	b.unreadNonce = r.nonce
	r.queuedAt = b.now
	sub.holdSent(r.resources)

	r.changed = r.resources
	if r.complete {
		r.resources = slices.Collect(maps.Values(sub.held))
	}
	slices.SortFunc(r.resources, func(a, b *resource.Resource) int { return cmp.Compare(a.Name, b.Name) })
	slices.Sort(r.removed)
	r.version = sub.digest
	sub.sent(r)
	b.built = append(b.built, r)
}

// noteAnswer takes the nonce of a request.
func (b *responseBuilder) noteAnswer(answered nonce) {
	if answered == b.unreadNonce {
		b.unreadNonce = 0
	}
}

// sinceOpened returns the time of a change, or zero if that came before the stream.
func (b *responseBuilder) sinceOpened(changedAt time.Time) time.Time {
	if changedAt.After(b.opened) {
		return changedAt
	}
	return time.Time{}
}

// earliestChange returns when the mirror saw the earliest change that some resources carry. It is zero if they are sent
// for another reason, such as a request.
func (b *responseBuilder) earliestChange(
	sub *subscription, src *source, t resource.Type, resources []*resource.Resource,
) (first time.Time) {
	if t == resource.Secret {
		return first
	}
	for _, r := range resources {
		held := sub.held[r.Name]
		if held == nil || held.Body == nil || held.Version == r.Version {
			continue
		}
		first = earliest(first, b.sinceOpened(src.changedAt(t, r.Name)))
	}
	return first
}

// resendDependents marks the endpoints of clusters, or the routes of listeners, to be sent again. A changed cluster
// stays warming until its endpoints are. For routes it is only a precaution.
func resendDependents(subs *subscriptions, t resource.Type, resources []*resource.Resource) {
	dependent := &subs[resource.Endpoint]
	if t == resource.Listener {
		dependent = &subs[resource.Route]
	}
	for _, r := range resources {
		for _, name := range r.Needs {
			dependent.mustResend(name)
		}
	}
}
