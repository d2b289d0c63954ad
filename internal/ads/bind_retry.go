package ads

import "time"

// The delay before a listener is sent again doubles between these bounds.
const (
	minBindDelay = 500 * time.Millisecond
	maxBindDelay = 30 * time.Second
)

// bindRetry sends listeners again whose port was busy. Envoy never tries again by itself.
type bindRetry struct {
	// names holds the listeners to send again at dueAt.
	names set
	dueAt time.Time
	delay time.Duration
}

// answered takes the client's answer to some listeners.
func (b *bindRetry) answered(listeners *subscription, r request) {
	if !r.rejected {
		if len(b.names) == 0 {
			b.delay = 0
		}
		return
	}
	if !nackSaysPortBusy(r.reason) {
		return
	}
	for name := range listeners.held {
		if nackNames(r.reason, name) {
			b.names.add(name)
		}
	}
	b.delay = min(max(2*b.delay, minBindDelay), maxBindDelay)
	b.dueAt = time.Now().Add(b.delay)
}

// resendIfDue marks the listeners if their time has come. It returns that time while any still wait, and zero
// otherwise.
func (b *bindRetry) resendIfDue(listeners *subscription, now time.Time) time.Time {
	if len(b.names) > 0 && now.Before(b.dueAt) {
		return b.dueAt
	}
	for name := range b.names {
		listeners.mustResend(name)
	}
	b.names = nil
	return time.Time{}
}
