package ads

import (
	"maps"
	"slices"
	"time"

	"github.com/xds/xds/internal/resource"
)

const wildcardName = "*"

// subscriptions holds a stream's subscription to each type.
type subscriptions [resource.NumTypes]subscription

// markDirty records that a resource may differ from what the client holds.
func (s *subscriptions) markDirty(id resource.ID) {
	if s[id.Type].active {
		s[id.Type].dirty.add(id.Name)
	}
}

// subscription is what one client wants and has of one type. It is the same for both variants; they differ only in
// how a request changes it. It belongs to a protocol, whose lock guards it.
type subscription struct {
	// What the client wants.

	// active is set by the first request.
	active   bool
	wildcard bool
	// everNamed is set once the client has named anything. From then on an empty list means nothing, not everything.
	everNamed bool
	names     set

	// What the client has.

	// held is what the client was last sent, even if it rejected it: sending that again would only loop.
	// What it holds from an earlier stream has no Body.
	held map[string]*resource.Resource
	// sharesHeld is set while held is a snapshot's own map, which must be copied before a change.
	sharesHeld bool
	// digest combines the hashes of held.
	digest uint64
	// cameWith is the digest of what the client had from an earlier stream.
	cameWith uint64
	// resumed is set when a state-of-the-world client holds something from an earlier stream, but we cannot tell what.
	resumed bool

	// What is left to send.

	// dirty holds the names that may differ from held, and allDirty stands for all of them. Being a set, it gives a
	// slow client the latest state rather than every step.
	dirty    set
	allDirty bool
	// asked holds the names that need an answer even if it is "no change" or "no such resource".
	asked set
	// resend holds the names that must be sent again if they are held, changed or not.
	resend set
	// suspects holds the names among those that must go alone, so that a NACK shows which is at fault.
	suspects set
	// wildcardUnanswered is set until a wildcard has had its first response, which may be empty.
	wildcardUnanswered bool

	// What the client has answered; see acks.go.

	// nonce is that of the last response.
	nonce nonce
	// inFlight holds the responses that the client has yet to answer, oldest first.
	inFlight   []response
	rejections []rejection
	// pausedUntil is when the pause after the client's last ACK ends.
	pausedUntil time.Time
	// withSubstitute maps the name of each held resource that has a substitute to the nonce of the last response that
	// changed it, if inFlight has had no room for that.
	withSubstitute map[string]nonce
}

// applyDelta takes the changes in any request, whatever its nonce. It reports whether the names changed.
func (s *subscription) applyDelta(r request) (changed bool) {
	first := !s.active
	hasNames := len(r.names)+len(r.unsubscribe) > 0
	s.active = true
	if first {
		for name, version := range r.initialVersions {
			s.hold(&resource.Resource{Name: name, Version: version, Hash: parseVersion(version)})
		}
		s.cameWith = s.digest
		s.allDirty = true
		if !hasNames {
			s.setWildcard(true)
		}
	}
	for _, name := range r.unsubscribe {
		s.unsubscribeDelta(name)
	}
	s.names.reserve(len(r.names))
	s.dirty.reserve(len(r.names))
	s.asked.reserve(len(r.names))
	for _, name := range r.names {
		if name == wildcardName {
			s.setWildcard(true)
			continue
		}
		s.names.add(name)
		s.dirty.add(name)
		// A name that is subscribed again must be sent again: the client may have dropped it.
		if !first || s.held[name] == nil {
			s.asked.add(name)
		}
	}
	return first || hasNames
}

func (s *subscription) unsubscribeDelta(name string) {
	switch {
	case name == wildcardName:
		s.setWildcard(false)
	case s.names.has(name):
		s.drop(name)
		if s.wildcard {
			// The client cannot know whether the wildcard still covers it.
			s.asked.add(name)
		}
	}
}

// applyStateOfTheWorld takes the whole list of names. It reports whether they changed.
func (s *subscription) applyStateOfTheWorld(r request, keepWildcard bool) (changed bool) {
	// A request with an old nonce crossed our last response. The client will list its names again when it answers
	// that, so new names can wait. Dropped names are taken at once: the client has forgotten those resources, and if
	// its next request lists one again, we must send it again.
	mayAdd := s.nonce == 0 || r.nonce == s.nonce
	if !s.active {
		s.active = true
		s.resumed = r.version != ""
		s.cameWith = parseVersion(r.version)
		changed = true
	}
	s.everNamed = s.everNamed || len(r.names) > 0
	wildcard := !s.everNamed || keepWildcard || slices.Contains(r.names, wildcardName)
	if wildcard != s.wildcard && (mayAdd || !wildcard) {
		s.setWildcard(wildcard)
		changed = true
	}
	if mayAdd && s.addListed(r.names) {
		changed = true
	}
	// An ACK that repeats the names, as nearly all do, ends here.
	allListedAreKnown := !changed && mayAdd && !wildcard
	if allListedAreKnown && len(r.names) == len(s.names) && isStrictlySorted(r.names) {
		return false
	}
	dropped := s.dropUnlisted(r.names)
	return changed || dropped
}

