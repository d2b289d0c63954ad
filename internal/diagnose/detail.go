package diagnose

import (
	"context"
	"time"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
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

// Detail describes the proxy with an ID. Node may be empty unless several nodes have that ID.
func (in *Inspector) Detail(ctx context.Context, id, node string) (Detail, error) {
	proxies, err := in.findProxy(id, node)
	if err != nil {
		return Detail{}, err
	}
	var proxy resolvedProxy
	err = in.Store.Read(ctx, func(r *state.Reader) { proxy = proxies[0].resolve(r) })
	if err != nil {
		return Detail{}, err
	}
	held := proxy.stream.Holdings()
	problems := mesh.Problems{}
	if proxy.State != ads.Relayed {
		problems.Add(proxy.config.Problems...)
		problems.Add(held.Problems...)
	}
	return Detail{
		Proxies:            proxies,
		Problems:           problems,
		Listeners:          listenerRows(proxy.config),
		Upstreams:          upstreamRows(proxy.config),
		CertificateExpires: held.Expires,
	}, nil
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
