package state

import (
	"sync/atomic"
	"time"
)

// consulHealth is what the mirror reports about its link to Consul, so that readers can tell how current a Store is.
type consulHealth struct {
	// lastContact is when the intentions were last confirmed.
	lastContact atomic.Pointer[time.Time]
	// failingQueries counts the global queries that fail now.
	failingQueries atomic.Int32
	trouble        atomic.Pointer[string]
}

// MarkContact records that Consul's leader has just confirmed the intentions.
func (s *Store) MarkContact() { s.health.lastContact.Store(new(time.Now())) }

// Age returns the time since the last MarkContact. It is zero for a Store with no mirror.
func (s *Store) Age() time.Duration {
	contact := s.health.lastContact.Load()
	if contact == nil {
		return 0
	}
	return time.Since(*contact)
}

// AddFailingQueries adjusts the count of global queries that fail now.
func (s *Store) AddFailingQueries(delta int32) { s.health.failingQueries.Add(delta) }

// Away reports whether Consul is failing to answer right now.
func (s *Store) Away() bool { return s.health.failingQueries.Load() > 0 }

// SetTrouble sets what Trouble returns.
func (s *Store) SetTrouble(text string) { s.health.trouble.Store(&text) }

// Trouble returns why some of the Store is not being kept current, or "".
func (s *Store) Trouble() string {
	text := s.health.trouble.Load()
	if text == nil {
		return ""
	}
	return *text
}
