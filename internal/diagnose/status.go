package diagnose

import (
	"cmp"
	"slices"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/state"
)

// Absent is the state of a registered proxy that has no stream to this server. It may have one to another.
const Absent ads.State = "absent"

// ownKind stands beside Consul's kinds of proxy.
const ownKind = "own-envoy"

// Status is the state of all proxies.
type Status struct {
	// Unready is why the server takes no new streams.
	Unready string `json:"unready,omitempty"`
	// Consul is why the server's copy of Consul's state may be out of date.
	Consul   string         `json:"consul,omitempty"`
	Proxies  []Proxy        `json:"proxies"`
	Problems []mesh.Finding `json:"problems"`
}

// Proxy is a stream, or a registration that has none.
type Proxy struct {
	ID      string    `json:"id"`
	Kind    string    `json:"kind,omitempty"`
	Service string    `json:"service,omitempty"`
	Node    string    `json:"node,omitempty"`
	Envoy   string    `json:"envoy,omitempty"`
	Peer    string    `json:"peer,omitempty"`
	State   ads.State `json:"state"`
	Reason  string    `json:"reason,omitempty"`
	// Types is by resource type.
	Types map[string]ads.Sync `json:"types,omitempty"`
	// Wrong is set when the proxy is waiting or refused, has rejected something, or has long been silent.
	Wrong bool `json:"wrong"`

	stream ads.Status
}

// Result is Broken if anything needs attention.
func (s Status) Result() Result {
	if s.Unready+s.Consul != "" || len(s.Problems) > 0 || slices.ContainsFunc(s.Proxies, func(p Proxy) bool { return p.Wrong }) {
		return Broken
	}
	return OK
}

// Status lists the proxies that are wrong first.
func (in *Inspector) Status() Status {
	s := Status{Consul: in.Store.Trouble(), Proxies: in.proxies(in.Store.View().Reader()), Problems: in.Cache.Findings()}
	if err := in.Server.Ready(); err != nil {
		s.Unready = err.Error()
	}
	return s
}

type proxyKey struct{ node, id string }

func (in *Inspector) proxies(r *state.Reader) []Proxy {
	streams, connected := in.Server.Streams(), map[proxyKey]bool{}
	for _, stream := range streams {
		connected[proxyKey{stream.Proxy.ConsulNode, stream.Proxy.ID}] = true
	}
	absent := map[string][]nodes.Proxy{}
	for _, registration := range r.AllProxies() {
		if p := nodes.ProxyOf(registration); !connected[proxyKey{p.ConsulNode, p.ID}] {
			absent[p.ID] = append(absent[p.ID], p)
		}
	}
	proxies := []Proxy{}
	for _, stream := range streams {
		// A stream whose token is not confirmed stands for its registration, which would otherwise be listed twice.
		if p, ok := stream.Likely(absent[stream.ID]); ok {
			stream.Proxy, stream.Node, connected[proxyKey{p.ConsulNode, p.ID}] = p, p.Key(), true
		}
		proxies = append(proxies, proxyOf(stream))
	}
	for _, sameID := range absent {
		for _, p := range sameID {
			if !connected[proxyKey{p.ConsulNode, p.ID}] {
				proxies = append(proxies, proxyOf(ads.Status{State: Absent, ID: p.ID, Proxy: p, Node: p.Key()}))
			}
		}
	}
	slices.SortFunc(proxies, func(a, b Proxy) int {
		return cmp.Or(cmp.Compare(a.rank(), b.rank()), cmp.Compare(a.Service, b.Service), cmp.Compare(a.ID, b.ID), cmp.Compare(a.Node, b.Node), cmp.Compare(a.Peer, b.Peer))
	})
	return proxies
}

func proxyOf(s ads.Status) Proxy {
	p := Proxy{
		ID: s.ID, Kind: s.Proxy.Kind, Service: s.Node.Identity().Name, Node: s.Proxy.ConsulNode, Envoy: s.Envoy, Peer: s.Peer,
		State: s.State, Reason: s.Reason, Types: s.Types, Wrong: s.State == ads.Waiting || s.State == ads.Refused, stream: s,
	}
	if s.Node.IsOwn() {
		p.Kind = ownKind
	}
	for _, sync := range s.Types {
		p.Wrong = p.Wrong || sync.Message != ""
	}
	return p
}

func (p Proxy) rank() int {
	switch {
	case p.Wrong:
		return 0
	case p.State != Absent:
		return 1
	}
	return 2
}
