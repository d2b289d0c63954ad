package ads

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/xds/xds/internal/resource"
)

// These bound what a client that never answers, or rejects everything, can make us remember.
const maxInFlight, maxStanding = 32, 8

const restPerRoundTrip, longestRest = 4, 100 * time.Millisecond

// Sync says whether a client has taken what it should hold of one type.
type Sync struct {
	State SyncState `json:"state"`
	// Message is the client's reason for a rejection, or says that it has been pending for too long.
	Message string `json:"message,omitempty"`
}

// SyncState is the State of a Sync.
type SyncState string

// The values of SyncState.
const (
	InSync   SyncState = "in_sync"
	Pending  SyncState = "pending"
	Rejected SyncState = "rejected"
)

// rejection stands until the client takes one of its resources after all, or is sent others in their place.
type rejection struct {
	resources []*resource.Resource
	reason    string
}

// awaiting reports whether the client has yet to answer the last response.
func (s *subscription) awaiting() bool { return len(s.inFlight) > 0 }

// busyUntil returns how long further changes wait: for the client's answer, and then in proportion to the time that it
// took. Under churn they thus travel together, and not as a backlog in sockets. What was asked for does not wait.
func (s *subscription) busyUntil() time.Time {
	switch {
	case len(s.asked)+len(s.resend) > 0:
		return time.Time{}
	case s.awaiting():
		return s.inFlight[len(s.inFlight)-1].queued.Add(time.Second)
	}
	return s.restUntil
}

func (s *subscription) sent(r response) {
	if len(s.inFlight) == maxInFlight {
		// The first stays, since it says how long the client has been silent.
		s.inFlight = slices.Delete(s.inFlight, 1, 2)
	}
	s.inFlight = append(s.inFlight, r)
}

// answered takes an ACK or a NACK, which also stands for the responses before it.
func (st *stream) answered(sub *subscription, r request) {
	i := slices.IndexFunc(sub.inFlight, func(sent response) bool { return sent.nonce == r.nonce })
	if i < 0 {
		return
	}
	resources := sub.inFlight[i].resources
	if sent := sub.inFlight[i]; !r.rejected && !sent.changed.IsZero() {
		now := time.Now()
		st.server.metrics.propagation.Observe(now.Sub(sent.changed).Seconds())
		sub.restUntil = now.Add(min(restPerRoundTrip*now.Sub(sent.queued), longestRest))
	}
	sub.inFlight = slices.Delete(sub.inFlight, 0, i+1)
	sub.rejections = slices.DeleteFunc(sub.rejections, func(old rejection) bool {
		return !sub.holdsAny(old.resources) || slices.ContainsFunc(old.resources, func(o *resource.Resource) bool { return slices.Contains(resources, o) })
	})
	if !r.rejected {
		return
	}
	// Envoy names the listeners and clusters that it refuses, and takes the others.
	named := slices.DeleteFunc(slices.Clone(resources), func(o *resource.Resource) bool { return !strings.Contains(r.reason, o.Name+":") })
	if len(named) > 0 {
		resources = named
	}
	sub.rejections = append(sub.rejections[max(len(sub.rejections)-maxStanding+1, 0):], rejection{resources, r.shortReason()})
}

func (s *subscription) holdsAny(resources []*resource.Resource) bool {
	return slices.ContainsFunc(resources, func(r *resource.Resource) bool { return s.held[r.Name] != nil && s.held[r.Name].Version == r.Version })
}

func (st *stream) sync(t resource.Type) Sync {
	sub := &st.subs[t]
	var reasons []string
	for _, r := range sub.rejections {
		if sub.holdsAny(r.resources) {
			reasons = append(reasons, r.reason)
		}
	}
	switch patience := st.server.options.AckTimeout; {
	case len(reasons) > 0:
		return Sync{Rejected, strings.Join(reasons, "; ")}
	case sub.awaiting() && time.Since(sub.inFlight[0].queued) > patience:
		return Sync{Pending, fmt.Sprintf("the proxy has not answered for over %s", patience)}
	case st.source.current == nil && time.Since(st.opened) > patience:
		return Sync{Pending, fmt.Sprintf("Consul has not given all that the proxy needs for over %s", patience)}
	case sub.awaiting() || sub.unanswered || sub.allDirty || len(sub.dirty)+len(sub.asked) > 0:
		return Sync{State: Pending}
	}
	return Sync{State: InSync}
}
