package catalog

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/semaphore"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/mesh"
)

const (
	// shrinkBy is steep, because the agent's other clients need room that we cannot see them ask for.
	shrinkBy = 4
	// shrinkEvery gives the queries that were given up the time to end, since the agent counts them until then.
	shrinkEvery = globalWait + 2*time.Second
	// The budget doubles after each stretch with no 429. That stretch doubles with each shrink, so that servers which
	// cannot all have their watches seldom try.
	firstCalm   = time.Minute
	longestCalm = time.Hour
	// crowdedRequests bounds the requests that do not block, while the budget is shrunk.
	crowdedRequests = 4
)

// throttle is how all of a server's requests give way when Consul answers 429. A nil one never does.
type throttle struct {
	// shrunk receives when the budget has shrunk.
	shrunk await.Signal
	slots  *semaphore.Weighted
	// fullBudget is Settings.Watches.
	fullBudget int

	mu          sync.Mutex
	pauses      *backoff.ExponentialBackOff
	pausedUntil time.Time
	// budget is how many names may have a watch on HTTP/1.1. Crowded is set until it is whole again.
	budget  int
	crowded bool
	// calmSince is the time of the last 429 or growth, and calm how long after it the budget grows.
	calmSince time.Time
	calm      time.Duration
	shrunkAt  time.Time
}

func newThrottle(watches int) *throttle {
	return &throttle{
		shrunk:     await.NewSignal(),
		slots:      semaphore.NewWeighted(crowdedRequests),
		fullBudget: watches,
		pauses:     newRetry(),
		budget:     watches,
	}
}

// awaitTurn returns once a request may be sent. Call release when its answer has begun.
func (t *throttle) awaitTurn(request *http.Request) (release func(), err error) {
	release = func() {}
	if t == nil {
		return release, nil
	}
	ctx := request.Context()
	if _, crowded := t.watchBudget(); crowded && takesSlot(request) {
		if err := t.slots.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		release = func() { t.slots.Release(1) }
	}
	if !await.Sleep(ctx, t.pause()) {
		release()
		return nil, context.Cause(ctx)
	}
	return release, nil
}

// takesSlot is false for a request that may hang and so block the others: a blocking query, one to another datacenter,
// and one for a leaf. It is false for the intentions too, which wait for nothing.
func takesSlot(request *http.Request) bool {
	query := request.URL.Query()
	mayHang := query.Has("index") || query.Has("dc") || isForLeaf(request)
	return !mayHang && !strings.HasSuffix(request.URL.Path, "/config/"+api.ServiceIntentions)
}

func isForLeaf(request *http.Request) bool {
	return strings.Contains(request.URL.Path, "/connect/ca/leaf/")
}

func (t *throttle) pause() time.Duration {
	t.mu.Lock()
	defer t.mu.Unlock()
	return time.Until(t.pausedUntil)
}

// observe backs off if a response is a 429, or comes from the servers' rate limit.
func (t *throttle) observe(request *http.Request, response *http.Response) {
	if t == nil {
		return
	}
	rateLimited := showsRateLimit(response)
	if !rateLimited && response.StatusCode != http.StatusTooManyRequests {
		return
	}
	// The limit on signing concerns only leaves. The one on connections also closes the connection.
	if isForLeaf(request) && !response.Close {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if now.Sub(t.pausedUntil) > time.Second {
		t.pauses.Reset()
	}
	if now.After(t.pausedUntil) {
		t.pausedUntil = now.Add(t.pauses.NextBackOff())
	}
	if rateLimited {
		// Fewer watches would mean more requests.
		return
	}
	if !t.crowded && now.Sub(t.calmSince) > longestCalm {
		t.calm = 0
	}
	t.calmSince = now
	// On HTTP/2 a watch takes no connection of its own.
	if response.ProtoMajor == 1 && now.Sub(t.shrunkAt) > shrinkEvery {
		t.budget = max(t.budget/shrinkBy, 1)
		t.crowded = true
		t.calm = min(max(2*t.calm, firstCalm), longestCalm)
		t.shrunkAt = now
		t.shrunk.Notify()
	}
}

// watchBudget returns how many names may have a watch, and whether that is because of a 429.
func (t *throttle) watchBudget() (watches int, crowded bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.budget, t.crowded
}

// growIfCalm doubles a shrunk budget if that is due, and returns when to call it again.
func (t *throttle) growIfCalm() (wait time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.crowded && time.Since(t.calmSince) >= t.calm {
		t.budget = min(2*t.budget, t.fullBudget)
		t.crowded = t.budget < t.fullBudget
		t.calmSince = time.Now()
	}
	if !t.crowded {
		return longestCalm
	}
	return time.Until(t.calmSince.Add(t.calm))
}

// followBudget moves the watches with the throttle's budget, and says so while that is shrunk.
func (m *Mirror) followBudget(ctx context.Context) {
	t := m.transport.throttle
	for live := true; live; {
		wait := t.growIfCalm()
		watches, crowded := t.watchBudget()
		m.services.rebalance(m.store.WantedInstances())
		if crowded {
			m.store.SetProblem(mesh.NewProblem(mesh.TooManyConnections, mesh.AboutMesh.Described("Consul's agent"),
				fmt.Sprintf("it has answered 429, so this server backs off and watches at most %d service names, not %d; "+
					"changes to the rest arrive later", watches, t.fullBudget),
				"give xds Consul's HTTPS port, raise the agent's limits.http_max_conns_per_client, "+
					"or run fewer servers on one agent"))
		} else {
			m.store.ClearProblem(mesh.TooManyConnections)
		}
		live = t.shrunk.Wait(ctx, wait)
	}
}
