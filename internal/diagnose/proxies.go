package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/state"
)

// Absent is the state of a registered proxy that has no stream to this server. It may have one to another.
const Absent ads.State = "absent"

// Proxy is a connected client, or a registration that has no stream.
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

func newProxy(stream ads.Status) Proxy {
	proxy := Proxy{
		ID:      stream.ID,
		Kind:    kindOf(stream),
		Service: stream.Node.Identity().Name,
		Node:    stream.Proxy.ConsulNode,
		Envoy:   stream.Envoy,
		Peer:    stream.Peer,
		State:   stream.State,
		Reason:  stream.Reason,
		Types:   stream.Types,
		stream:  stream,
	}
	proxy.Wrong = proxy.isUnadmitted()
	for _, typeStatus := range stream.Types {
		if typeStatus.Message != "" {
			proxy.Wrong = true
		}
	}
	return proxy
}

func (p Proxy) String() string {
	if p.Kind == grpcKind {
		return fmt.Sprintf("the gRPC app %q", p.ID)
	}
	if p.Node == "" {
		return fmt.Sprintf("the Envoy %q", p.ID)
	}
	return fmt.Sprintf("%q on %q", p.ID, p.Node)
}

func (p Proxy) isKind(kind api.ServiceKind) bool { return p.Kind == string(kind) }

// isIdentified reports whether the client is known to be a registered proxy or a user-run Envoy.
func (p Proxy) isIdentified() bool { return p.Kind != "" }

// isUnadmitted reports whether the proxy has a stream on which it is sent nothing.
func (p Proxy) isUnadmitted() bool { return p.State == ads.Waiting || p.State == ads.Refused }

func (p Proxy) statusCommand() string { return "xds status " + shellQuote(p.ID) }

// resolvedProxy is a Proxy with the configuration that xds gives it.
type resolvedProxy struct {
	Proxy
	config mesh.Proxy
}

func (p Proxy) resolve(r *state.Reader) resolvedProxy {
	node := p.stream.Node
	// Its Problems then show whether Consul gives it what xds would.
	node.MayRelay = node.MayRelay || p.State == ads.Relayed
	config, _, _ := node.Resolve(r)
	if p.isOwn() {
		config = p.asTaken(config)
	}
	return resolvedProxy{Proxy: p, config: config}
}

// isLeftToConsul reports whether the proxy's real configuration is Consul's, and differs from ours.
func (p resolvedProxy) isLeftToConsul() bool {
	isRegistered := p.isIdentified() && !p.isOwn()
	if isRegistered && !p.stream.Proxy.Served {
		return true
	}
	_, needsConsul := findProblem(p.config.Problems, func(problem mesh.Problem) bool { return problem.NeedsConsul })
	return p.State == ads.Relayed && needsConsul
}

// proxyKey identifies a registration. An ID is unique only on its node.
type proxyKey struct {
	node string
	id   string
}

func keyOf(proxy nodes.Proxy) proxyKey { return proxyKey{node: proxy.ConsulNode, id: proxy.ID} }

// listProxies returns a row for each stream, and one for each registration that has no stream.
func (in *Inspector) listProxies(r *state.Reader) []Proxy {
	streams := in.Server.Streams()
	connected := map[proxyKey]bool{}
	for _, stream := range streams {
		connected[keyOf(stream.Proxy)] = true
	}
	absentByID := map[string][]nodes.Proxy{}
	for _, registration := range r.AllProxies() {
		registered := nodes.ProxyOf(registration)
		if !connected[keyOf(registered)] {
			absentByID[registered.ID] = append(absentByID[registered.ID], registered)
		}
	}

	proxies := []Proxy{}
	for _, stream := range streams {
		// A stream whose token is not confirmed stands for its registration, which would otherwise be listed twice.
		if registered, ok := stream.Likely(absentByID[stream.ID]); ok {
			stream.Proxy = registered
			stream.Node = registered.Key()
			connected[keyOf(registered)] = true
		}
		proxies = append(proxies, newProxy(stream))
	}
	for _, sameID := range absentByID {
		for _, registered := range sameID {
			if !connected[keyOf(registered)] {
				proxies = append(proxies, absentProxy(registered))
			}
		}
	}
	slices.SortFunc(proxies, compareProxies)
	return proxies
}

func absentProxy(registered nodes.Proxy) Proxy {
	return newProxy(ads.Status{
		State: Absent,
		ID:    registered.ID,
		Proxy: registered,
		Node:  registered.Key(),
	})
}

// compareProxies puts the proxies that are wrong first, and the absent ones last.
func compareProxies(a, b Proxy) int {
	rank := func(proxy Proxy) int {
		switch {
		case proxy.Wrong:
			return 0
		case proxy.State != Absent:
			return 1
		}
		return 2
	}
	return cmp.Or(
		cmp.Compare(rank(a), rank(b)),
		cmp.Compare(a.Service, b.Service),
		cmp.Compare(a.ID, b.ID),
		cmp.Compare(a.Node, b.Node),
		cmp.Compare(a.Peer, b.Peer),
	)
}

// findProxy returns the rows of one proxy. A service's name will do for an ID if the service has only one proxy.
func (in *Inspector) findProxy(id, node string) ([]Proxy, error) {
	id = strings.TrimSpace(id)
	node = strings.TrimSpace(node)
	all := in.listProxies(in.Store.View().Reader())
	onNode := filter(all, func(proxy Proxy) bool { return node == "" || strings.EqualFold(proxy.Node, node) })
	found := filter(onNode, func(proxy Proxy) bool { return proxy.ID == id })
	if len(found) == 0 {
		found = filter(onNode, func(proxy Proxy) bool { return proxy.hasName(id) })
	}
	choices := distinctArguments(found)
	switch {
	case len(choices) > 1:
		return nil, questionErrorf("%q could be any of %d proxies: %s", id, len(choices), summarize(choices))
	case len(choices) == 1:
		return found, nil
	case node != "":
		return nil, questionErrorf("there is no proxy %q on node %q", id, node)
	}
	return nil, notFound("proxy", id, namesOf(all))
}

// hasName reports whether a name is the proxy's ID or service, in any letter case.
func (p Proxy) hasName(name string) bool {
	return strings.EqualFold(p.ID, name) || strings.EqualFold(p.Service, name)
}

// distinctArguments returns the command-line arguments that name each proxy. The rows of one proxy count once.
func distinctArguments(proxies []Proxy) []string {
	var all []string
	for _, proxy := range proxies {
		arguments := shellQuote(proxy.ID)
		if proxy.Node != "" {
			arguments += " --node " + shellQuote(proxy.Node)
		}
		all = append(all, arguments)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// namesOf returns the services and IDs of proxies.
func namesOf(proxies []Proxy) []string {
	var names []string
	for _, proxy := range proxies {
		names = append(names, proxy.Service, proxy.ID)
	}
	return names
}
