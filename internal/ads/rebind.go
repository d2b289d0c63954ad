package ads

import (
	"strings"
	"time"
)

const firstRebind, slowestRebind = 500 * time.Millisecond, 30 * time.Second

// rebind sends listeners again whose port was busy. Envoy never tries again by itself.
type rebind struct {
	names set
	at    time.Time
	delay time.Duration
}

// answered takes the client's answer to some listeners.
func (b *rebind) answered(listeners *subscription, r request) {
	if !r.rejected && len(b.names) == 0 {
		b.delay = 0
	}
	if !r.rejected || !strings.Contains(r.reason, "cannot bind") && !strings.Contains(r.reason, "Address already in use") {
		return
	}
	for name := range listeners.held {
		if strings.Contains(r.reason, name+":") {
			b.names.add(name)
		}
	}
	b.delay = min(max(2*b.delay, firstRebind), slowestRebind)
	b.at = time.Now().Add(b.delay)
}

// retry marks the listeners if their time has come, and otherwise returns that time.
func (b *rebind) retry(listeners *subscription, now time.Time) time.Time {
	if len(b.names) > 0 && now.Before(b.at) {
		return b.at
	}
	for name := range b.names {
		listeners.mustResend(name)
	}
	b.names = nil
	return time.Time{}
}
