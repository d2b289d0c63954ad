package diagnose

import (
	"context"
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// Status is the state of all proxies.
type Status struct {
	// Unready is why the server takes no new streams.
	Unready string `json:"unready,omitempty"`
	// Consul is why the server's copy of Consul's state may be out of date.
	Consul   string         `json:"consul,omitempty"`
	Proxies  []Proxy        `json:"proxies"`
	Problems []mesh.Finding `json:"problems"`
	Gateways []Gateway      `json:"gateways,omitempty"`
	Peerings []Peering      `json:"peerings,omitempty"`
	// Replicas is set if the server has a Fleet. It starts with the server itself.
	Replicas []Replica `json:"replicas,omitempty"`
	// Notes say what the server cannot see. They leave the Result as it is.
	Notes Steps `json:"notes,omitempty"`
}

// Result is Broken if anything needs attention, and otherwise Unknown if a replica did not answer.
func (s Status) Result() Result {
	serverWrong := s.Unready != "" || s.Consul != ""
	replicaWrong := slices.ContainsFunc(s.Replicas, func(r Replica) bool { return r.Unready != "" || r.Consul != "" })
	proxyWrong := slices.ContainsFunc(s.Proxies, func(proxy Proxy) bool { return proxy.Wrong })
	switch {
	case serverWrong || replicaWrong || proxyWrong || len(s.Problems) > 0:
		return Broken
	case slices.ContainsFunc(s.Replicas, func(r Replica) bool { return r.Error != "" }):
		return Unknown
	}
	return OK
}

// Status lists the proxies that are wrong first.
func (in *Inspector) Status(ctx context.Context) Status {
	rest := in.others(ctx)
	r := in.Store.View().Survey()
	exports := resolve.NewMesh(r).Exports()
	connected := in.connectedProxies(r, rest)
	status := Status{
		Unready:  in.unready(),
		Consul:   in.Store.Trouble(),
		Proxies:  listProxies(r, connected),
		Problems: withExportFindings(in.findings(rest), r, exports),
		Gateways: listGateways(r),
		Peerings: listPeerings(r, exports),
		Replicas: slices.Clone(rest.replicas),
		Notes:    blindSpots(r),
	}
	if len(status.Replicas) > 0 {
		self := &status.Replicas[0]
		self.Unready, self.Consul, self.Proxies = status.Unready, status.Consul, len(connected)-len(rest.proxies)
	}
	return status
}

// findings returns the Problems of the fleet's servers and connected proxies.
func (in *Inspector) findings(rest others) []mesh.Finding {
	if len(rest.findings) == 0 {
		return in.Cache.Findings()
	}
	return mergeFindings(slices.Concat(in.Cache.Findings(), rest.findings))
}

func (in *Inspector) unready() string {
	if err := in.Server.Ready(); err != nil {
		return err.Error()
	}
	return ""
}

// WithShortNames returns the Status with each proxy's Name in place of its ID, where a Problem says whose it is.
func (s Status) WithShortNames() Status {
	short := map[string]string{}
	for _, proxy := range filter(s.Proxies, func(proxy Proxy) bool { return proxy.Nomad != nil }) {
		short[proxy.stream.Node.String()] = proxy.label()
	}
	for _, finding := range s.Problems {
		for i, label := range finding.For {
			if name, ok := short[label]; ok {
				finding.For[i] = name
			}
		}
	}
	return s
}
