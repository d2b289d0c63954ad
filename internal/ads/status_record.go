package ads

import (
	"maps"
	"sync"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
)

// noState is the State of a stream before its admission starts, and after it has ended.
const noState State = ""

// statusRecord keeps how far one stream has come, for its Status and the gauge of streams. Serving never reads it.
type statusRecord struct {
	gauge *prometheus.GaugeVec

	// mu is the stream's lock. It guards the fields below, which mean what they do in Status.
	mu           *sync.Mutex
	state        State
	cause        Cause
	reason       string
	proxy        nodes.Proxy
	unconfigured bool
	otherTenant  bool
	// relayedAnswers holds a relayed client's last answer of each type.
	relayedAnswers map[string]Sync
	// relayedResources has a lock of its own.
	relayedResources RelayedResources
}

func (r *statusRecord) waiting(cause Cause, reason string) { r.enter(Waiting, cause, reason) }

func (r *statusRecord) serving() { r.enter(Serving, OtherCause, "") }

func (r *statusRecord) relayed(reason string) { r.enter(Relayed, OtherCause, reason) }

// stillRelayed replaces the reason, unless the stream has ended.
func (r *statusRecord) stillRelayed(reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state == Relayed {
		r.reason = reason
	}
}

func (r *statusRecord) ended() { r.enter(noState, OtherCause, "") }

func (r *statusRecord) enter(state State, cause Cause, reason string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.state != noState {
		r.gauge.WithLabelValues(string(r.state)).Dec()
	}
	if state != noState {
		r.gauge.WithLabelValues(string(state)).Inc()
	}
	r.state = state
	r.cause = cause
	r.reason = reason
}

// identified records the proxy that the client was taken for.
func (r *statusRecord) identified(p nodes.Proxy) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.proxy = p
}

// isOtherTenant records that the client is none of the proxies in the catalog, whatever its ID.
func (r *statusRecord) isOtherTenant() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.otherTenant = true
}

// configured records that the client gets a configuration, from us or from Consul.
func (r *statusRecord) configured() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.unconfigured = false
}

func (r *statusRecord) relayedAnswer(t resource.Type, answer Sync) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.relayedAnswers == nil {
		r.relayedAnswers = map[string]Sync{}
	}
	r.relayedAnswers[t.String()] = answer
}

// statusLocked returns the Status of a client, less what only the protocol knows. The caller holds mu.
func (r *statusRecord) statusLocked(c *client) Status {
	node := r.proxy.Key()
	if c.own != nil {
		node = *c.own
	}
	status := Status{
		State:        r.state,
		Reason:       r.reason,
		Cause:        r.cause,
		ID:           shorten(c.id),
		Cluster:      c.cluster,
		Envoy:        c.version.String(),
		Peer:         c.peer,
		Node:         node,
		Proxy:        r.proxy,
		Unconfigured: r.unconfigured,
		Types:        maps.Clone(r.relayedAnswers),
		KeepsFiles:   c.keepsFiles,
		otherTenant:  r.otherTenant,
		nodeName:     shorten(c.nodeName),
		metadata:     c.metadata,
	}
	if r.state == Relayed {
		status.Relayed = &r.relayedResources
	}
	return status
}
