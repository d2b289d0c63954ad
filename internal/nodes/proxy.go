package nodes

import (
	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

// Proxy is a sidecar or gateway in the catalog.
type Proxy struct {
	ConsulNode string
	// ID is its service ID, which is unique only on its node.
	ID string
	// Identity is the service that it acts as.
	Identity mesh.ServiceID
	// Kind is Consul's, such as connect-proxy.
	Kind string
	// Served is false for the kinds that have no Snapshot.
	Served bool
	// Address is the proxy's own, if it has one.
	Address     string
	NodeAddress string
}

// ProxyOf describes a registration.
func ProxyOf(r *state.Registration) Proxy {
	return Proxy{
		ConsulNode:  r.Node,
		ID:          r.Service.ID,
		Identity:    resolve.Identity(r),
		Kind:        string(r.Service.Kind),
		Served:      resolve.Served(r.Service.Kind),
		Address:     r.Service.Address,
		NodeAddress: r.NodeAddress,
	}
}

// Key returns the proxy's Key. A proxy that moves to another address keeps it.
func (p Proxy) Key() Key {
	p.Address = ""
	p.NodeAddress = ""
	return Key{proxy: p}
}

// IsMeshGateway reports whether the proxy is one.
func (p Proxy) IsMeshGateway() bool { return p.Kind == string(api.ServiceKindMeshGateway) }

// GatewayCertificate returns the one that a mesh gateway needs for HTTP exports.
func (p Proxy) GatewayCertificate(r *state.Reader) mesh.Certificate {
	return resolve.GatewayCertificate(r, p.Identity)
}
