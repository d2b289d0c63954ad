package catalog

import (
	"context"
	"errors"
	"time"

	"github.com/hashicorp/consul/api"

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
	const global = true
	answeredAt := time.Now()
	lost := false
	for await.Sleep(ctx, heartbeatEvery) {
		err := m.pingLeader(ctx)
		switch {
		case err == nil:
			if lost {
				m.transport.abortAll()
				m.outage.leave(ctx, global)
			}
			answeredAt = time.Now()
			lost = false
		case !lost && ctx.Err() == nil && time.Since(answeredAt) > lostAfter:
			m.outage.enter("leader", err, global)
			lost = true
		}
	}
}

func (m *Mirror) pingLeader(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, heartbeatTimeout)
	defer cancel()
	leader, err := m.client.Status().LeaderWithQueryOptions(new(api.QueryOptions).WithContext(ctx))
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
