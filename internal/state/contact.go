package state

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/consul/api"
)

const (
	beatEvery   = 500 * time.Millisecond
	beatTimeout = time.Second
	// lostAfter keeps one slow answer from counting as a lost link.
	lostAfter = 3 * time.Second
)

// Age returns the time since Consul's leader last confirmed the intentions. It is zero for a Store with no Mirror.
func (s *Store) Age() time.Duration {
	if contact := s.contact.Load(); contact != nil {
		return time.Since(*contact)
	}
	return 0
}

// Away reports whether Consul is failing to answer right now.
func (s *Store) Away() bool { return s.failing.Load() > 0 }

// Trouble returns why some of the mirror is not being kept current, or "".
func (s *Store) Trouble() string {
	if text := s.trouble.Load(); text != nil {
		return *text
	}
	return ""
}

// heartbeat notices a link that drops everything, and its return. Requests that were sent into it would otherwise
// hang until their own timeouts.
func (m *Mirror) heartbeat(ctx context.Context) {
	answered, lost := time.Now(), false
	for sleep(ctx, beatEvery) {
		switch err := m.beat(ctx); {
		case err == nil && lost:
			m.transport.abort()
			m.outage.leave(ctx, m, true)
			answered, lost = time.Now(), false
		case err == nil:
			answered = time.Now()
		case !lost && ctx.Err() == nil && time.Since(answered) > lostAfter:
			m.outage.enter(m, "leader", err, true)
			lost = true
		}
	}
}

func (m *Mirror) beat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, beatTimeout)
	defer cancel()
	leader, err := m.client.Status().LeaderWithQueryOptions(new(api.QueryOptions).WithContext(ctx))
	if err != nil {
		// The idle connections are as likely to be dead, and each would cost another beat.
		m.transport.closeIdle()
	} else if leader == "" {
		return errors.New("the servers have no leader")
	}
	return err
}

// startOver reads everything again after Consul's state went back.
func (m *Mirror) startOver(query string) {
	m.log.Warn("Consul's state went back, as after a snapshot restore; reading everything again", "query", query)
	m.restored.Store(new(time.Now()))
	m.reread.send()
	m.names.refetchAll()
}
