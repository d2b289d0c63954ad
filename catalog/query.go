package catalog

import (
	"context"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/await"
)

const (
	// globalWait is the longest that a global query blocks. It is short so that a silent link or a restored snapshot
	// shows within seconds.
	globalWait = 10 * time.Second
	// abandonedFor is the longest that the agent counts a query which we have given up. It adds a sixteenth to a wait.
	abandonedFor = globalWait + globalWait/16
	// minBlock is the least time that a blocking query takes to report no change.
	minBlock = 100 * time.Millisecond
)

// query is the state of one blocking query.
type query struct {
	mirror *Mirror
	// name is for the log.
	name string
	wait time.Duration
	// global marks a query whose index goes back only when Consul's state does.
	global bool
	// index is that of the last answer, or zero before the first.
	index uint64
}

// fetchFunc makes one request, keeps the result for its caller and returns the metadata.
type fetchFunc func(*api.QueryOptions) (*api.QueryMeta, error)

// read calls fetch until it has an answer that can be believed. It returns false when ctx ends.
func (q *query) read(ctx context.Context, fetch fetchFunc) bool { return q.run(ctx, false, fetch) }

// await is read, but blocks until the last answer changes or the wait is over.
func (q *query) await(ctx context.Context, fetch fetchFunc) bool { return q.run(ctx, true, fetch) }

func (q *query) run(ctx context.Context, block bool, fetch fetchFunc) bool {
	retry := newRetry()
	failure := failure{outage: q.mirror.outage, queryName: q.name, global: q.global}
	defer failure.end(ctx)
	// A server that is still replaying its log answers ordinary reads with old state. Only a consistent read is
	// safe at the start, after an error, and against an index that went back.
	consistent := q.index == 0
	for {
		options := &api.QueryOptions{RequireConsistent: consistent}
		if block && !consistent && !failure.failing {
			options.WaitIndex = q.index
			options.WaitTime = q.wait
		}
		started := time.Now()
		meta, err := fetch(options.WithContext(ctx))
		switch {
		case ctx.Err() != nil:
			return false
		case err != nil:
			failure.report(err)
			failure.pause(ctx, retry.NextBackOff())
			if isBusy(err) {
				// No server has been away, and a consistent read is the one that a rate limit is likeliest to refuse.
				continue
			}
		case meta.LastIndex >= q.index || consistent:
			q.accept(ctx, max(meta.LastIndex, 1), block, started)
			return true
		}
		consistent = true
	}
}

// accept takes the index of an answer that is believed.
func (q *query) accept(ctx context.Context, index uint64, blocked bool, started time.Time) {
	if index < q.index && q.global {
		q.mirror.startOver(q.name)
	}
	if index == q.index && blocked {
		// Something that does not honour the wait must not make us spin.
		await.Sleep(ctx, minBlock-time.Since(started))
	}
	q.index = index
}

// watch calls commit after every answer of a global query, until ctx ends.
func (m *Mirror) watch(ctx context.Context, name string, fetch fetchFunc, commit func()) {
	m.rereads.repeat(ctx, func(ctx context.Context) {
		q := query{
			mirror: m,
			name:   name,
			wait:   min(globalWait, m.settings.Wait),
			global: true,
		}
		for q.await(ctx, fetch) {
			commit()
		}
	})
}

// startOver reads everything again after Consul's state went back.
func (m *Mirror) startOver(queryName string) {
	m.log.Warn("Consul's state went back, as after a snapshot restore; reading everything again", "query", queryName)
	m.restoredAt.Store(new(time.Now()))
	m.readAgain()
}

// readAgain ends all blocking queries, and starts each anew with a read that does not block.
func (m *Mirror) readAgain() {
	m.rereads.cancelAll()
	m.services.refetchAll()
}

// withContext returns the options of a plain request.
func withContext(ctx context.Context) *api.QueryOptions {
	return new(api.QueryOptions).WithContext(ctx)
}
