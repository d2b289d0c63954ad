package mesh

// Resource names that are the same for every proxy, so that proxies can share what refers to them.
const (
	// LeafSecret is the proxy's own certificate and key.
	LeafSecret = "xds:leaf"
	// RootsSecret is the ValidationContext that accepts any certificate of the mesh.
	RootsSecret = "xds:roots"
	// PeerRootsPrefix comes before a peer's name in that of the ValidationContext for its certificates.
	PeerRootsPrefix = RootsSecret + ":"
	// ClientsSecret starts the name of each Callee's ClientsSecret that checks no more than the roots.
	ClientsSecret = "xds:clients"
	// ClientCertHeader describes the caller's certificate to the next hop.
	ClientCertHeader = "x-forwarded-client-cert"
	// AppCluster leads to the local app. Users' overrides and dashboards know it by this name.
	AppCluster = "local_app"
	// PublicRoutes is the route table of the public listener.
	PublicRoutes = "public_listener"
	// GuardedRoutesPrefix comes before the SNI in the name of a terminating gateway's route table. Consul has the SNI
	// alone. With that name, a proxy that moves to Consul would give our draining listener a table with no intentions, and
	// all of its calls would be denied.
	GuardedRoutesPrefix = "xds:guarded:"
	// FailoverPrefix is in the name of each of a cluster's Members.
	FailoverPrefix = "failover-target~"
	// OwnRoutes is the ready route table of a user-run Envoy.
	OwnRoutes = "xds"
	// FileSecretPrefix comes before the number, from 1, in the name of each certificate that a proxy's settings list.
	FileSecretPrefix = "xds:certificate:"
	// ServerListenerPrefix comes before the address in the name of the listener that a gRPC server asks for.
	ServerListenerPrefix = "xds/server/"
	// CertificateProvider is the entry of a gRPC bootstrap that reads the leaf and the roots from files.
	CertificateProvider = "xds"
	// CertsAgent is the node.user_agent_name of xds certs.
	CertsAgent = "xds certs"
)

// PlaceholderPath starts the address of an endpoint that only keeps a cluster's metadata alive, and takes no calls.
const PlaceholderPath = "/xds/keeps-intentions/"
