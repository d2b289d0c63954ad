// Package loadtest measures an ADS server. It registers a synthetic mesh in Consul, connects a simulated Envoy for each
// sidecar, changes endpoints, and times their arrival.
package loadtest

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/load"
)

// Options describe a run.
type Options struct {
	Consul *api.Client
	// Client is the model for each proxy's connection. Its Node is filled in, and with Tokens its Token.
	Client load.Config
	Prefix string
	// Each of Proxies calls Upstreams of the Services, which have Instances each.
	Proxies, Services, Upstreams, Instances int
	Changes                                 int
	// Rate is changes a second. At zero, each change waits until the one before has reached all of its proxies.
	Rate float64
	// Tokens creates an ACL token for each calling service.
	Tokens bool
	// Timeout is how long the proxies may take to get their first configuration, or a change.
	Timeout  time.Duration
	Progress func(format string, args ...any)
}

func (o Options) check() error {
	const mostProxies, mostChanges = 100_000, 50_000
	switch {
	case !regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,30}$`).MatchString(o.Prefix):
		return errors.New("--prefix must be up to 31 letters, digits and dashes")
	case min(o.Proxies, o.Services, o.Upstreams, o.Instances) < 1 || o.Changes < 0 || !(o.Rate >= 0) || o.Timeout <= 0:
		return errors.New("the sizes and --timeout must be positive, and --changes and --rate not negative")
	case o.Upstreams > o.Services:
		return fmt.Errorf("--upstreams is %d but there are only %d --services", o.Upstreams, o.Services)
	case max(o.Proxies, o.Services) > mostProxies || max(o.Changes, o.Upstreams) > mostChanges || o.Instances > movedPorts-firstPort:
		return fmt.Errorf("a run has at most %d proxies and services, %d changes and upstreams, and %d instances of a service",
			mostProxies, mostChanges, movedPorts-firstPort)
	}
	return nil
}

// Run removes the mesh again however it ends, also when ctx does.
func Run(ctx context.Context, options Options) (report Report, err error) {
	if err := options.check(); err != nil {
		return report, err
	}
	if _, err := options.Consul.Status().LeaderWithQueryOptions(new(api.QueryOptions).WithContext(ctx)); err != nil {
		return report, fmt.Errorf("cannot reach Consul; check CONSUL_HTTP_ADDR or --consul-addr: %w", err)
	}
	m := &synthetic{Options: options, prefix: options.Prefix + "-" + strings.ToLower(rand.Text()[:6]), tokens: map[string]string{}}
	defer func() {
		m.Progress("removing %s*", m.prefix)
		err = errors.Join(err, m.remove())
	}()
	m.Progress("registering %d services and %d proxies as %s*", m.Services, m.Proxies, m.prefix)
	if err := m.register(ctx); err != nil {
		return report, fmt.Errorf("registering the mesh: %w", err)
	}

	r := newRun(m)
	ctx, fail := context.WithCancelCause(ctx)
	var proxies sync.WaitGroup
	defer proxies.Wait()
	defer fail(nil)
	r.started = time.Now()
	for i := range m.Proxies {
		proxies.Go(func() { fail(fmt.Errorf("proxy %s: %w", m.proxyID(i), r.simulate(ctx, i))) })
	}
	if err := r.await(ctx, "have their first configuration", r.first); err != nil {
		return report, err
	}
	if err := r.makeChanges(ctx); err != nil {
		return report, err
	}
	return r.report(), r.verify()
}

// arrivals times one event at each proxy that it concerns.
type arrivals struct {
	since   atomic.Pointer[time.Time]
	times   []time.Duration
	claimed atomic.Int64
	count   atomic.Int64
	done    chan struct{}
}

func newArrivals(proxies int) *arrivals {
	return &arrivals{times: make([]time.Duration, proxies), done: make(chan struct{})}
}

func (a *arrivals) add(now time.Time) {
	a.times[a.claimed.Add(1)-1] = now.Sub(*a.since.Load())
	if int(a.count.Add(1)) == len(a.times) {
		close(a.done)
	}
}

type run struct {
	*synthetic
	started time.Time
	first   *arrivals
	// Change n moves the first instance of the service changed[n%len(changed)] to the port movedPorts+n.
	changes []*arrivals
	changed []int
	// wrong holds, for each proxy, a service whose endpoints are not what the last change that it saw implies.
	wrong []atomic.Pointer[string]
}

func newRun(m *synthetic) *run {
	r := &run{synthetic: m, first: newArrivals(m.Proxies), wrong: make([]atomic.Pointer[string], m.Proxies)}
	watchers := make([]int, m.Services)
	for proxy := range m.Proxies {
		for _, service := range m.upstreamsOf(proxy) {
			watchers[service]++
		}
	}
	// Callers take the services in order, so those that have any come first.
	for service := 0; service < m.Services && watchers[service] > 0; service++ {
		r.changed = append(r.changed, service)
	}
	for n := range m.Changes {
		r.changes = append(r.changes, newArrivals(watchers[n%len(r.changed)]))
	}
	r.first.since.Store(&r.started)
	return r
}

func (r *run) makeChanges(ctx context.Context) error {
	r.Progress("making %d changes", r.Changes)
	started := time.Now()
	for n, change := range r.changes {
		// With no rate, a pause lets the ACKs of one change pass before the next is timed.
		pause := 200 * time.Millisecond
		if r.Rate > 0 {
			pause = time.Until(started.Add(time.Duration(float64(n) / r.Rate * float64(time.Second))))
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(pause):
		}
		change.since.Store(new(time.Now()))
		if err := r.writeInstance(n%len(r.changed), 0, movedPorts+n); err != nil {
			return fmt.Errorf("writing a change: %w", err)
		}
		if r.Rate == 0 {
			if err := r.await(ctx, fmt.Sprint("have change ", n+1), change); err != nil {
				return err
			}
		}
	}
	for n, change := range r.changes {
		if err := r.await(ctx, fmt.Sprint("have change ", n+1), change); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) await(ctx context.Context, what string, a *arrivals) error {
	timeout := time.After(r.Timeout)
	for {
		select {
		case <-a.done:
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-timeout:
			return fmt.Errorf("after %s only %d of %d proxies %s", r.Timeout, a.count.Load(), len(a.times), what)
		case <-time.After(time.Second):
			r.Progress("%d of %d proxies %s", a.count.Load(), len(a.times), what)
		}
	}
}

func (r *run) verify() (err error) {
	for proxy := range r.wrong {
		if service := r.wrong[proxy].Load(); service != nil {
			err = cmp.Or(err, fmt.Errorf("proxy %s ends with the wrong endpoints for %s", r.proxyID(proxy), *service))
		}
	}
	return err
}