// addListed subscribes to the names that are new, and reports whether there were any.
func (s *subscription) addListed(names []string) (added bool) {
	for _, name := range names {
		if name != wildcardName && !s.names.has(name) {
			s.names.add(name)
			s.dirty.add(name)
			s.asked.add(name)
			added = true
		}
	}
	return added
}

// dropUnlisted unsubscribes from all other names, and reports whether there were any.
func (s *subscription) dropUnlisted(names []string) (dropped bool) {
	listed := make(set, len(names))
	for _, name := range names {
		listed[name] = struct{}{}
	}
	for name := range s.names {
		if !listed.has(name) {
			s.drop(name)
			dropped = true
		}
	}
	return dropped
}

func isStrictlySorted(names []string) bool {
	for i := 1; i < len(names); i++ {
		if names[i-1] >= names[i] {
			return false
		}
	}
	return true
}

func (s *subscription) setWildcard(on bool) {
	s.wildcard = on
	s.wildcardUnanswered = on
	s.allDirty = true
	if on {
		return
	}
	for name := range s.held {
		if !s.names.has(name) {
			s.drop(name)
		}
	}
}

// drop records that the client no longer wants or holds a name.
func (s *subscription) drop(name string) {
	delete(s.names, name)
	delete(s.asked, name)
	s.forget(name)
	s.dirty.add(name)
}

// hold records that the client has a resource.
func (s *subscription) hold(r *resource.Resource) {
	old := s.held[r.Name]
	if old == r {
		return
	}
	s.ownHeld()
	if old != nil {
		s.digest ^= old.Hash
	}
	if (old == nil || old.Body == nil) && s.names.has(r.Name) {
		// The resource's copy of the name is shared among streams, and replaces the one from the request.
		s.names.add(r.Name)
	}
	s.held[r.Name] = r
	s.digest ^= r.Hash
}

// forget records that the client no longer has a resource.
func (s *subscription) forget(name string) {
	if r, ok := s.held[name]; ok {
		s.ownHeld()
		s.digest ^= r.Hash
		delete(s.held, name)
	}
}

// ownHeld makes held a map that may be changed.
func (s *subscription) ownHeld() {
	if s.sharesHeld {
		s.held = maps.Clone(s.held)
		s.sharesHeld = false
	}
	if s.held == nil {
		s.held = map[string]*resource.Resource{}
	}
}

// mayHoldComplete reports whether the client has, or may have from an earlier stream, a resource that is not Partial.
func (s *subscription) mayHoldComplete(name string) bool {
	if held, ok := s.held[name]; ok {
		return !held.Partial
	}
	return s.resumed
}

// mustResend marks a resource to be sent again if the client holds it. It also works before the first request, which
// may then claim to hold the name.
func (s *subscription) mustResend(name string) {
	if !s.active || s.held[name] != nil {
		s.resend.add(name)
		s.dirty.add(name)
	}
}

// mustAnswer reports whether a resource must be sent even if it has not changed.
func (s *subscription) mustAnswer(name string) bool { return s.asked.has(name) || s.resend.has(name) }

// settle records that nothing is left to do for a name.
func (s *subscription) settle(name string) {
	delete(s.dirty, name)
	delete(s.asked, name)
	delete(s.resend, name)
	delete(s.suspects, name)
}

// hasUnsent reports whether anything is left to send.
func (s *subscription) hasUnsent() bool {
	return s.active && (s.wildcardUnanswered || s.allDirty || len(s.dirty)+len(s.asked)+len(s.resend) > 0)
}

// shrink lets go of the sets that are empty, since a map keeps the size that it once had. A client that holds just what
// its snapshot has needs no map of its own for that either.
func (s *subscription) shrink(ofSnapshot map[string]*resource.Resource) {
	if !s.sharesHeld && maps.Equal(s.held, ofSnapshot) {
		s.held = ofSnapshot
		s.sharesHeld = true
	}
	for _, names := range []*set{&s.dirty, &s.asked, &s.resend, &s.suspects} {
		if len(*names) == 0 {
			*names = nil
		}
	}
}
