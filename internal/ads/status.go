package ads

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
)

// State is how far a stream has come.
type State string

// The states of a stream.
const (
	Waiting State = "waiting"
	Serving State = "serving"
	Relayed State = "relayed"
	Refused State = "refused"
)

// Status describes an open stream, or one that was refused a short while ago.
type Status struct {
	State  State
	Reason string
	// ID, Cluster and Envoy are what the client says: node.id, node.cluster and its version.
	ID, Cluster, Envoy, Peer string
	// Node is what it is served, and Proxy its registration. They are zero until the client has been identified.
	Node  nodes.Key
	Proxy nodes.Proxy
	// Unconfigured is set while the client has no configuration, from this stream or an earlier one.
	Unconfigured bool
	// Types has an entry for each type that a client which is being served has asked for, or a relayed one has answered.
	Types map[string]Sync

	nodeName string
	stream   *stream
}

// Likely returns which of the proxies with its ID an unidentified client would be taken for. It proves nothing.
func (s Status) Likely(proxies []nodes.Proxy) (nodes.Proxy, bool) {
	if s.Node.IsOwn() || s.Proxy.ID != "" {
		return nodes.Proxy{}, false
	}
	c := client{nodeName: s.nodeName, peer: s.Peer}
	if proxies = c.onItsNode(proxies); len(proxies) > 1 {
		proxies = slices.DeleteFunc(proxies, func(p nodes.Proxy) bool { return !c.isAt(p) })
	}
	if len(proxies) != 1 {
		return nodes.Proxy{}, false
	}
	return proxies[0], true
}

// Streams returns the status of every client. One that is trying again after a refusal shows as refused.
func (s *Server) Streams() []Status {
	refused := s.refused.all()
	all := slices.Collect(maps.Values(refused))
	for _, st := range s.streams.all() {
		status, key := st.status()
		if _, retrying := refused[key]; status.State != "" && (!retrying || status.State != Waiting) {
			all = append(all, status)
		}
	}
	return all
}

func (st *stream) status() (Status, clientKey) {
	st.mu.Lock()
	defer st.mu.Unlock()
	c := st.client
	s := Status{
		State: st.state, Reason: st.reason, ID: fmt.Sprintf("%.256s", c.id), Cluster: c.cluster, Envoy: c.version.String(), Peer: c.peer,
		Proxy: st.proxy, Node: st.proxy.Key(), Unconfigured: st.unconfigured, Types: maps.Clone(st.relayedAnswers),
		nodeName: fmt.Sprintf("%.256s", c.nodeName), stream: st,
	}
	if c.own != nil {
		s.Node = *c.own
	}
	if st.source != nil {
		s.Node, s.Types = st.source.node.After(st.source.current), map[string]Sync{}
		for t := range resource.Type(resource.NumTypes) {
			if st.subs[t].active {
				s.Types[t.String()] = st.sync(t)
			}
		}
	}
	return s, c.key()
}

// enter moves the stream to a state. The empty one is that of a stream which has ended.
func (st *stream) enter(state State, reason string) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.state != "" {
		st.server.metrics.streams.WithLabelValues(string(st.state)).Dec()
	}
	if st.state, st.reason = state, reason; state != "" {
		st.server.metrics.streams.WithLabelValues(string(state)).Inc()
	}
}

func (st *stream) identified(p nodes.Proxy) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.proxy = p
}

// Holdings is what a client has been sent.
type Holdings struct {
	// Resources include its private keys.
	Resources []*resource.Resource
	Problems  []mesh.Problem
	// Expires is when the first of its certificates does, if it has any.
	Expires time.Time
}

// Holdings is empty unless the stream is still being served.
func (s Status) Holdings() (h Holdings) {
	st := s.stream
	if st == nil {
		return h
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.source == nil || st.source.current == nil {
		return h
	}
	for t := range st.subs {
		for _, name := range slices.Sorted(maps.Keys(st.subs[t].held)) {
			if r := st.subs[t].held[name]; r.Body != nil {
				h.Resources = append(h.Resources, r)
			}
		}
	}
	h.Problems = slices.Concat(st.source.current.Problems, st.source.keys.problems)
	for _, name := range slices.Sorted(maps.Keys(st.source.endpoints)) {
		h.Problems = append(h.Problems, st.source.endpoints[name].Problems()...)
	}
	for _, leaf := range st.source.keys.leaves {
		if at := st.source.keys.session.Expires(leaf.lease); !at.IsZero() && (h.Expires.IsZero() || at.Before(h.Expires)) {
			h.Expires = at
		}
	}
	return h
}
