package mesh

import (
	"net/netip"
	"net/url"
)

// Resource names that are the same for every proxy, so that proxies can share what refers to them.
const (
	// LeafSecret is the proxy's own certificate and key.
	LeafSecret = "xds:leaf"
	// RootsSecret is the Validator that accepts any certificate of the mesh.
	RootsSecret = "xds:roots"
	// AppCluster leads to the local app. Users' overrides and dashboards know it by this name.
	AppCluster = "local_app"
	// PublicRoutes is the route table of the public listener.
	PublicRoutes = "public_listener"
	// OwnRoutes is the ready route table of a user-run Envoy.
	OwnRoutes = "xds"
)

// VirtualRange is where Consul assigns virtual IPs.
func VirtualRange() netip.Prefix { return netip.MustParsePrefix("240.0.0.0/4") }

// SPIFFEID is the identity in a service's leaf certificate.
func SPIFFEID(trustDomain, datacenter, service string) string {
	id := url.URL{Scheme: "spiffe", Host: trustDomain, Path: "/ns/default/dc/" + datacenter + "/svc/" + service}
	return id.String()
}
