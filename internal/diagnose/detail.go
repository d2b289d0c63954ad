package diagnose

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// Detail is all that is known about one proxy.
type Detail struct {
	// Proxies has a row for each of its streams. The rest describes the first.
	Proxies   []Proxy        `json:"proxies"`
	Problems  []mesh.Problem `json:"problems"`
	Listeners []Listener     `json:"listeners"`
	Upstreams []Upstream     `json:"upstreams"`
	// CertificateExpires is when the first of its certificates does.
	CertificateExpires time.Time `json:"certificate_expires,omitzero"`
}

// Listener is an address at which a proxy accepts connections.
type Listener struct {
	Name     string        `json:"name"`
	Address  string        `json:"address"`
	Protocol mesh.Protocol `json:"protocol,omitempty"`
}

// Upstream is a service that a proxy can call, and how to dial it.
type Upstream struct {
	Service  string        `json:"service"`
	Dial     string        `json:"dial"`
	Host     string        `json:"host,omitempty"`
	Protocol mesh.Protocol `json:"protocol"`
}

// Result is Unknown for a proxy that this server does not hear from.
func (d Detail) Result() Result {
	switch {
	case len(d.Problems) > 0 || d.Proxies[0].Wrong:
		return Broken
	case d.Proxies[0].State == Absent:
		return Unknown
	}
	return OK
}

// Detail describes the proxy with an ID. Node may be empty unless several nodes have that ID.
func (in *Inspector) Detail(ctx context.Context, id, node string) (Detail, error) {
	proxies, err := in.find(id, node)
	if err != nil {
		return Detail{}, err
	}
	var proxy mesh.Proxy
	if err := in.Store.Read(ctx, func(r *state.Reader) { proxy, _, _ = proxies[0].stream.Node.Resolve(r) }); err != nil {
		return Detail{}, err
	}
	held := proxies[0].stream.Holdings()
	d := Detail{Proxies: proxies, Problems: []mesh.Problem{}, Listeners: []Listener{}, Upstreams: []Upstream{}, CertificateExpires: held.Expires}
	for _, problem := range slices.Concat([]mesh.Problem(proxy.Problems), held.Problems) {
		if proxies[0].State != ads.Relayed && !slices.Contains(d.Problems, problem) {
			d.Problems = append(d.Problems, problem)
		}
	}
	for _, l := range listenersOf(proxy) {
		d.Listeners = append(d.Listeners, Listener{l.Name, l.Address.String(), mainChain(l).Protocol})
	}
	for _, u := range proxy.Upstreams {
		d.Upstreams = append(d.Upstreams, Upstream{u.Service.Name, u.Dial, u.Host, u.Protocol})
	}
	return d, nil
}

// find returns the rows of one proxy. A service's name will do if it has only one.
func (in *Inspector) find(id, node string) ([]Proxy, error) {
	id, node = strings.TrimSpace(id), strings.TrimSpace(node)
	all := in.proxies(in.Store.View().Reader())
	var found []Proxy
	for _, matches := range []func(Proxy) bool{
		func(p Proxy) bool { return p.ID == id },
		func(p Proxy) bool { return strings.EqualFold(p.ID, id) || strings.EqualFold(p.Service, id) },
	} {
		if len(found) == 0 {
			found = those(all, func(p Proxy) bool { return matches(p) && (node == "" || strings.EqualFold(p.Node, node)) })
		}
	}
	var choices []string
	for _, p := range found {
		choices = append(choices, strings.TrimSuffix(word(p.ID)+" --node "+word(p.Node), " --node ''"))
	}
	slices.Sort(choices)
	switch choices = slices.Compact(choices); {
	case len(choices) > 1:
		return nil, &QuestionError{fmt.Sprintf("%q could be any of %d proxies: %s", id, len(choices), few(choices))}
	case len(choices) == 1:
		return found, nil
	case node != "":
		return nil, &QuestionError{fmt.Sprintf("there is no proxy %q on node %q", id, node)}
	}
	return nil, notFound("proxy", id, namesOf(all))
}

func namesOf(proxies []Proxy) (names []string) {
	for _, p := range proxies {
		names = append(names, p.Service, p.ID)
	}
	return names
}

func those[T any](all []T, keep func(T) bool) (kept []T) {
	for _, item := range all {
		if keep(item) {
			kept = append(kept, item)
		}
	}
	return kept
}
