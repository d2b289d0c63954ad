package mesh

// Resource names that are the same for every proxy, so that proxies can share what refers to them.
const (
	// LeafSecret is the proxy's own certificate and key.
	LeafSecret = "xds:leaf"
	// RootsSecret is the ValidationContext that accepts any certificate of the mesh.
	RootsSecret = "xds:roots"
	// AppCluster leads to the local app. Users' overrides and dashboards know it by this name.
	AppCluster = "local_app"
	// PublicRoutes is the route table of the public listener.
	PublicRoutes = "public_listener"
	// FailoverPrefix is in the name of each of a cluster's Members.
	FailoverPrefix = "failover-target~"
	// OwnRoutes is the ready route table of a user-run Envoy.
	OwnRoutes = "xds"
)
