package catalog

import (
	"time"

	"github.com/hashicorp/consul/api"
)

// distrustStreamingFor is how long after a restore health queries avoid streaming. It outlasts the 20 minutes for which
// an agent keeps a view that nobody reads.
const distrustStreamingFor = 30 * time.Minute

// streamsSinceMinor is the N of the first Consul 1.N whose streamed views can be believed. Before it, a view that
// starts during a write can miss that write for good. A 1.14 agent also crashes on streaming a proxy with a null in its
// Config.
const streamsSinceMinor = 16

// mayStream reports whether the agent may answer a health query from a streamed view, as it would by itself.
func (m *Mirror) mayStream() bool {
	// After a restore, a view goes on showing the state from before.
	restoredAt := m.restoredAt.Load()
	if restoredAt != nil && time.Since(*restoredAt) < distrustStreamingFor {
		return false
	}
	return m.versions.oldest.Load() >= streamsSinceMinor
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
