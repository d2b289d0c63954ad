package mesh

import "time"

// Filter is one step of a Chain. It is one of the types at the end of this file; resolve/filters.go puts them in order.
type Filter interface{ isFilter() }

// FilterOf returns a chain's first filter of one type, if it has any.
func FilterOf[F Filter](chain Chain) (F, bool) {
	for _, candidate := range chain.Filters {
		if filter, ok := candidate.(F); ok {
			return filter, true
		}
	}
	var none F
	return none, false
}

// FiltersOf returns all of a chain's filters of one type.
func FiltersOf[F Filter](chain Chain) (found []F) {
	for _, candidate := range chain.Filters {
		if filter, ok := candidate.(F); ok {
			found = append(found, filter)
		}
	}
	return found
}

// ConnectionLimit closes new connections while the chain has Max open ones.
type ConnectionLimit struct{ Max uint32 }

// ForwardClientCert tells the app who is calling, in the x-forwarded-client-cert header.
type ForwardClientCert struct {
	// Replace drops what the caller sent in that header, as a mesh gateway must.
	Replace bool
}

// ClusterByServerName sends a connection to the cluster that its TLS handshake names.
type ClusterByServerName struct{}

// Intentions denies the calls that an Inbound's Access does not allow. It only names that Inbound, so that a change of
// intentions leaves the chain as it is.
type Intentions struct {
	Name string
	// Cluster is where the chain's TCP connections go. The metadata of its endpoints closes the open connections of a
	// caller that has been denied since.
	Cluster *Cluster
	// Access is set only where no metadata can do that, so that a change of it must drain the chain: for ClassicEnvoy,
	// and for a Cluster with DNS.
	Access Access
}

// DenialLog logs the calls that the chain's Intentions deny. Their Callee must have LogsDenials.
type DenialLog struct {
	// Path is a file, or empty for standard output.
	Path        string
	Destination string
}

// OnDemandClusters fetches a Lazy cluster at its first use.
type OnDemandClusters struct{}

// GRPCStats counts calls by gRPC method and status.
type GRPCStats struct{}

// GRPCBridge lets HTTP/1.1 clients make gRPC calls.
type GRPCBridge struct{}

// TCPProxy passes a connection's bytes to a cluster.
type TCPProxy struct {
	StatPrefix string
	Cluster    string
	// IdleTimeout closes a quiet connection. Nil is Envoy's default, and zero is never.
	IdleTimeout *time.Duration
	// ConnectAttempts is how many endpoints may be tried for one connection. Zero is one.
	ConnectAttempts uint32
	AccessLog       *AccessLog
}

// HTTPRouter reads a connection's requests, and sends each where a RouteTable says.
type HTTPRouter struct {
	StatPrefix string
	// Routes names the RouteTable.
	Routes        string
	Normalization Normalization
	MaxHeadersKB  uint32
	// Upgrades are the protocols, such as websocket, to which a request may switch.
	Upgrades []string
	// Front is set when the clients are outside the mesh.
	Front     *Front
	AccessLog *AccessLog
	Tracing   Override
}

// Front says what a gateway believes of the headers in which a load balancer describes its client.
type Front struct {
	// Edge replaces X-Request-Id and, unless there are TrustedHops, X-Forwarded-Proto.
	Edge bool
	// TrustedHops is how many proxies before this one may name the client in X-Forwarded-For.
	TrustedHops uint32
	// AppendsPeer adds the peer to X-Forwarded-For on every route. It needs Edge or TrustedHops.
	AppendsPeer bool
	// ServerName replaces "envoy" in the Server header of responses, and HidesServer leaves that header out.
	ServerName  string
	HidesServer bool
}

// Normalization says how a request is cleaned before any filter sees it.
type Normalization struct {
	// Path resolves dot segments and needless escapes.
	Path         bool
	MergeSlashes bool
	// EscapedSlashes and Underscores are action names that Consul and Envoy share, such as REJECT_REQUEST.
	EscapedSlashes string
	Underscores    string
}

func (ConnectionLimit) isFilter()     {}
func (ForwardClientCert) isFilter()   {}
func (ClusterByServerName) isFilter() {}
func (Intentions) isFilter()          {}
func (JWT) isFilter()                 {}
func (CallerMetadata) isFilter()      {}
func (Extension) isFilter()           {}
func (DenialLog) isFilter()           {}
func (RateLimit) isFilter()           {}
func (OnDemandClusters) isFilter()    {}
func (GRPCStats) isFilter()           {}
func (GRPCBridge) isFilter()          {}
func (TCPProxy) isFilter()            {}
func (HTTPRouter) isFilter()          {}
