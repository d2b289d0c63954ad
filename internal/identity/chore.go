package identity

import (
	"context"
	"sync"
	"time"
)

// chore is work that is done again and again. Unlike a goroutine that sleeps, it keeps no stack in between, and there
// may be a token and a leaf for each of thousands of proxies.
type chore struct {
	ctx    context.Context
	cancel context.CancelFunc
	// step does the work once, and returns how long to wait until the next time.
	step func(context.Context) time.Duration
	// ended is called once the chore has been stopped and no step runs.
	ended func()

	mu        sync.Mutex
	timer     *time.Timer
	isRunning bool
	// isHurried is set when the next step must follow the running one at once.
	isHurried bool
}

// repeat starts a chore whose first step comes after a wait.
func (a *Authority) repeat(wait time.Duration, step func(context.Context) time.Duration) *chore {
	a.running.Add(1)
	c := &chore{step: step, ended: sync.OnceFunc(a.running.Done)}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timer = time.AfterFunc(wait, c.run)
	return c
}

func (c *chore) run() {
	if !c.begin() {
		return
	}
	wait := c.step(c.ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isRunning = false
	switch {
	case c.ctx.Err() != nil:
		c.ended()
	case c.isHurried:
		c.timer.Reset(0)
	default:
		c.timer.Reset(wait)
	}
}

// begin reports whether a step may run.
func (c *chore) begin() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.ctx.Err() != nil:
		return false
	case c.isRunning:
		// The timer was reset by hurry just as it fired.
		c.isHurried = true
		return false
	}
	c.isHurried = false
	c.isRunning = true
	return true
}

// hurry cuts the current wait short, or the next one if a step is running.
func (c *chore) hurry() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isRunning {
		c.isHurried = true
	} else {
		c.timer.Reset(0)
	}
}

// stop ends the chore, without waiting for a step that runs.
func (c *chore) stop() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cancel()
	c.timer.Stop()
	if !c.isRunning {
		c.ended()
	}
}
