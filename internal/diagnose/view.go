package diagnose

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

// meshView is the catalog and the proxies at one moment. One goroutine uses it.
type meshView struct {
	state *state.Reader
	// resolved is what the config entries in state amount to.
	resolved resolve.Mesh
	// proxies has the ones that are wrong first.
	proxies []Proxy
	// byKey and byService hold indexes of proxies. A service's name is in lower case.
	byKey     map[proxyKey][]int
	byService map[string][]int
	// configs holds what has been resolved of proxies, by their indexes.
	configs map[int]mesh.Proxy
	// hasFleet is set if the server has replicas, and someSilent if not all have answered.
	hasFleet   bool
	someSilent bool
	// narrowing is set for a question about the whole mesh. Its configs lack the Problems of intentions too.
	narrowing *narrowing
}

func newMeshView(r *state.Reader, connected []Proxy, rest others) meshView {
	v := meshView{
		state:      r,
		resolved:   resolve.NewMesh(r),
		proxies:    listProxies(r, connected),
		byKey:      map[proxyKey][]int{},
		byService:  map[string][]int{},
		configs:    map[int]mesh.Proxy{},
		hasFleet:   len(rest.replicas) > 0,
		someSilent: len(rest.silent()) > 0,
	}
	for i, proxy := range v.proxies {
		key, service := proxyKey{node: proxy.Node, id: proxy.ID}, state.Fold(proxy.Service)
		v.byKey[key] = append(v.byKey[key], i)
		v.byService[service] = append(v.byService[service], i)
	}
	return v
}

// look calls see, and again until all that it reads is loaded.
func (in *Inspector) look(ctx context.Context, rest others, see func(meshView)) error {
	err := in.Store.ReadWith(ctx, state.Changes{Rights: rest.rights}, func(r *state.Reader) {
		see(newMeshView(r, in.connectedProxies(r, rest), rest))
	})
	if err != nil {
		return fmt.Errorf("waiting for Consul: %w", err)
	}
	return nil
}

// glance returns the state as it is, and waits for no lookup.
func (in *Inspector) glance(rest others) meshView {
	view, _ := in.Store.View().With(state.Changes{Rights: rest.rights})
	r := view.Survey()
	return newMeshView(r, in.connectedProxies(r, rest), rest)
}

// resolve returns one of the proxies with its configuration. A question about the whole mesh clears configs as it goes.
func (v meshView) resolve(i int) resolvedProxy {
	proxy := v.proxies[i]
	if _, known := v.configs[i]; !known {
		proxy.stream.Node.Narrowing = v.narrowing.of(proxy)
		v.configs[i] = proxy.resolve(v.state).config
	}
	return resolvedProxy{Proxy: v.proxies[i], config: v.configs[i]}
}

// resolveCallee is resolve for a proxy that only takes a call.
func (v meshView) resolveCallee(i int) resolvedProxy {
	proxy := v.proxies[i]
	// What makes Consul serve a proxy may be in an upstream.
	if v.narrowing == nil || proxy.State == ads.Relayed {
		return v.resolve(i)
	}
	type question struct{ callee int }
	return resolvedProxy{Proxy: proxy, config: state.Once(v.state, question{i}, func() mesh.Proxy {
		proxy.stream.Node.Narrowing = &resolve.Narrowing{OnlyInbound: true}
		return proxy.resolve(v.state).config
	})}
}

// proxiesOf returns those that act as a local service.
func (v meshView) proxiesOf(service string) []Proxy {
	proxies := []Proxy{}
	for _, i := range v.byService[state.Fold(service)] {
		proxies = append(proxies, v.proxies[i])
	}
	return proxies
}

// registeredID returns the local service of a name, spelled as the catalog spells it.
func registeredID(r *state.Reader, name string) mesh.ServiceID {
	return mesh.Local(r.Service(name).Name)
}

func (v meshView) serviceNames() []string {
	return slices.Clone(state.Once(v.state, "service names", func() (names []string) {
		for _, service := range v.state.Services() {
			names = append(names, service.Name)
		}
		return names
	}))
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

// sourcesNamed returns the indexes of the proxies that a question's source means.
func (v meshView) sourcesNamed(name string) (named []int) {
	for i, proxy := range v.proxies {
		claimsName := !proxy.isIdentified() && strings.EqualFold(proxy.stream.Cluster, name)
		if proxy.hasName(name) || claimsName {
			named = append(named, i)
		}
	}
	return v.sampleOf(v.bestSources(named, name))
}

// bestSources prefers the proxies that are connected, since more is known about them.
func (v meshView) bestSources(indexes []int, name string) []int {
	indexes = filter(indexes, func(i int) bool { return v.proxies[i].Kind != certsKind })
	isConnected := func(i int) bool { return v.proxies[i].State != Absent }
	// Anyone can claim an identity.
	isProven := func(i int) bool {
		proxy := v.proxies[i]
		return !proxy.isOwn() || !proxy.isUnadmitted() || strings.EqualFold(proxy.ID, name)
	}
	for _, isBetter := range []func(int) bool{isConnected, isProven} {
		if slices.ContainsFunc(indexes, isBetter) {
			indexes = filter(indexes, isBetter)
		}
	}
	return indexes
}

// readCluster reads the name of a user-run client's cluster or target. Any other gives the zero value.
func (v meshView) readCluster(name string) resolve.NamedCluster {
	return v.resolved.ReadCluster(shortClusterName(strings.TrimPrefix(name, grpcScheme)))
}

// proxiesAmong returns one of each of groupsAmong.
func (v meshView) proxiesAmong(instances []*api.ServiceEntry) (proxies []resolvedProxy) {
	for _, group := range v.groupsAmong(instances) {
		proxies = append(proxies, v.resolveCallee(group.first))
	}
	return proxies
}

// groupsAmong returns the sidecars and gateways among some local instances, and the connected gRPC servers of the
// native ones.
func (v meshView) groupsAmong(instances []*api.ServiceEntry) []twinGroup {
	var indexes []int
	hasNative := map[string]bool{}
	for _, instance := range filter(instances, v.isLocal) {
		indexes = append(indexes, v.byKey[proxyKey{node: instance.Node.Node, id: instance.Service.ID}]...)
		if service := instance.Service.Service; isNative(instance) && !hasNative[service] {
			hasNative[service] = true
			isServer := func(i int) bool { return v.proxies[i].isServer() && v.proxies[i].Service == service }
			indexes = append(indexes, filter(v.byService[state.Fold(service)], isServer)...)
		}
	}
	slices.Sort(indexes)
	return v.groupTwins(slices.Compact(indexes))
}
