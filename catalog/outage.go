package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/acl"
	"github.com/xds/xds/internal/state"
)

// outage counts the queries that are failing. It tells the log and the Store once when the first fails, and once when
// they all work again.
type outage struct {
	store  *state.Store
	log    *slog.Logger
	config *api.Config

	mu      sync.Mutex
	failing int
}

// enter records that a query has started to fail. Only a global one makes Consul count as away.
func (o *outage) enter(queryName string, err error, global bool) {
	if global {
		o.store.AddFailingQueries(1)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.failing++
	if o.failing > 1 {
		return
	}
	_, lacksRights := errors.AsType[*setupError](err)
	if lacksRights || acl.IsRefusal(err) {
		refusal := explainError(o.config, err)
		o.store.SetTrouble(refusal.Error())
		o.log.Warn("Consul refuses our reads; serving the last known state and retrying",
			"cause", refusal.cause, "fix", refusal.fix)
		return
	}
	o.store.SetTrouble(fmt.Sprintf("Consul is not answering: %.300s", err))
	o.log.Warn("Consul is not answering; serving the last known state and retrying", "query", queryName, "error", err)
}

// leave records that a failing query works again, or that its ctx has ended.
func (o *outage) leave(ctx context.Context, global bool) {
	if global {
		o.store.AddFailingQueries(-1)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.failing--
	if o.failing > 0 {
		return
	}
	o.store.SetTrouble("")
	if ctx.Err() == nil {
		o.log.Info("Consul is answering again")
	}
}
