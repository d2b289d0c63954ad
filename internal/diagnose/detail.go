package diagnose

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/resource"
)

// Detail is all that is known about one proxy.
type Detail struct {
	// Proxies has a row for each client with that ID. The rest describes the first.
	Proxies   []Proxy        `json:"proxies"`
	Problems  []mesh.Problem `json:"problems"`
	Listeners []Listener     `json:"listeners"`
	Upstreams []Upstream     `json:"upstreams"`
	// CertificateExpires is the earliest expiry of its certificates.
	CertificateExpires time.Time `json:"certificate_expires,omitzero"`
	// Clusters is set for a proxy that is served or relayed.
	Clusters []Cluster `json:"clusters,omitempty"`
	Notes    Steps     `json:"notes,omitempty"`
}

// Cluster is one that a proxy has.
type Cluster struct {
	Name      string                     `json:"name"`
	Endpoints []resource.EndpointOutline `json:"endpoints"`
}

// Listener is an address at which a proxy accepts connections.
type Listener struct {
	Name     string        `json:"name"`
	Address  string        `json:"address"`
	Protocol mesh.Protocol `json:"protocol,omitempty"`
}

// Upstream is a service that a proxy can call, and how to dial it.
type Upstream struct {
	Service    string        `json:"service"`
	Peer       string        `json:"peer,omitempty"`
	Datacenter string        `json:"datacenter,omitempty"`
	Dial       string        `json:"dial"`
	Host       string        `json:"host,omitempty"`
	Path       string        `json:"path,omitempty"`
	Protocol   mesh.Protocol `json:"protocol"`
}

// Name returns the service's name as Explain takes it.
func (u Upstream) Name() string {
	return resolve.DNSName(mesh.ServiceID{Peer: u.Peer, Datacenter: u.Datacenter, Name: u.Service})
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

// ProxyQuestion names a proxy.
type ProxyQuestion struct {
	ID string
	// Node may be empty unless several nodes have that ID.
	Node string
	// Alone keeps the question from the other replicas. One of them has passed it on.
	Alone bool
}

func (in *Inspector) othersFor(ctx context.Context, question ProxyQuestion) others {
	if question.Alone {
		return others{}
	}
	return in.others(ctx)
}

// askItsReplica passes a question on, since only the server with a proxy's stream knows what that has been sent.
func askItsReplica[T any](ctx context.Context, proxy Proxy, path string) (answer T, err error) {
	query := url.Values{"id": {proxy.ID}, "node": {proxy.Node}, "alone": {"true"}, "details": {"true"}}
	if err := proxy.server.Ask(ctx, path, query, &answer); err != nil {
		return answer, fmt.Errorf("asking the replica %s, which has %s: %w", proxy.Replica, proxy, err)
	}
	return answer, nil
}

// Detail describes one proxy.
func (in *Inspector) Detail(ctx context.Context, question ProxyQuestion) (detail Detail, err error) {
	rest := in.othersFor(ctx, question)
	var proxies []Proxy
	var questionErr error
	err = in.look(ctx, rest, func(view meshView) {
		proxies, questionErr = findProxy(view.proxies, question.ID, question.Node)
		if questionErr == nil && proxies[0].server == nil {
			detail = detailOf(proxies[0].resolve(view.state))
		}
	})
	if err = cmp.Or(err, questionErr); err != nil {
		return Detail{}, err
	}
	if proxies[0].server != nil {
		detail, err = askItsReplica[Detail](ctx, proxies[0], "/v1/proxy")
	}
	detail.Proxies = proxies
	if proxies[0].State == Absent {
		detail.Notes = rest.checkSilent()
	}
	return detail, err
}

// detailOf goes by what a proxy has accepted. One that is sent nothing is shown as it would be.
func detailOf(proxy resolvedProxy) Detail {
	held := proxy.stream.Holdings()
	detail := Detail{
		Problems:           append(mesh.Problems{}, proxy.problems()...),
		Listeners:          listenerRows(proxy.config),
		Upstreams:          upstreamRows(proxy.config),
		CertificateExpires: held.Expires,
	}
	var outlines []resource.Outline
	switch proxy.State {
	case ads.Relayed:
		outlines = proxy.stream.Relayed.Outlines()
	case ads.Serving:
		for _, r := range filter(held.Resources, func(r *resource.Resource) bool { return r.Type.HasOutline() }) {
			if !proxy.Types[r.Type.String()].Refuses(r.Name) {
				outlines = append(outlines, resource.OutlineOf(r.Message()))
			}
		}
	default:
		return detail
	}
	slices.SortFunc(outlines, func(a, b resource.Outline) int { return cmp.Compare(a.Name, b.Name) })
	detail.Listeners = acceptedListeners(detail.Listeners, outlines)
	detail.Clusters = clusterRows(outlines)
	return detail
}

func listenerRows(config mesh.Proxy) []Listener {
	rows := []Listener{}
	for _, listener := range sortedListeners(config) {
		// A gRPC client's listeners are only names.
		if listener.Address.IsZero() {
			continue
		}
		rows = append(rows, Listener{
			Name:     listener.Name,
			Address:  listener.Address.String(),
			Protocol: mainChain(listener).Protocol,
		})
	}
	return rows
}

// acceptedListeners returns the listeners among the outlines, in the order and with the protocols of the expected ones.
func acceptedListeners(expected []Listener, outlines []resource.Outline) []Listener {
	place := func(address string) int {
		i := slices.IndexFunc(expected, func(row Listener) bool { return row.Address == address })
		if i < 0 {
			return len(expected)
		}
		return i
	}
	rows := []Listener{}
	for _, outline := range outlines {
		if outline.Type != resource.Listener || outline.Address == "" {
			continue
		}
		row := Listener{Name: outline.Name, Address: outline.Address}
		if i := place(row.Address); i < len(expected) {
			row.Protocol = expected[i].Protocol
		}
		rows = append(rows, row)
	}
	slices.SortStableFunc(rows, func(a, b Listener) int { return cmp.Compare(place(a.Address), place(b.Address)) })
	return rows
}

// clusterRows also has a row for endpoints whose cluster a user wrote.
func clusterRows(outlines []resource.Outline) (rows []Cluster) {
	endpoints := map[string][]resource.EndpointOutline{}
	hasCluster := map[string]bool{}
	for _, outline := range outlines {
		if outline.Type == resource.Endpoint {
			endpoints[outline.Name] = outline.Endpoints
		}
		hasCluster[outline.EndpointsName] = true
	}
	for _, outline := range outlines {
		if outline.Type == resource.Cluster || outline.Type == resource.Endpoint && !hasCluster[outline.Name] {
			row := Cluster{Name: outline.Name, Endpoints: []resource.EndpointOutline{}}
			for _, endpoint := range slices.Concat(outline.Endpoints, endpoints[outline.EndpointsName]) {
				if !strings.HasPrefix(endpoint.Address, mesh.PlaceholderPath) {
					row.Endpoints = append(row.Endpoints, endpoint)
				}
			}
			rows = append(rows, row)
		}
	}
	return rows
}

func upstreamRows(config mesh.Proxy) []Upstream {
	rows := []Upstream{}
	for _, upstream := range config.Upstreams {
		rows = append(rows, Upstream{
			Service:    upstream.Service.Name,
			Peer:       upstream.Service.Peer,
			Datacenter: upstream.Service.Datacenter,
			Dial:       upstream.Dial,
			Host:       upstream.Host,
			Path:       upstream.Path,
			Protocol:   upstream.Protocol,
		})
	}
	return rows
}
