package resolve

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// wildcard stands for every service in Consul's config entries.
const wildcard = "*"

// consul answers questions about Consul's state that concern no one proxy. It reports and changes nothing.
type consul struct {
	state   *state.Reader
	cluster state.ConsulCluster
	// roots is zero for a client with no identity, which must not depend on the certificate authority.
	roots state.Roots
	// proxyDefaults and meshEntry are empty, not nil, when Consul has no such entry. Access goes without the first, so
	// that it does not depend on it.
	proxyDefaults *api.ProxyConfigEntry
	meshEntry     *api.MeshConfigEntry
}

func newConsul(r *state.Reader) *consul {
	return &consul{
		state:         r,
		cluster:       r.Cluster(),
		proxyDefaults: entryOrEmpty[api.ProxyConfigEntry](r, api.ProxyDefaults, api.ProxyConfigGlobal),
		meshEntry:     meshEntryOf(r),
	}
}

func meshEntryOf(r *state.Reader) *api.MeshConfigEntry {
	return entryOrEmpty[api.MeshConfigEntry](r, api.MeshConfig, api.MeshConfigMesh)
}

// entry returns a config entry, or nil.
func entry[E any](r *state.Reader, kind, name string) *E {
	found, _ := any(r.Entry(kind, name)).(*E)
	return found
}

func entryOrEmpty[E any](r *state.Reader, kind, name string) *E {
	if found := entry[E](r, kind, name); found != nil {
		return found
	}
	return empty[E]()
}

// These are asked for several times for each upstream. Like any entry, they must not be changed.
var emptyEntries = []any{&api.ServiceConfigEntry{}, &api.ServiceResolverConfigEntry{}, &api.ServiceRouterConfigEntry{}}

func empty[E any]() *E {
	for _, candidate := range emptyEntries {
		if shared, ok := candidate.(*E); ok {
			return shared
		}
	}
	return new(E)
}

// entries returns all config entries of a kind, by name.
func entries[E any](r *state.Reader, kind string) (list []*E) {
	for _, candidate := range r.Entries(kind) {
		if found, ok := any(candidate).(*E); ok {
			list = append(list, found)
		}
	}
	return list
}

// entryOf returns a service's config entry, or an empty one. An entry holds for the service in any datacenter, and
// never for a peer's.
func entryOf[E any](c *consul, kind string, service mesh.ServiceID) *E {
	if service.Peer != "" {
		return new(E)
	}
	return entryOrEmpty[E](c.state, kind, service.Name)
}

func (c *consul) hasEntry(kind string, service mesh.ServiceID) bool {
	return service.Peer == "" && c.state.Entry(kind, service.Name) != nil
}

// serviceDefaults is never nil.
func (c *consul) serviceDefaults(service mesh.ServiceID) *api.ServiceConfigEntry {
	return entryOf[api.ServiceConfigEntry](c, api.ServiceDefaults, service)
}

// serviceResolver is never nil.
func (c *consul) serviceResolver(service mesh.ServiceID) *api.ServiceResolverConfigEntry {
	return entryOf[api.ServiceResolverConfigEntry](c, api.ServiceResolver, service)
}

// protocolOf returns what central configuration says that a service speaks. For a peer's, that is the peer's.
func (c *consul) protocolOf(service mesh.ServiceID) mesh.Protocol {
	if service.Peer != "" {
		return importOf(c, service).protocol
	}
	global, _ := lookUp(c.proxyDefaults.Config, "protocol").(string)
	for _, text := range []string{c.serviceDefaults(service).Protocol, global} {
		if protocol, ok := mesh.ParseProtocol(text); ok {
			return protocol
		}
	}
	return mesh.TCP
}

// gatewayModeOf returns how central configuration says that a service is reached from another datacenter.
func (c *consul) gatewayModeOf(service mesh.ServiceID) api.MeshGatewayMode {
	return cmp.Or(c.serviceDefaults(service).MeshGateway.Mode, c.proxyDefaults.MeshGateway.Mode)
}

// hasChain reports whether a router, splitter or resolver steers the calls to a service.
func (c *consul) hasChain(service mesh.ServiceID) bool {
	return slices.ContainsFunc(state.ChainKinds(), func(kind string) bool { return c.hasEntry(kind, service) })
}

// hasDefaultChain is true also for a service with a resolver that sets nothing.
func (c *consul) hasDefaultChain(service mesh.ServiceID) bool {
	resolver := c.serviceResolver(service)
	return !c.hasEntry(api.ServiceRouter, service) &&
		!c.hasEntry(api.ServiceSplitter, service) &&
		len(resolver.Subsets)+len(resolver.Failover) == 0 &&
		resolver.Redirect == nil &&
		resolver.LoadBalancer == nil &&
		resolver.ConnectTimeout == 0 &&
		resolver.RequestTimeout == 0
}

// inMesh reports whether anything takes mTLS calls for a local service.
func (c *consul) inMesh(service state.Service) bool {
	return len(service.Providers) > 0 || len(gatewaysOf(c.state, service)) > 0
}

// serviceIn returns the ID of a service in a datacenter as a user wrote it, which may be the local one.
func (c *consul) serviceIn(datacenter, name string) mesh.ServiceID {
	datacenter = strings.ToLower(strings.TrimSpace(datacenter))
	if datacenter == c.cluster.Datacenter {
		return mesh.Local(name)
	}
	return mesh.ServiceID{Datacenter: datacenter, Name: name}
}

// serviceOfPeer returns the ID of a service of a peer as a user wrote it.
func serviceOfPeer(peer, name string) mesh.ServiceID {
	return mesh.ServiceID{Peer: foldPeer(peer), Name: name}
}

func foldPeer(name string) string { return state.Fold(strings.TrimSpace(name)) }

// datacenterOf names the datacenter of a local service too.
func (c *consul) datacenterOf(service mesh.ServiceID) string {
	return cmp.Or(service.Datacenter, c.cluster.Datacenter)
}

func (c *consul) spiffeID(service mesh.ServiceID) string {
	return mesh.SPIFFEID(c.roots.TrustDomain, c.datacenterOf(service), service.Name)
}

// sni is also Consul's name for the cluster. Gateways route on it, and its bootstrap parses stats tags out of it. For
// a peer's service it is only that name: the peer says which SNI to send.
func (c *consul) sni(to subsetID) string {
	if peer := to.service.Peer; peer != "" {
		return to.service.Name + ".default." + peer + ".external." + cmp.Or(c.peer(peer).TrustDomain, unknownTrustDomain)
	}
	name := to.service.Name + ".default." + c.datacenterOf(to.service) + ".internal." + c.roots.TrustDomain
	if to.subset != "" {
		name = to.subset + "." + name
	}
	return name
}

// isDefault reports whether each namespace or partition is the only one that Consul's community edition has.
func isDefault(tenants ...string) bool {
	return !slices.ContainsFunc(tenants, func(name string) bool { return name != "" && name != "default" })
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
