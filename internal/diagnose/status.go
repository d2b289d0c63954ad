package diagnose

import (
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
	// Notes say what the server cannot see. They leave the Result as it is.
	Notes Steps `json:"notes,omitempty"`
}

// Result is Broken if anything needs attention.
func (s Status) Result() Result {
	serverWrong := s.Unready != "" || s.Consul != ""
	proxyWrong := slices.ContainsFunc(s.Proxies, func(proxy Proxy) bool { return proxy.Wrong })
	if serverWrong || proxyWrong || len(s.Problems) > 0 {
		return Broken
	}
	return OK
}

// Status lists the proxies that are wrong first.
func (in *Inspector) Status() Status {
	r := in.Store.View().Reader()
	exports := resolve.NewMesh(r).Exports()
	status := Status{
		Consul:   in.Store.Trouble(),
		Proxies:  in.listProxies(r),
		Problems: withExportFindings(in.Cache.Findings(), r, exports),
		Gateways: listGateways(r),
		Peerings: listPeerings(r, exports),
		Notes:    blindSpots(r),
	}
	if err := in.Server.Ready(); err != nil {
		status.Unready = err.Error()
	}
	return status
}
