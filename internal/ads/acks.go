package ads

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/xds/xds/internal/resource"
)

// These bound what a client that never answers, or rejects everything, can make a subscription remember.
const (
	maxInFlight           = 32
	maxStandingRejections = 8
)

// Further changes of endpoints wait for the ACK of the last ones, up to maxAnswerWait, and then for a multiple of the
// time that it took, up to maxPause.
const (
	maxAnswerWait     = time.Second
	pausePerRoundTrip = 4
	maxPause          = 100 * time.Millisecond
)

// rejection is a NACK. It stands until the client takes one of its resources after all, or is sent others in their
// place.
type rejection struct {
	resources []*resource.Resource
	reason    string
}

// holdSent records that the response with a nonce gives the client these resources.
func (s *subscription) holdSent(resources []*resource.Resource, nonce string) {
	maps.DeleteFunc(s.withSubstitute, func(name, _ string) bool { return s.held[name] == nil })
	for _, r := range resources {
		s.hold(r)
		s.settle(r.Name)
		if !r.HasSubstitute {
			delete(s.withSubstitute, r.Name)
			continue
		}
		if s.withSubstitute == nil {
			s.withSubstitute = map[string]string{}
		}
		s.withSubstitute[r.Name] = nonce
	}
}

// sent records a response for the client to answer.
func (s *subscription) sent(r response) {
	s.nonce = r.nonce
	s.wildcardUnanswered = false
	if len(s.inFlight) == maxInFlight {
		// The first stays, since it says how long the client has been silent.
		s.inFlight = slices.Delete(s.inFlight, 1, 2)
	}
	s.inFlight = append(s.inFlight, r)
}

// awaitsAnswer reports whether the client has yet to answer the last response.
func (s *subscription) awaitsAnswer() bool { return len(s.inFlight) > 0 }

// busyUntil returns how long further changes wait: for the client's answer, and then in proportion to the time that it
// took. Under churn they thus travel together, and not as a backlog in sockets. What was asked for does not wait.
func (s *subscription) busyUntil() time.Time {
	switch {
	case len(s.asked)+len(s.resend) > 0:
		return time.Time{}
	case s.awaitsAnswer():
		return s.inFlight[len(s.inFlight)-1].queuedAt.Add(maxAnswerWait)
	}
	return s.pausedUntil
}

// answered takes an ACK or a NACK, which also stands for the responses before it. For the ACK of a change in Consul, it
// returns the time since the mirror saw that change.
func (s *subscription) answered(r request) (propagation time.Duration, measured bool) {
	i := slices.IndexFunc(s.inFlight, func(sent response) bool { return sent.nonce == r.nonce })
	if i < 0 {
		return 0, false
	}
	sent := s.inFlight[i]
	s.inFlight = slices.Delete(s.inFlight, 0, i+1)
	s.rejections = slices.DeleteFunc(s.rejections, func(old rejection) bool {
		return !s.holdsAny(old.resources) || overlap(old.resources, sent.resources)
	})
	if r.rejected {
		s.addRejection(sent.resources, r.reason)
		return 0, false
	}
	if sent.changedAt.IsZero() {
		return 0, false
	}
	now := time.Now()
	roundTrip := now.Sub(sent.queuedAt)
	s.pausedUntil = now.Add(min(pausePerRoundTrip*roundTrip, maxPause))
	return now.Sub(sent.changedAt), true
}

func (s *subscription) addRejection(sent []*resource.Resource, reason string) {
	// Envoy names the listeners and clusters that it refuses, and takes the others.
	var rejected []*resource.Resource
	for _, r := range sent {
		if nackNames(reason, r.Name) {
			rejected = append(rejected, r)
		}
	}
	if len(rejected) == 0 {
		rejected = sent
	}
	kept := lastOf(s.rejections, maxStandingRejections-1)
	s.rejections = append(kept, rejection{resources: rejected, reason: shortReason(reason)})
}

// needingSubstitute returns the resources with a substitute that a NACK concerns.
func (s *subscription) needingSubstitute(nack request) (resources []*resource.Resource) {
	for name, nonce := range s.withSubstitute {
		held := s.held[name]
		if held == nil || nonce != nack.nonce {
			continue
		}
		// Intentions have a response to themselves, so any NACK of it concerns them.
		concerned := held.Urgent || nackNames(nack.reason, name)
		// A listener's substitute has the same port, so it is no cure for one that cannot be bound.
		curable := held.Urgent || !nackSaysCannotBind(nack.reason)
		if concerned && curable {
			resources = append(resources, held)
		}
	}
	return resources
}

// holdsAny reports whether the client was last sent any of these resources, in these versions.
func (s *subscription) holdsAny(resources []*resource.Resource) bool {
	return slices.ContainsFunc(resources, func(r *resource.Resource) bool {
		held := s.held[r.Name]
		return held != nil && held.Version == r.Version
	})
}

// sync says whether the client has taken what it should hold. SnapshotOverdue is set when the stream has had no
// snapshot for longer than the timeout.
func (s *subscription) sync(timeout time.Duration, snapshotOverdue bool) Sync {
	var reasons []string
	for _, r := range s.rejections {
		if s.holdsAny(r.resources) {
			reasons = append(reasons, r.reason)
		}
	}
	unsent := s.wildcardUnanswered || s.allDirty || len(s.dirty)+len(s.asked) > 0
	switch {
	case len(reasons) > 0:
		return Sync{Rejected, strings.Join(reasons, "; ")}
	case s.awaitsAnswer() && time.Since(s.inFlight[0].queuedAt) > timeout:
		return Sync{Pending, fmt.Sprintf("the proxy has not answered for over %s", timeout)}
	case snapshotOverdue:
		return Sync{Pending, fmt.Sprintf("Consul has not given all that the proxy needs for over %s", timeout)}
	case s.awaitsAnswer() || unsent:
		return Sync{State: Pending}
	}
	return Sync{State: InSync}
}

func overlap(a, b []*resource.Resource) bool {
	return slices.ContainsFunc(a, func(r *resource.Resource) bool { return slices.Contains(b, r) })
}

// lastOf returns the last n items of a list, or all if it has fewer.
func lastOf[T any](list []T, n int) []T { return list[max(len(list)-n, 0):] }
