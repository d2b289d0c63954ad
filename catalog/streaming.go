package catalog

import (
	"slices"
	"time"

	"github.com/hashicorp/consul/api"
)

// distrustStreamingFor is how long after a restore health queries avoid streaming. It outlasts the 20 minutes for which
// an agent keeps a view that nobody reads.
const distrustStreamingFor = 30 * time.Minute

// mayStream reports whether the agent may answer a name's next health query from a streamed view, as it would by
// itself. It takes the name's last instances.
func (m *Mirror) mayStream(last []*api.ServiceEntry) bool {
	// After a restore, a view goes on showing the state from before.
	restoredAt := m.restoredAt.Load()
	if restoredAt != nil && time.Since(*restoredAt) < distrustStreamingFor {
		return false
	}
	if m.versions.streamsProxies.Load() {
		return true
	}
	// Before 1.15 the agent crashes on streaming a proxy with a null in its Config, which any partial Limits put there.
	isProxy := func(instance *api.ServiceEntry) bool { return instance.Service.Kind != api.ServiceKindTypical }
	return len(last) > 0 && !slices.ContainsFunc(last, isProxy)
}

// avoidStreaming makes an ordinary blocking query of a health query.
func (m *Mirror) avoidStreaming(options *api.QueryOptions) {
	// The agent does not stream a query that asks for an order.
	options.Near = "_agent"
	m.limitWait(options)
}

// limitWait is for a query that may not be streamed. If we abandon one, its connection counts against the agent's limit
// until the wait is over.
func (m *Mirror) limitWait(options *api.QueryOptions) {
	if !m.transport.http2.Load() {
		options.WaitTime = min(options.WaitTime, globalWait)
	}
}
