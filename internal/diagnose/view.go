package diagnose

import (
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

// meshView is the catalog and the proxies at one moment.
type meshView struct {
	state *state.Reader
	// resolved is what the config entries in state amount to.
	resolved resolve.Mesh
	// proxies has the ones that are wrong first.
	proxies []Proxy
}

// registeredID returns the local service of a name, spelled as the catalog spells it.
func registeredID(r *state.Reader, name string) mesh.ServiceID {
	return mesh.Local(r.Service(name).Name)
}

func isFromNomad(service *api.AgentService) bool { return service.Meta["external-source"] == "nomad" }

func (v meshView) serviceNames() []string {
	var names []string
	for _, service := range v.state.Services() {
		names = append(names, service.Name)
	}
	return names
}

// exists reports whether a service is one that the local datacenter knows: by instances, entries or a virtual IP.
func (v meshView) exists(id mesh.ServiceID) bool {
	if !id.IsLocal() {
		return false
	}
	service := v.state.Service(id.Name)
	return service.Registered || v.resolved.Callable(mesh.Local(id.Name)) || service.VirtualIP.IsValid()
}

// isLocal looks at the peer too, whose datacenter may have the name of ours.
func (v meshView) isLocal(instance *api.ServiceEntry) bool {
	return instance.Service.PeerName == "" && instance.Node.Datacenter == v.state.Cluster().Datacenter
}

// sidecarNamed returns the sidecar with that ID or service name, or nil.
func (v meshView) sidecarNamed(name string) *api.AgentService {
	for _, registration := range v.state.AllProxies() {
		service := registration.Service
		isSidecar := service.Kind == api.ServiceKindConnectProxy && service.Proxy != nil
		hasName := strings.EqualFold(service.ID, name) || strings.EqualFold(service.Service, name)
		if isSidecar && hasName {
			return service
		}
	}
	return nil
}

// sourcesNamed returns the proxies that a question's source means. It prefers the ones that are connected here, since
// more is known about them.
func (v meshView) sourcesNamed(name string) []Proxy {
	sources := filter(v.proxies, func(proxy Proxy) bool {
		claimsName := !proxy.isIdentified() && strings.EqualFold(proxy.stream.Cluster, name)
		return proxy.Kind != certsKind && (proxy.hasName(name) || claimsName)
	})
	connected := filter(sources, func(proxy Proxy) bool { return proxy.State != Absent })
	if len(connected) > 0 {
		sources = connected
	}
	// Anyone can claim an identity.
	proven := filter(sources, func(proxy Proxy) bool {
		return !proxy.isOwn() || !proxy.isUnadmitted() || strings.EqualFold(proxy.ID, name)
	})
	if len(proven) > 0 {
		sources = proven
	}
	return sources[:min(len(sources), maxProxiesChecked)]
}

// readCluster reads the name of a user-run client's cluster or target. Any other gives the zero value.
func (v meshView) readCluster(name string) resolve.NamedCluster {
	named, _ := v.resolved.ReadCluster(shortClusterName(strings.TrimPrefix(name, grpcScheme)))
	return named
}

// proxiesAmong returns the sidecars and gateways among some local instances, and the connected gRPC servers of the
// native ones.
func (v meshView) proxiesAmong(instances []*api.ServiceEntry) []resolvedProxy {
	wanted := map[proxyKey]bool{}
	hasNative := map[string]bool{}
	for _, instance := range instances {
		wanted[proxyKey{node: instance.Node.Node, id: instance.Service.ID}] = v.isLocal(instance)
		if isNative(instance) && v.isLocal(instance) {
			hasNative[instance.Service.Service] = true
		}
	}
	var proxies []resolvedProxy
	for _, proxy := range v.proxies {
		isWanted := wanted[proxyKey{node: proxy.Node, id: proxy.ID}] || hasNative[proxy.Service] && proxy.isServer()
		if isWanted && len(proxies) < maxProxiesChecked {
			proxies = append(proxies, proxy.resolve(v.state))
		}
	}
	return proxies
}
