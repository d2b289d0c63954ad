package state

import (
	"net/netip"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// StatusGrace replaces the status of a critical check that says nothing about the app, while its grace period lasts.
const StatusGrace = "grace"

// Service summarises a service name. It changes far less often than the instances do.
type Service struct {
	// Name is spelled as it was registered.
	Name string
	// Registered is set when instances carry this name.
	Registered bool
	// Plain is set when some of those instances are not proxies or gateways.
	Plain bool
	// Tags holds the tags of those instances, in lower case.
	Tags []string
	// RouteTags holds those of the tags that claim a route, by their Value.
	RouteTags []RouteTag
	// Providers are the lower-case names under which its sidecars and native instances are registered.
	Providers []string
	// Identities are the spellings that those providers have in their certificates.
	Identities []string
	// VirtualIP is the address that Consul assigned. It outlasts the providers that showed it while the service has an
	// instance or a discovery chain, until another service is seen with it. It may be outside the known ranges.
	VirtualIP netip.Addr
	// Claimed holds the addresses of its providers' "virtual" tags.
	Claimed []netip.Addr
	// Direct is set when the registration of one of its sidecars sets DialedDirectly.
	Direct bool
}

// Registration is an instance without its health.
type Registration struct {
	Node        string
	NodeAddress string
	// NodeMeta and NodeLocality are set for a proxy or a gateway.
	NodeMeta     map[string]string
	NodeLocality *api.Locality
	Service      *api.AgentService
	// Probes are its HTTP and gRPC checks, as far as the catalog knows them.
	Probes []Probe
}

// ConsulCluster describes the Consul cluster itself.
type ConsulCluster struct {
	Datacenter   string
	DefaultAllow bool
	// Version is that of the oldest server, or empty if none says.
	Version string
	// JWT is set from Consul 1.16 on, whose intentions can require one.
	JWT bool
	// ChainIPs is set from Consul 1.16 on, which gives virtual IPs to services that are only config entries.
	ChainIPs bool
	// ChecksOverrides is set from Consul 2.0.4 on, where a registration needs mesh:write to hold an envoy_*_json key.
	ChecksOverrides bool
	// SidecarsNormalize is set from Consul 1.20.1 on, whose sidecars normalize paths by default. GatewaysNormalize is
	// set from 2.0 on, whose terminating gateways do.
	SidecarsNormalize bool
	GatewaysNormalize bool
	// HidesClientCert is set from Consul 2.0.1 on, whose sidecars keep x-forwarded-client-cert from an HTTP app.
	// HidesClientCertFromGRPC is set from 2.0.3 on.
	HidesClientCert         bool
	HidesClientCertFromGRPC bool
	// PostQuantum is set from Consul 2.1 on, where a minimum of TLS 1.3 brings a post-quantum key exchange.
	PostQuantum bool
	// IPv6Defaults is set from Consul 1.22 on, where the proxies of an agent on IPv6 default to IPv6 addresses.
	IPv6Defaults bool
	// VirtualRanges are from the settings and, if the token has agent:read, from the agent.
	VirtualRanges mesh.VirtualRanges
	// DNSDomain and DNSAltDomain are the agent's, with no dot at the end. They are empty unless the token has agent:read.
	DNSDomain    string
	DNSAltDomain string
	// Enterprise is set for Consul Enterprise, of which only the default namespace is mirrored.
	Enterprise bool
	// LacksMeshRead is set when the mirror's token could not read the kinds that have NeedsMeshRead.
	LacksMeshRead bool
}

// Roots is the mesh's certificate authority.
type Roots struct {
	TrustDomain string
	// PEM holds every trusted root, and ActivePEM the one that signs new leaves.
	PEM, ActivePEM string
}

// Lookup is the state of something that is fetched only while it is wanted.
type Lookup[T any] struct {
	// Value is the last good answer.
	Value T
	// Answered is set once there has been a good answer.
	Answered bool
	// Err is why the latest attempt failed. With neither Err nor Answered, the first attempt is slow.
	Err string
}

func (l Lookup[T]) isPending() bool { return !l.Answered && l.Err == "" }

// ChainIPs are the virtual IPs in a discovery chain.
type ChainIPs struct {
	// Assigned is the one that Consul chose, if any. Manual holds those that an operator added.
	Assigned netip.Addr
	Manual   []netip.Addr
	// Protocol is the chain's own.
	Protocol string
}

// QueryTarget is the service that a prepared query last led to.
type QueryTarget struct {
	Service, Datacenter string
}

// Rights says which services a token may read, by datacenter. The local one is "".
type Rights = map[string]mesh.Rights
