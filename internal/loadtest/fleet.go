package loadtest

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/load"
)

// Fleet is the connected proxies of a Mesh.
type Fleet struct {
	mesh    *Mesh
	ctx     context.Context
	fail    context.CancelCauseFunc
	running sync.WaitGroup
	decoder load.Decoder
	proxies []proxy

	firstConfig *arrivals
	// calledServices counts the services that some proxy calls. They have the lowest numbers.
	calledServices int
	// changes has an item for each change of the run. Change n moves the first instance of the service
	// n%calledServices to the port movedPorts+n.
	changes []*arrivals
	// made counts the changes that have been written.
	made int
}

// arrivals times one event at each proxy that it concerns.
type arrivals struct {
	// startedAt is nil until the event begins.
	startedAt atomic.Pointer[time.Time]
	times     []time.Duration
	// claimed counts the items of times that a proxy has taken, and count those that it has also written.
	claimed atomic.Int64
	count   atomic.Int64
	// done is closed when all are written.
	done chan struct{}
}

func newArrivals(proxies int) *arrivals {
	return &arrivals{times: make([]time.Duration, proxies), done: make(chan struct{})}
}

func (a *arrivals) add(now time.Time) {
	slot := a.claimed.Add(1) - 1
	a.times[slot] = now.Sub(*a.startedAt.Load())
	if int(a.count.Add(1)) == len(a.times) {
		close(a.done)
	}
}

// Connect starts all proxies at once. They run until ctx ends, one fails or Close is called.
func (m *Mesh) Connect(ctx context.Context) *Fleet {
	f := &Fleet{mesh: m, firstConfig: newArrivals(m.Proxies), proxies: make([]proxy, m.Proxies)}
	f.ctx, f.fail = context.WithCancelCause(ctx)
	watchers := make([]int, m.Services)
	for n := range m.Proxies {
		for _, service := range m.upstreamsOf(n) {
			watchers[service]++
		}
	}
	// Callers take the services in order, so those that have any come first.
	for f.calledServices < m.Services && watchers[f.calledServices] > 0 {
		f.calledServices++
	}
	for n := range m.Changes {
		f.changes = append(f.changes, newArrivals(watchers[n%f.calledServices]))
	}
	f.firstConfig.startedAt.Store(new(time.Now()))
	for n := range m.Proxies {
		if m.BeforeProxy != nil {
			m.BeforeProxy(n)
		}
		f.running.Go(func() {
			err := f.simulate(n)
			f.fail(fmt.Errorf("proxy %s: %w", m.proxyID(n), err))
		})
	}
	return f
}

// Close disconnects the proxies.
func (f *Fleet) Close() {
	f.fail(nil)
	f.running.Wait()
}

// AwaitConfig returns once every proxy holds its first configuration.
func (f *Fleet) AwaitConfig() error { return f.await("have their first configuration", f.firstConfig) }

// MakeChanges makes all the changes that are left, and waits for them.
func (f *Fleet) MakeChanges() error {
	f.mesh.Progress("making %d changes", len(f.changes)-f.made)
	if f.mesh.Rate > 0 {
		f.churn()
	}
	for f.made < len(f.changes) {
		// A pause lets the ACKs of one change pass before the next is timed.
		if !await.Sleep(f.ctx, 200*time.Millisecond) {
			return context.Cause(f.ctx)
		}
		if _, err := f.Change(); err != nil {
			return err
		}
		if err := f.AwaitChanges(); err != nil {
			return err
		}
	}
	return f.AwaitChanges()
}

// churn writes the remaining changes at the Rate. It writes in parallel lanes, so that Consul's latency does not set
// the rate. A service always has the same lane, so its changes stay in order.
func (f *Fleet) churn() {
	const lanes = 32
	var writing sync.WaitGroup
	started := time.Now()
	first := f.made
	for lane := range lanes {
		writing.Go(func() {
			for n := first; n < len(f.changes); n++ {
				service := n % f.calledServices
				if service%lanes != lane {
					continue
				}
				due := started.Add(time.Duration(float64(n-first) / f.mesh.Rate * float64(time.Second)))
				if !await.Sleep(f.ctx, time.Until(due)) {
					continue
				}
				if _, err := f.write(n); err != nil {
					f.fail(err)
				}
			}
		})
	}
	writing.Wait()
	f.made = len(f.changes)
}

// Change writes the next change. Each goes to the next service in turn. It returns when the write began.
func (f *Fleet) Change() (time.Time, error) {
	f.made++
	return f.write(f.made - 1)
}

func (f *Fleet) write(n int) (time.Time, error) {
	now := time.Now()
	f.changes[n].startedAt.Store(&now)
	if err := f.mesh.writeInstance(n%f.calledServices, 0, movedPorts+n); err != nil {
		return now, fmt.Errorf("writing a change: %w", err)
	}
	return now, nil
}

// AwaitChanges returns once the changes so far have reached all of their proxies.
func (f *Fleet) AwaitChanges() error {
	for n, change := range f.changes[:f.made] {
		if int(change.count.Load()) == len(change.times) {
			continue
		}
		if err := f.await(fmt.Sprint("have change ", n+1), change); err != nil {
			return err
		}
	}
	return nil
}

// await waits for an event to reach all its proxies. What completes the sentence "N proxies ...".
func (f *Fleet) await(what string, a *arrivals) error {
	timeout := time.After(f.mesh.Timeout)
	for {
		select {
		case <-a.done:
			return nil
		case <-f.ctx.Done():
			return context.Cause(f.ctx)
		case <-timeout:
			return fmt.Errorf("after %s only %d of %d proxies %s",
				f.mesh.Timeout, a.count.Load(), len(a.times), what)
		case <-time.After(time.Second):
			f.mesh.Progress("%d of %d proxies %s", a.count.Load(), len(a.times), what)
		}
	}
}

// Received returns how many resources each proxy has been sent so far.
func (f *Fleet) Received() []int {
	counts := make([]int, len(f.proxies))
	for n := range f.proxies {
		counts[n] = int(f.proxies[n].received.Load())
	}
	return counts
}

// Verify returns an error if any proxy has other endpoints than the last change that it saw implies.
func (f *Fleet) Verify() error {
	for n := range f.proxies {
		if f.proxies[n].wrongUpstreams.Load() > 0 {
			return fmt.Errorf("proxy %s ends with the wrong endpoints", f.mesh.proxyID(n))
		}
	}
	return nil
}
