package catalog

import (
	"context"
	"errors"
	"time"

	"github.com/xds/xds/internal/await"
)

const (
	heartbeatEvery   = 500 * time.Millisecond
	heartbeatTimeout = time.Second
	// lostAfter is how long Consul may be silent before the link counts as lost. One slow answer does not reach it.
	lostAfter = 3 * time.Second
)

// heartbeat notices a link that drops everything, and its return. Requests that were sent into it would otherwise
// hang until their own timeouts.
func (m *Mirror) heartbeat(ctx context.Context) {
	link := failure{outage: m.outage, queryName: "leader", global: true}
	answeredAt := time.Now()
	for await.Tick(ctx, heartbeatEvery) {
		err := m.pingLeader(ctx)
		switch {
		case err == nil:
			if link.failing {
				m.transport.abortAll()
				link.end(ctx)
			}
			answeredAt = time.Now()
		case ctx.Err() == nil && time.Since(answeredAt) > lostAfter:
			link.report(err)
		}
	}
}

func (m *Mirror) pingLeader(ctx context.Context) error {
	leader, err := m.client.Status().LeaderWithQueryOptions(withContext(withShortTimeout(ctx, heartbeatTimeout)))
	if isBusy(err) {
		// The link works. To give up its connections now would only take more of the agent's.
		return nil
	}
	if err != nil {
		// The idle connections are as likely to be dead, and each would cost another heartbeat.
		m.transport.closeIdle()
		return err
	}
	if leader == "" {
		return errors.New("the servers have no leader")
	}
	return nil
}
