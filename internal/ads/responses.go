package ads

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/xds/xds/internal/resource"
)

// responseBuilder turns changes into responses of the stream's variant, and records in the subscriptions that they
// were sent. It belongs to a planner.
type responseBuilder struct {
	// streamID and count make the nonces.
	streamID string
	count    uint64
	delta    bool
	// opened is when the stream's first request arrived.
	opened time.Time

	// now is the time of the current plan, and built holds its responses in order.
	now   time.Time
	built []response
}

// reset starts the responses of a new plan, in the memory of the last.
func (b *responseBuilder) reset(now time.Time) {
	b.now = now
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
	sub := &subs[r.typ]
	r.nonce = b.nextNonce()
	r.queuedAt = b.now
	r.changedAt = b.earliestChange(sub, src, r.typ, r.resources)
	sub.holdSent(r.resources, r.nonce)
	resendDependents(subs, r.typ, r.resources)

	r.changed = r.resources
	r.complete = complete
	if complete {
		r.resources = slices.Collect(maps.Values(sub.held))
	}
	slices.SortFunc(r.resources, func(a, b *resource.Resource) int { return cmp.Compare(a.Name, b.Name) })
	slices.Sort(r.removed)
	r.version = sub.version()
	sub.sent(r)
	b.built = append(b.built, r)
}

// nextNonce allocates only its result, since every push needs one.
func (b *responseBuilder) nextNonce() string {
	b.count++
	var digits [16]byte
	return b.streamID + "." + string(strconv.AppendUint(digits[:0], b.count, 36))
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
		changedAt := src.changedAt(t, r.Name)
		if changedAt.After(b.opened) {
			first = earliest(first, changedAt)
		}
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
