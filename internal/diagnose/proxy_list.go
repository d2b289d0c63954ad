package diagnose

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/state"
)

// proxyKey identifies a registration. An ID is unique only on its node.
type proxyKey struct {
	node string
	id   string
}

func keyOf(proxy nodes.Proxy) proxyKey { return proxyKey{node: proxy.ConsulNode, id: proxy.ID} }

// identifiedStreams returns this server's. One whose token is not confirmed stands for its registration, which would
// otherwise be listed twice.
func (in *Inspector) identifiedStreams(r *state.Reader) []ads.Status {
	streams := in.Server.Streams()
	connected := map[proxyKey]bool{}
	for _, stream := range streams {
		connected[keyOf(stream.Proxy)] = true
	}
	for i, stream := range streams {
		if stream.Proxy.ID != "" {
			continue
		}
		var absent []nodes.Proxy
		for _, registration := range r.Proxies(stream.ID) {
			if registered := nodes.ProxyOf(registration); !connected[keyOf(registered)] {
				absent = append(absent, registered)
			}
		}
		if registered, ok := stream.Likely(absent); ok {
			streams[i].Proxy = registered
			streams[i].Node = registered.Key()
		}
	}
	return streams
}

// connectedProxies returns a row for each stream of the fleet.
func (in *Inspector) connectedProxies(r *state.Reader, rest others) []Proxy {
	proxies := slices.Clone(rest.proxies)
	for _, stream := range in.identifiedStreams(r) {
		proxy := newProxy(stream)
		if len(rest.replicas) > 0 {
			proxy.Replica = rest.replicas[0].Name
		}
		proxies = append(proxies, proxy)
	}
	return proxies
}

// listProxies returns a row for each connected proxy, and one for each registration that has no stream.
func listProxies(r *state.Reader, connected []Proxy) []Proxy {
	registrations := r.AllProxies()
	proxies := append(make([]Proxy, 0, max(len(connected), len(registrations))), connected...)
	hasStream := map[proxyKey]bool{}
	for _, proxy := range connected {
		hasStream[keyOf(proxy.stream.Proxy)] = true
	}
	registered := make(map[proxyKey]*api.AgentService, len(registrations))
	for _, registration := range registrations {
		proxy := nodes.ProxyOf(registration)
		registered[keyOf(proxy)] = registration.Service
		if !hasStream[keyOf(proxy)] {
			proxies = append(proxies, newProxy(ads.Status{State: Absent, ID: proxy.ID, Proxy: proxy, Node: proxy.Key()}))
		}
	}
	for i := range proxies {
		proxy := &proxies[i]
		proxy.registered = registered[keyOf(proxy.stream.Proxy)]
		proxy.Nomad = allocationOf(proxy.ID, proxy.registered)
		if proxy.Nomad != nil {
			proxy.Name = proxy.Nomad.name(proxy.Service)
		}
	}
	tellApart(proxies)
	slices.SortFunc(proxies, compareProxies)
	return proxies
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
		cmp.Compare(a.Replica, b.Replica),
	)
}

// findProxy returns the rows of one proxy. It takes an ID, or what only one proxy has: a Name, a service, or a prefix.
func findProxy(all []Proxy, id, node string) ([]Proxy, error) {
	id = strings.TrimSpace(id)
	node = strings.TrimSpace(node)
	onNode := filter(all, func(proxy Proxy) bool { return node == "" || strings.EqualFold(proxy.Node, node) })
	found := filter(onNode, func(proxy Proxy) bool { return proxy.ID == id })
	for _, matches := range []func(Proxy, string) bool{Proxy.hasName, Proxy.hasPrefix} {
		if len(found) == 0 {
			found = filter(onNode, func(proxy Proxy) bool { return matches(proxy, id) })
		}
	}
	choices := distinctArguments(found)
	switch {
	case len(choices) > 1:
		return nil, ambiguous(id, choices)
	case len(choices) == 1:
		return found, nil
	case node != "":
		return nil, questionErrorf("there is no proxy %q on node %q", id, node)
	}
	return nil, notFound("proxy", id, namesOf(all))
}

func ambiguous(name string, choices []string) error {
	return questionErrorf("%q could be any of %d proxies: %s", name, len(choices), summarize(choices))
}

// hasName reports whether a name is the proxy's ID, Name or service, in any letter case.
func (p Proxy) hasName(name string) bool {
	return strings.EqualFold(p.ID, name) || strings.EqualFold(p.Name, name) || strings.EqualFold(p.Service, name)
}

// hasPrefix reports whether a text starts the proxy's ID, Name or allocation, in any letter case.
func (p Proxy) hasPrefix(prefix string) bool {
	starts := func(name string) bool { return strings.HasPrefix(strings.ToLower(name), strings.ToLower(prefix)) }
	return prefix != "" && (starts(p.ID) || starts(p.Name) || p.Nomad != nil && starts(p.Nomad.ID))
}

// distinctArguments returns the command-line arguments that name each proxy. The rows of one proxy count once.
func distinctArguments(proxies []Proxy) []string {
	var all []string
	for _, proxy := range proxies {
		arguments := ShellQuote(proxy.Name)
		if proxy.Node != "" {
			arguments += " --node " + ShellQuote(proxy.Node)
		}
		all = append(all, arguments)
	}
	slices.Sort(all)
	return slices.Compact(all)
}

// namesOf returns the services and Names of proxies.
func namesOf(proxies []Proxy) []string {
	var names []string
	for _, proxy := range proxies {
		names = append(names, proxy.Service, proxy.Name)
	}
	return names
}
