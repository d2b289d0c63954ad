package ads

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xds/xds/internal/resource"
)

const wildcardName = "*"

type set map[string]struct{}

func (s set) has(name string) bool {
	_, ok := s[name]
	return ok
}

func (s *set) add(name string) {
	if *s == nil {
		*s = set{}
	}
	(*s)[name] = struct{}{}
}

// subscription is what one client wants and has of one type. It is the same for both variants; they differ only in
// how a request changes it.
type subscription struct {
	// active is set by the first request.
	active   bool
	wildcard bool
	// named is set once the client has named anything. From then on an empty list means nothing, not everything.
	named bool
	names set

	// held is what the client was last sent, even if it rejected it: sending that again would only loop.
	// What it holds from an earlier stream has no Body.
	held   map[string]*resource.Resource
	digest uint64
	// resumed is set when a state-of-the-world client holds something from an earlier stream, but we cannot tell what.
	resumed bool

	// dirty holds the names that may differ from held, and allDirty stands for all of them. Being a set, it gives a
	// slow client the latest state rather than every step.
	dirty    set
	allDirty bool
	// swollen is set when dirty has held many names.
	swollen bool
	// asked names need an answer even if it is "no change" or "no such resource".
	asked set
	// resend names must be sent again if they are held, changed or not.
	resend set
	// unanswered is set until a wildcard has had its first response, which may be empty.
	unanswered bool

	// nonce is that of the last response, and inFlight holds those that the client has yet to answer.
	nonce      string
	inFlight   []response
	rejections []rejection
	restUntil  time.Time
	// risky holds the names of the held resources that have a fallback, with the nonce of the last response that changed each.
	risky map[string]string
}

// applyDelta takes the changes in any request, whatever its nonce. It reports whether the names changed.
func (s *subscription) applyDelta(r request) (changed bool) {
	first := !s.active
	s.active = true
	if first {
		for name, version := range r.held {
			s.hold(&resource.Resource{Name: name, Version: version})
		}
		s.allDirty = true
		if len(r.names)+len(r.unsubscribe) == 0 {
			s.setWildcard(true)
		}
	}
	for _, name := range r.unsubscribe {
		s.unsubscribeDelta(name)
	}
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
	return first || len(r.names)+len(r.unsubscribe) > 0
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

// applyWorld takes the whole list of names. It reports whether they changed.
func (s *subscription) applyWorld(r request, keepWildcard bool) (changed bool) {
	// A client that has yet to see our last response will repeat its names when it has, so what it adds can wait. What
	// it drops cannot: it may have listed that again by then, and would never be sent it.
	stale := s.nonce != "" && r.nonce != s.nonce
	changed = !s.active
	if changed {
		s.active, s.resumed = true, r.version != ""
	}
	s.named = s.named || len(r.names) > 0
	wildcard := !s.named || keepWildcard || slices.Contains(r.names, wildcardName)
	if wildcard != s.wildcard && (!stale || !wildcard) {
		s.setWildcard(wildcard)
		changed = true
	}
	for _, name := range r.names {
		if !stale && name != wildcardName && !s.names.has(name) {
			s.names.add(name)
			s.dirty.add(name)
			s.asked.add(name)
			changed = true
		}
	}
	// An ACK that repeats the names, as nearly all do, ends here.
	if !changed && !stale && !wildcard && len(r.names) == len(s.names) && isStrictlySorted(r.names) {
		return false
	}
	listed := make(set, len(r.names))
	for _, name := range r.names {
		listed[name] = struct{}{}
	}
	for name := range s.names {
		if !listed.has(name) {
			s.drop(name)
			changed = true
		}
	}
	return changed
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
	s.wildcard, s.unanswered, s.allDirty = on, on, true
	for name := range s.held {
		if !on && !s.names.has(name) {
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

func (s *subscription) hold(r *resource.Resource) {
	s.forget(r.Name)
	if s.held == nil {
		s.held = map[string]*resource.Resource{}
	}
	s.held[r.Name] = r
	s.digest ^= r.Hash
}

func (s *subscription) forget(name string) {
	if r := s.held[name]; r != nil {
		s.digest ^= r.Hash
		delete(s.held, name)
	}
}

// settle records that nothing is left to do for a name.
func (s *subscription) settle(name string) {
	delete(s.dirty, name)
	delete(s.asked, name)
	delete(s.resend, name)
}

// shrink lets go of sets that are empty, since a map keeps the size that it once had.
func (s *subscription) shrink() {
	// Endpoints make one name dirty at a time, and should reuse that set.
	if s.swollen && len(s.dirty)+len(s.asked)+len(s.resend) == 0 {
		s.dirty, s.asked, s.resend, s.swollen = nil, nil, nil, false
	}
}

// mustResend also works before the first request, which may then claim to hold the name.
func (s *subscription) mustResend(name string) {
	if !s.active || s.held[name] != nil {
		s.resend.add(name)
		s.dirty.add(name)
	}
}

func (s *subscription) version() string { return strconv.FormatUint(s.digest, 16) }

// culprits returns the resources with a fallback that a NACK concerns. Envoy names the listeners and clusters that it
// refuses, and intentions travel alone.
func (s *subscription) culprits(r request) (resources []*resource.Resource) {
	for name, nonce := range s.risky {
		// Leaving out an override does not free a port.
		if held := s.held[name]; held != nil && nonce == r.nonce && (held.Urgent || strings.Contains(r.reason, name+":") && !strings.Contains(r.reason, "cannot bind")) {
			resources = append(resources, held)
		}
	}
	return resources
}
