package catalog

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/state"
)

// pausePerFailure spreads the retries of the queries that are not global, to some 50 a second however many fail.
const pausePerFailure = 40 * time.Millisecond

// outage counts the queries that are failing. It tells the log and the Store once when the first fails, once when the
// first is refused, and once when they all work again.
type outage struct {
	store  *state.Store
	log    *slog.Logger
	config *api.Config
	// rightsRestored is called when no query is refused any more.
	rightsRestored func()

	mu      sync.Mutex
	failing int
	// refused counts those among them that fail for our token's rights.
	refused int
	// trouble and refusal are the causes of the first of each.
	trouble string
	refusal string
	// recovery is closed when a query works again.
	recovery chan struct{}
}

// failure is one query's part in an outage. It belongs to that query's goroutine.
type failure struct {
	outage *outage
	// queryName is for the log.
	queryName string
	// global marks a query whose failure makes Consul count as away.
	global bool

	failing bool
	refused bool
	// away is set while the query makes Consul count as away.
	away bool
}

// report records that the query has failed, perhaps again.
func (f *failure) report(err error) {
	o := f.outage
	o.mu.Lock()
	defer o.mu.Unlock()
	if !f.failing {
		f.failing = true
		o.failing++
	}
	refused := isRefused(err)
	// A refusal is an answer. Consul still checks proxies' tokens and signs their leaves.
	f.setAway(f.global && !refused)
	// A query stays refused until it works: while Consul is away, nothing says that the rights are back.
	if refused && !f.refused {
		f.refused = true
		o.refused++
	}
	switch {
	case refused && o.refusal == "":
		refusal := explainError(o.config, err)
		o.refusal = refusal.Error()
		o.log.Warn("Consul refuses our reads; serving the last known state and retrying",
			"cause", refusal.cause, "fix", refusal.fix)
	case errors.Is(err, context.Canceled):
		// The heartbeat has aborted the request, as the outage ended. It counts until the query has read again.
	case !refused && o.trouble == "":
		o.trouble = fmt.Sprintf("Consul is not answering: %.300s", err)
		if isBusy(err) {
			o.trouble = explainError(o.config, err).Error()
		}
		o.log.Warn("Consul is not answering; serving the last known state and retrying",
			"query", f.queryName, "error", err)
	}
	o.publishLocked()
}

// end records that the query works, or that its ctx has ended. It does nothing unless the query was failing.
func (f *failure) end(ctx context.Context) {
	if !f.failing {
		return
	}
	o := f.outage
	o.mu.Lock()
	f.failing = false
	o.failing--
	f.setAway(false)
	restored := f.refused && o.refused == 1
	if f.refused {
		f.refused = false
		o.refused--
	}
	warned := o.trouble != "" || o.refusal != ""
	o.publishLocked()
	works := ctx.Err() == nil
	if works && o.recovery != nil {
		close(o.recovery)
		o.recovery = nil
	}
	if works && warned && o.failing == 0 {
		o.log.Info("Consul is answering again")
	}
	o.mu.Unlock()
	if works && restored {
		o.rightsRestored()
	}
}

func (f *failure) setAway(away bool) {
	switch {
	case away && !f.away:
		f.outage.store.AddFailingQueries(1)
	case !away && f.away:
		f.outage.store.AddFailingQueries(-1)
	}
	f.away = away
}

func (o *outage) publishLocked() {
	if o.refused == 0 {
		o.refusal = ""
	}
	if o.failing == 0 {
		o.trouble = ""
	}
	o.store.SetTrouble(cmp.Or(o.refusal, o.trouble), o.refused > 0)
}

// pause waits for the query's own back-off. One that is not global waits its turn among the failing ones if that is
// longer, but only until one of those works again.
func (f *failure) pause(ctx context.Context, backOff time.Duration) {
	if f.global {
		await.Sleep(ctx, backOff)
		return
	}
	o := f.outage
	o.mu.Lock()
	if o.recovery == nil {
		o.recovery = make(chan struct{})
	}
	recovery := await.Signal(o.recovery)
	turn := rand.N(time.Duration(o.failing) * pausePerFailure)
	o.mu.Unlock()
	recovery.Wait(ctx, max(backOff, turn))
}
