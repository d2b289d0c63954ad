package mesh

import (
	"net/netip"
	"reflect"
	"slices"
)

// Assignment says which instances are the endpoints of a cluster.
type Assignment struct {
	Name string
	// Targets are tried in order: a later one gets traffic only when no earlier one has a healthy endpoint.
	Targets []Target
	// ForOwnEnvoy is set for a user-run Envoy, whose clusters we may not have written. It attaches labels for subset
	// balancing and leaves out unhealthy endpoints, which Envoy's default panic mode would use.
	ForOwnEnvoy bool
	// InAggregate is set for one of a cluster's Members.
	InAggregate bool
	// Hashed is set for a Proxyless client's cluster whose balancer hashes. That one takes weights in another form.
	Hashed bool
	// Undecided is set while it is not yet known whether the proxy may read a target. That target is left empty.
	Undecided bool
	// Revoke is the TCP service behind these endpoints, or nil. Envoy gets its intentions as the endpoints' metadata,
	// and closes the open connections of the callers that they deny.
	Revoke  *Callee
	Patches []PropertyOverride
}

// Equal reports whether two assignments give the same endpoints.
func (a Assignment) Equal(b Assignment) bool {
	return a.Name == b.Name &&
		a.ForOwnEnvoy == b.ForOwnEnvoy &&
		a.InAggregate == b.InAggregate &&
		a.Hashed == b.Hashed &&
		a.Undecided == b.Undecided &&
		slices.Equal(a.Targets, b.Targets) &&
		reflect.DeepEqual(a.Revoke, b.Revoke) &&
		reflect.DeepEqual(a.Patches, b.Patches)
}

// Target selects instances in the catalog. The zero Target selects none.
type Target struct {
	// Service is in lower case.
	Service ServiceID
	// Mesh selects the service's sidecars, native instances and terminating gateways instead of the service itself.
	Mesh bool
	// Readable, if set, limits those to the service names that it lists, one to a line: the ones that a token may read.
	Readable string
	Tag      string
	// Filter is a subset's, in Consul's filter language.
	Filter      string
	OnlyPassing bool
	// Query names a prepared query that picks among the instances, and QueryDatacenter is where it runs.
	Query           string
	QueryDatacenter string
	// Host and Port select one address that is not in the catalog.
	Host string
	Port int
	// Addresses selects several, as HOST:PORT, one to a line.
	Addresses string
	// Via dials mesh gateways in place of the instances, for as long as one of those is healthy. With a Service that has
	// only a Datacenter, it selects the gateways alone.
	Via Via
	// Near, if set, prefers the instances that are closest to a caller. It counts for an Assignment's only Target.
	Near Locality
}

// Locality is where a caller runs, in lower case.
type Locality struct {
	Zone   string
	Region string
	// ZoneKey and RegionKey, if set, name the node meta that says where an instance runs.
	ZoneKey   string
	RegionKey string
}

// Distance is how far an instance is from a Locality.
type Distance int

// Calls go to the smallest Distance that has a healthy instance.
const (
	SameZone Distance = iota
	SameRegion
	Elsewhere
)

// Via says which mesh gateways a call to another datacenter or to a peer goes to first.
type Via int

const (
	// Directly dials the instances. Those of a peer's service are that peer's gateways.
	Directly Via = iota
	// ViaLocalGateway dials the gateways of this datacenter.
	ViaLocalGateway
	// ViaRemoteGateway dials those of the service's datacenter.
	ViaRemoteGateway
)

// Endpoints are the instances behind an Assignment at one moment.
type Endpoints struct {
	Name string
	// Priorities has one list for each Target.
	Priorities [][]Endpoint
	// HasFailover is set when other endpoints take over once none of the first is healthy.
	HasFailover bool
	// ByDistance is set when there is one list, whose endpoints have a Distance.
	ByDistance bool
	// Hashed is the Assignment's.
	Hashed bool
	// Revoke is the intentions of the Assignment's Revoke.
	Revoke *Access
	// Patches are the Assignment's.
	Patches []PropertyOverride
	// Partial is set while a slow answer may still add to the lists. They then must not replace what a proxy holds.
	Partial  bool
	Problems Problems
}

// Endpoint is one instance.
type Endpoint struct {
	Address Address
	// AdditionalAddresses are the other addresses of a hostname. The instance still counts once.
	AdditionalAddresses []netip.AddrPort
	// Hostname is set when the instance was registered with one.
	Hostname string
	Healthy  bool
	Weight   uint32
	Labels   *Labels
	Distance Distance
}

// Labels describe an instance to a user's own balancing rules.
type Labels struct {
	Node string
	Tags []string
	Meta map[string]string
}
