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

// holdSent records that a response gives the client these resources.
func (s *subscription) holdSent(resources []*resource.Resource) {
	for _, r := range resources {
		s.hold(r)
		s.settle(r.Name)
		delete(s.withSubstitute, r.Name)
	}
}

// sent records a response for the client to answer.
func (s *subscription) sent(r response) {
	s.nonce = r.nonce
	s.wildcardUnanswered = false
	if len(s.inFlight) == maxInFlight {
		// The first stays, since it says how long the client has been silent.
		s.noteSubstitutes(s.inFlight[1])
		s.inFlight = slices.Delete(s.inFlight, 1, 2)
	}
	s.inFlight = append(s.inFlight, r)
}

// noteSubstitutes keeps what a NACK needs of a response that inFlight has no room for.
func (s *subscription) noteSubstitutes(dropped response) {
	maps.DeleteFunc(s.withSubstitute, func(name string, _ nonce) bool { return s.held[name] == nil })
	for _, r := range dropped.changed {
		if !r.HasSubstitute || !s.holds(r) {
			continue
		}
		if s.withSubstitute == nil {
			s.withSubstitute = map[string]nonce{}
		}
		s.withSubstitute[r.Name] = dropped.nonce
	}
}

// awaitsAnswer reports whether the client has yet to answer the last response.
func (s *subscription) awaitsAnswer() bool { return len(s.inFlight) > 0 }

// isSettling reports whether the client may still reject something that it has been or is about to be sent.
func (s *subscription) isSettling() bool {
	return s.awaitsAnswer() || s.allDirty && s.active || len(s.suspects) > 0
}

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

// answer is what a request says about the response that it answers.
type answer struct {
	// accepted and culprits are the resources that the client is now known to have taken, and to have refused.
	accepted []*resource.Resource
	culprits []culprit
	// propagation is the time since the mirror saw the change that an ACK is for. It is zero if there was none.
	propagation time.Duration
}

// answered takes an ACK or a NACK, which also stands for the responses before it.
func (s *subscription) answered(r request) answer {
	sent, known := s.takeInFlight(r)
	if !known {
		return answer{}
	}
	s.rejections = slices.DeleteFunc(s.rejections, func(old rejection) bool {
		return !s.holdsAny(old.resources) || overlap(old.resources, sent.resources)
	})
	if r.rejected {
		return s.blame(sent, r.reason)
	}
	if sent.changedAt.IsZero() {
		return answer{accepted: sent.changed}
	}
	now := time.Now()
	roundTrip := now.Sub(sent.queuedAt)
	s.pausedUntil = now.Add(min(pausePerRoundTrip*roundTrip, maxPause))
	return answer{accepted: sent.changed, propagation: now.Sub(sent.changedAt)}
}

// takeInFlight returns the response that a request answers.
func (s *subscription) takeInFlight(r request) (sent response, known bool) {
	if i := slices.IndexFunc(s.inFlight, func(sent response) bool { return sent.nonce == r.nonce }); i >= 0 {
		sent = s.inFlight[i]
		s.inFlight = slices.Delete(s.inFlight, 0, i+1)
		// Only endpoints change often enough to keep the room for.
		if len(s.inFlight) == 0 && sent.typ != resource.Endpoint {
			s.inFlight = nil
		}
		return sent, true
	}
	if !r.rejected {
		return sent, false
	}
	// Of a response that inFlight had no room for, what has a substitute is still known.
	for name, changedBy := range s.withSubstitute {
		if held := s.held[name]; held != nil && changedBy == r.nonce {
			sent.resources = append(sent.resources, held)
		}
	}
	sent.changed = sent.resources
	return sent, len(sent.resources) > 0
}

// blame finds the resources that a NACK is about. Where it cannot tell, it has them sent again one by one.
func (s *subscription) blame(sent response, message string) (a answer) {
	a.culprits = namedIn(message, sent.resources)
	others := slices.DeleteFunc(slices.Clone(sent.changed), func(r *resource.Resource) bool {
		return slices.ContainsFunc(a.culprits, func(c culprit) bool { return c.Resource == r })
	})
	switch {
	case len(a.culprits) > 0 && !nackIsCutShort(message):
		// Envoy names the listeners and clusters that it refuses, and takes the others.
		a.accepted = others
	case len(a.culprits) == 0 && len(others) == 1:
		a.culprits = []culprit{{Resource: others[0], reason: shortReason(message)}}
	case !sent.complete:
		// Envoy may have given up at the first invalid one, and then lacks the rest too.
		for _, r := range others {
			s.suspects.add(r.Name)
			s.mustResend(r.Name)
		}
	}
	var rejected []*resource.Resource
	for _, c := range a.culprits {
		rejected = append(rejected, c.Resource)
	}
	if len(rejected) == 0 {
		rejected = sent.resources
	}
	kept := lastOf(s.rejections, maxStandingRejections-1)
	s.rejections = append(kept, rejection{resources: rejected, reason: shortReason(message)})
	return a
}

// holds reports whether the client was last sent a resource, in this version.
func (s *subscription) holds(r *resource.Resource) bool {
	held := s.held[r.Name]
	return held != nil && held.Version == r.Version
}

func (s *subscription) hasRejected(r *resource.Resource) bool {
	return slices.ContainsFunc(s.rejections, func(old rejection) bool { return slices.Contains(old.resources, r) })
}

func (s *subscription) holdsAny(resources []*resource.Resource) bool {
	return slices.ContainsFunc(resources, s.holds)
}

// sync says whether the client has taken what it should hold. SnapshotOverdue is set when the stream has had no
// snapshot for longer than the timeout.
func (s *subscription) sync(timeout time.Duration, snapshotOverdue bool) Sync {
	var reasons, rejected []string
	for _, rejection := range s.rejections {
		for _, r := range rejection.resources {
			if s.holds(r) {
				reasons = append(reasons, rejection.reason)
				rejected = append(rejected, r.Name)
			}
		}
	}
	unsent := s.wildcardUnanswered || s.allDirty || len(s.dirty)+len(s.asked) > 0
	switch {
	case len(reasons) > 0:
		return Sync{State: Rejected, Message: strings.Join(slices.Compact(reasons), "; "), rejected: rejected}
	case s.awaitsAnswer() && time.Since(s.inFlight[0].queuedAt) > timeout:
		return Sync{State: Pending, Message: fmt.Sprintf("the proxy has not answered for over %s", timeout)}
	case snapshotOverdue:
		message := fmt.Sprintf("Consul has not given all that the proxy needs for over %s", timeout)
		return Sync{State: Pending, Message: message}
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
