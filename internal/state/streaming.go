package state

import (
	"slices"
	"time"

	"github.com/hashicorp/consul/api"
)

// distrustStreaming outlasts the 20 minutes for which an agent keeps a view that nobody reads.
const distrustStreaming = 30 * time.Minute

func (m *Mirror) noteVersions(servers []*api.ServiceEntry) {
	m.streamsProxies.Store(!slices.ContainsFunc(servers, func(server *api.ServiceEntry) bool { return minorOf(server, 0) < 15 }))
}

// mayStream reports whether the agent may answer a name's next health query from a streamed view, as it would by itself.
func (m *Mirror) mayStream(last []*api.ServiceEntry) bool {
	// After a restore, a view goes on showing the state from before.
	if restored := m.restored.Load(); restored != nil && time.Since(*restored) < distrustStreaming {
		return false
	}
	// Before 1.15 the agent crashes on streaming a proxy with a null in its Config, which any partial Limits put there.
	return m.streamsProxies.Load() ||
		len(last) > 0 && !slices.ContainsFunc(last, func(e *api.ServiceEntry) bool { return e.Service.Kind != api.ServiceKindTypical })
}

// withoutStreaming makes an ordinary blocking query of a health query.
func (m *Mirror) withoutStreaming(options *api.QueryOptions) {
	// The agent does not stream a query that asks for an order.
	options.Near = "_agent"
	if !m.transport.http2.Load() {
		// If we abandon such a query, its connection counts against the agent's limit until the wait is over.
		options.WaitTime = min(options.WaitTime, policyWait)
	}
}
