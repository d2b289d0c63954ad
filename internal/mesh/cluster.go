package mesh

import "time"

// Cluster is a group of endpoints and the way to dial them.
// Its endpoints come from the Assignment of the same name, unless Static, DNS, Members or OriginalDestination is
// set.
type Cluster struct {
	Name   string
	Static *Address
	DNS    *DNSEndpoints
	// Members names other clusters. A later one gets traffic only when no earlier one has a healthy endpoint.
	Members []string
	// OriginalDestination dials the address that the app dialled.
	OriginalDestination bool
	// Lazy keeps the cluster from a proxy until it asks for it by name.
	Lazy bool
	// Alias marks a second name for what another cluster of the proxy does.
	Alias bool

	// Servers turns on mTLS. It holds one item for each Target of the Assignment, in the same order.
	Servers       []ServerIdentity
	TLSParameters TLSParameters
	// Leaf, if set, names the certificate to present in place of LeafSecret.
	Leaf string
	// FileTLS is how a terminating gateway calls a service outside the mesh.
	FileTLS *FileTLS

	Protocol         Protocol
	ConnectTimeout   time.Duration
	Limits           Limits
	OutlierDetection *OutlierDetection
	// EjectedAsLastResort sends calls to ejected endpoints while there is no other. No endpoint may be unhealthy then.
	EjectedAsLastResort bool
	HealthCheck         *HealthCheck
	LoadBalancer        LoadBalancer
	Keepalive           *Keepalive
	// Override replaces all but the cluster's name and mTLS.
	Override Override
	Patches  []PropertyOverride
}

// DNSEndpoints are endpoints whose hostnames Envoy resolves.
type DNSEndpoints struct {
	Hosts []HostEndpoint
	// Logical uses one address of the one host at a time, and keeps its connections when that changes.
	Logical bool
}

// HostEndpoint is a healthy instance, with a hostname or an IP address.
type HostEndpoint struct {
	Host   string
	Port   uint16
	Weight uint32
}

// Limits are circuit breakers. Zero is Envoy's default: 3 for Retries, and 1,024 for the others.
type Limits struct {
	Connections     uint32
	PendingRequests uint32
	Requests        uint32
	Retries         uint32
}

// HealthCheck is a probe that the proxy itself sends to each endpoint. Without Path or GRPC it only connects.
type HealthCheck struct {
	Path string
	// Host is the Host header to send with Path, in place of the cluster's name.
	Host     string
	GRPC     bool
	Interval time.Duration
	Timeout  time.Duration
	// Failures in a row take an endpoint out, and Successes in a row bring it back.
	Failures  uint32
	Successes uint32
}

// OutlierDetection configures passive health checking. Zero and nil are Envoy's defaults.
type OutlierDetection struct {
	Interval     time.Duration
	BaseEjection time.Duration
	// Failures and GatewayFailures are how many in a row eject an endpoint.
	Failures        uint32
	GatewayFailures uint32
	// Enforcing and EnforcingGateway are the chances, in percent, that they really do.
	Enforcing          *uint32
	EnforcingGateway   *uint32
	MaxEjectionPercent *uint32
}

// LoadBalancer picks an endpoint.
type LoadBalancer struct {
	// Policy is random, round_robin, least_request, ring_hash or maglev. Empty is round_robin.
	Policy string
	// Choices is how many endpoints least_request compares.
	Choices uint32
	// MinRing and MaxRing bound the size of ring_hash's ring.
	MinRing uint64
	MaxRing uint64
}
