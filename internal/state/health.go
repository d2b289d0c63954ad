package state

import (
	"sync/atomic"
	"time"

	"github.com/xds/xds/internal/mesh"
)

// consulHealth is what the mirror reports about its link to Consul, so that readers can tell how current a Store is.
type consulHealth struct {
	// lastContact is when the intentions were last confirmed.
	lastContact atomic.Pointer[time.Time]
	// failingQueries counts the global queries that fail now.
	failingQueries atomic.Int32
	trouble        atomic.Pointer[string]
	// lacksRights is set while the trouble is that our own token has lost rights.
	lacksRights atomic.Bool
}

// MarkContact records that Consul's leader has just confirmed the intentions.
func (s *Store) MarkContact() { s.health.lastContact.Store(new(time.Now())) }

// LastContact returns the time of the last MarkContact, or zero.
func (s *Store) LastContact() time.Time {
	contact := s.health.lastContact.Load()
	if contact == nil {
		return time.Time{}
	}
	return *contact
}

// Age returns the time since the last MarkContact. It is zero for a Store with no mirror.
func (s *Store) Age() time.Duration {
	contact := s.LastContact()
	if contact.IsZero() {
		return 0
	}
	return time.Since(contact)
}

// AddFailingQueries adjusts the count of global queries that fail now.
func (s *Store) AddFailingQueries(delta int32) { s.health.failingQueries.Add(delta) }

// Away reports whether Consul is failing to answer right now.
func (s *Store) Away() bool { return s.health.failingQueries.Load() > 0 }

// SetTrouble sets what Trouble and LacksRights return.
func (s *Store) SetTrouble(text string, lacksRights bool) {
	s.health.trouble.Store(&text)
	s.health.lacksRights.Store(lacksRights)
}

// LacksRights reports whether the mirror's token can no longer read all that the Store holds.
func (s *Store) LacksRights() bool { return s.health.lacksRights.Load() }

// Trouble returns why some of the Store is not being kept current, or "".
func (s *Store) Trouble() string {
	text := s.health.trouble.Load()
	if text == nil {
		return ""
	}
	return *text
}

// SetProblem records a Problem of the server as a whole, in place of the last one with its Reason.
func (s *Store) SetProblem(problem mesh.Problem) { s.setValue(problemKey(problem.Reason), problem) }

// ClearProblem undoes SetProblem.
func (s *Store) ClearProblem(reason mesh.Reason) { s.deleteValue(problemKey(reason)) }

// Problems returns those of the server as a whole.
func (r *Reader) Problems() (problems []mesh.Problem) {
	list := problemKey("")
	r.record(list)
	for _, found := range all[valueRow](r.txn, tableValues, byIDPrefix, list.id()) {
		problems = append(problems, found.Value.(mesh.Problem))
	}
	return problems
}

func problemKey(reason mesh.Reason) Key { return Key{topic: topicProblem, name: string(reason)} }
