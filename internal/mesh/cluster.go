package mesh

import (
	"net/netip"
	"reflect"
	"slices"
	"time"
)

// Cluster is a group of endpoints and the way to dial them.
// Its endpoints come from the Assignment of the same name, unless Static or OriginalDestination is set.
type Cluster struct {
	Name   string
	Static *Address
	// OriginalDestination dials the address that the app dialled.
	OriginalDestination bool
	// Lazy keeps the cluster from a proxy until it asks for it by name.
	Lazy bool
	// Peers turns on mTLS. It holds one item for each Target of the Assignment, in the same order.
	Peers          []Peer
	TLS            TLS
	Origin         *Origin
	Protocol       Protocol
	ConnectTimeout time.Duration
	Limits         Limits
	Outliers       *Outliers
	Balancer       Balancer
	Keepalive      *Keepalive
	Override       Override
}

// Peer is who must answer an mTLS connection.
type Peer struct {
	SNI string
	// ID is the SPIFFE ID that its certificate must hold.
	ID string
}

// Limits are circuit breakers. Zero is Envoy's default of 1,024.
type Limits struct {
	Connections, PendingRequests, Requests uint32
}

// Outliers configures passive health checking. Zero and nil are Envoy's defaults.
type Outliers struct {
	Interval, BaseEjection      time.Duration
	Failures, GatewayFailures   uint32
	Enforcing, EnforcingGateway *uint32
	MaxEjectionPercent          *uint32
}

// Balancer picks an endpoint.
type Balancer struct {
	// Policy is random, round_robin, least_request, ring_hash or maglev. Empty is round_robin.
	Policy           string
	Choices          uint32
	MinRing, MaxRing uint64
}

// Keepalive configures TCP keepalive probes. Zero is the operating system's default.
type Keepalive struct {
	IdleSeconds, IntervalSeconds, Probes uint32
}

// Assignment says which instances are the endpoints of a cluster.
type Assignment struct {
	Name string
	// Targets are tried in order: a later one gets traffic only when no earlier one has a healthy endpoint.
	Targets []Target
	// Public is for Envoys whose clusters we may not have written. It attaches labels for subset balancing and
	// leaves out unhealthy endpoints, which Envoy's default panic mode would use.
	Public bool
	// Undecided is set while it is not yet known whether the proxy may read a target. That target is left empty.
	Undecided bool
	// Revoke, if set, travels with the endpoints and closes the open connections of the callers that it denies.
	Revoke *Access
}

// Equal reports whether two assignments give the same endpoints.
func (a Assignment) Equal(b Assignment) bool {
	return a.Name == b.Name && a.Public == b.Public && a.Undecided == b.Undecided && slices.Equal(a.Targets, b.Targets) &&
		(a.Revoke == b.Revoke || reflect.DeepEqual(a.Revoke, b.Revoke))
}

// Target selects instances in the catalog. The zero Target selects none.
type Target struct {
	Service string
	// Datacenter is empty for the local one.
	Datacenter string
	// Mesh selects the service's sidecars and native instances instead of the service itself.
	Mesh bool
	// Via, if set, limits those to the service names that it lists, one to a line: the ones that a token may read.
	Via string
	Tag string
	// Filter is in Consul's filter language.
	Filter      string
	OnlyPassing bool
	// Query names a prepared query that picks among the instances, and QueryDatacenter is where it runs.
	Query, QueryDatacenter string
	// Host and Port select one address that is not in the catalog.
	Host string
	Port int
}

// Endpoints are the instances behind an Assignment at one moment.
type Endpoints struct {
	Name string
	// Levels has one list for each Target.
	Levels [][]Endpoint
	Revoke *Access
	// Partial is set while a slow answer may still add to the lists. They then must not replace what a proxy holds.
	Partial  bool
	Problems []Problem
}

// Endpoint is one instance.
type Endpoint struct {
	Address Address
	// Fallbacks are the other addresses of a hostname. The instance still counts once.
	Fallbacks []netip.AddrPort
	// Hostname is set when the instance was registered with one.
	Hostname string
	Healthy  bool
	Weight   uint32
	Labels   *Labels
}

// Labels describe an instance to a user's own balancing rules.
type Labels struct {
	Node string
	Tags []string
	Meta map[string]string
}
