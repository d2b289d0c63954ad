package ads

import (
	"runtime"
	"sync"
)

// turnsPerYield is how many turns a worker gives before it lets other work go first. So one change never puts all
// connections into Go's run queue, where each step of mirroring the next change would wait behind them.
const turnsPerYield = 8

// senderPool gives senders their turns, on a few goroutines. Waking a goroutine for each stream would cost more than
// a push does, and its stack more than the stream's state.
type senderPool struct {
	maxWorkers int

	mu sync.Mutex
	// queue may also hold senders that have since had a turn at once.
	queue   []*sender
	workers int
}

// newSenderPool allows two workers for each core, so that a stream with a long plan holds up no other.
func newSenderPool() *senderPool { return &senderPool{maxWorkers: 2 * runtime.GOMAXPROCS(0)} }

type senderState uint8

const (
	unstarted senderState = iota
	resting
	queued
	takingTurn
)

// admit gives a new sender its first turn.
func (p *senderPool) admit(s *sender) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.state = resting
	p.wakeLocked(s, inOrder)
}

func (p *senderPool) wake(s *sender, how urgency) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.wakeLocked(s, how)
}

func (p *senderPool) wakeLocked(s *sender, how urgency) {
	switch {
	case s.state == unstarted:
		s.wokeEarly.Notify()
	case s.state == takingTurn:
		s.next = max(s.next, how)
	case how == atOnce:
		s.state = takingTurn
		go s.takeTurn()
	case how == inOrder && s.state == resting:
		s.state = queued
		p.queue = append(p.queue, s)
		if p.workers < p.maxWorkers {
			p.workers++
			go p.work()
		}
	}
}

// endTurn gives a sender another turn if it was woken during the last.
func (p *senderPool) endTurn(s *sender) {
	p.mu.Lock()
	defer p.mu.Unlock()
	how := s.next
	s.next = notDue
	s.state = resting
	p.wakeLocked(s, how)
}

// work gives turns until the queue is empty.
func (p *senderPool) work() {
	for turns := 1; ; turns++ {
		s := p.take()
		if s == nil {
			return
		}
		s.takeTurn()
		if turns%turnsPerYield == 0 {
			runtime.Gosched()
		}
	}
}

// take returns the sender whose turn it is. If it returns nil, the worker must end.
func (p *senderPool) take() *sender {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.queue) > 0 {
		s := p.queue[0]
		// The array outlives the slice's start, and must not keep the stream alive.
		p.queue[0] = nil
		p.queue = p.queue[1:]
		if s.state == queued {
			s.state = takingTurn
			return s
		}
	}
	p.workers--
	return nil
}
