package resolve

import (
	"cmp"

	"github.com/xds/xds/internal/mesh"
)

const (
	// defaultPlainRetries finds a third instance when two have just died.
	defaultPlainRetries = 2
	// concurrentRetries matches Envoy's other limits. At its default of 3, a dead instance fails the calls of a busy
	// gateway.
	concurrentRetries = 1024
	// mostEjected is in percent. Envoy's default of 10 ejects nobody from fewer than ten instances.
	mostEjected = 50
)

// ownClusters makes the clusters that a user-run client's names stand for.
type ownClusters struct {
	clusterBuilder
	own OwnEnvoy
}

// followsChain reports whether config entries apply to a name. Outside the mesh they do only on request.
func (b ownClusters) followsChain(n clusterName) bool {
	return n.virtual || n.subset != "" || n.tag == "" && orZero(b.own.settingsOf(n.service).followsChain)
}

// destinationOf returns where the calls to a name's own cluster go.
func (b ownClusters) destinationOf(n clusterName) destination {
	if !b.followsChain(n) {
		return destination{chainTarget: unresolved(subsetID{service: n.serviceID(b.client.consul)})}
	}
	return b.discoveryChain().destination(subsetID{service: n.spelledServiceID(b.client.consul), subset: n.subset})
}

// addNamed adds the cluster that a name stands for, and returns the name that it got.
func (b ownClusters) addNamed(name string, n clusterName, lazy bool) string {
	b.checkInMesh(name, n)
	cluster, assignment := b.cluster(name, n, b.destinationOf(n))
	cluster.Lazy = lazy
	return b.add(cluster, assignment)
}

func (b ownClusters) checkInMesh(name string, n clusterName) {
	if n.virtual && isOnlyPlain(b.client, n.serviceID(b.client.consul)) {
		b.out.Problems.Report(mesh.NotInMesh, mesh.AboutCluster.Named(name),
			"the service has no sidecar, native instance or terminating gateway, so calls to it fail",
			"register it with a sidecar, or use "+escapeLabel(n.service)+serviceSuffix)
	}
}

// cluster returns one for the calls to n that go to a destination. The resolver wins over the client's settings.
func (b ownClusters) cluster(name string, n clusterName, to destination) (mesh.Cluster, mesh.Assignment) {
	own := b.own.settingsOf(n.service)
	config := b.upstreamConfig(n)
	build := b.plainCluster
	if n.virtual {
		build = b.meshCluster
	}
	cluster, assignment := build(name, to, config)
	cluster.LoadBalancer = cmp.Or(cluster.LoadBalancer, own.balancer)
	cluster.HealthCheck = own.check
	// A deploy can remove all instances but an ejected one. With an active check, that ends the ejection instead.
	cluster.EjectedAsLastResort = config.outlierDetection != nil && own.check == nil
	if own.check != nil && own.check.GRPC && !config.protocol.IsHTTP2() {
		cluster.HealthCheck = new(*own.check)
		cluster.HealthCheck.GRPC = false
		b.out.Problems.Report(mesh.UnusableValue, mesh.AboutCluster.Named(name),
			"a gRPC health check needs the protocol grpc or http2, so active_health_check goes without",
			"set the protocol in the service's service-defaults")
	}
	return cluster, assignment
}

// upstreamConfig takes the mesh gateway mode from central configuration, as for a sidecar of the client's identity.
func (b ownClusters) upstreamConfig(n clusterName) upstreamConfig {
	c := b.client
	own := b.own.settingsOf(n.service)
	service := n.serviceID(c.consul)
	config := upstreamConfig{
		protocol:              c.consul.protocolOf(service),
		defaultConnectTimeout: own.connectTimeout,
		limits:                own.limits,
		outlierDetection:      ownEjection(own.ejection, n.virtual),
		tag:                   n.tag,
		forOwnEnvoy:           true,
	}
	if b.retries(n) > 0 {
		config.limits.Retries = concurrentRetries
	}
	if n.virtual {
		overridden, byDefault := centralGatewayModes(c.consul.serviceDefaults(c.identity), service)
		config.gatewayMode = cmp.Or(overridden, byDefault, c.consul.gatewayModeOf(c.identity))
	}
	return config
}

// retries is how often a request that reached no instance is sent to another. In the mesh, Consul's default is never.
func (b ownClusters) retries(n clusterName) uint32 {
	if written := b.own.settingsOf(n.service).retries; written != nil || n.virtual {
		return orZero(written)
	}
	return defaultPlainRetries
}

// ownEjection completes passive_health_check. Unless that counts 5xx, a plain instance is ejected only for 502, 503,
// 504 and failed connections, since a client can provoke a 500 from every instance.
func ownEjection(written *mesh.OutlierDetection, inMesh bool) *mesh.OutlierDetection {
	if inMesh && written == nil {
		return nil
	}
	ejection := orZero(written)
	ejection.MaxEjectionPercent = cmp.Or(ejection.MaxEjectionPercent, new(uint32(mostEjected)))
	if !inMesh && ejection.Failures == 0 && ejection.Enforcing == nil {
		ejection.Enforcing = new(uint32(0))
		ejection.EnforcingGateway = cmp.Or(ejection.EnforcingGateway, new(uint32(100)))
	}
	return &ejection
}

// plainCluster is meshCluster for a service's own instances.
func (b clusterBuilder) plainCluster(
	name string, to destination, config upstreamConfig,
) (mesh.Cluster, mesh.Assignment) {
	cluster := b.newCluster(name, config)
	cluster.ConnectTimeout = to.connectTimeout(cluster.ConnectTimeout)
	cluster.LoadBalancer = loadBalancer(to.resolver, &b.out.Problems)
	assignment := mesh.Assignment{ForOwnEnvoy: true}
	for _, target := range to.targets() {
		var instances mesh.Target
		if subset := target.resolver.Subsets[target.subset]; !target.broken {
			instances = mesh.Target{
				Service:     target.service.Folded(),
				Tag:         config.tag,
				Filter:      subset.Filter,
				OnlyPassing: subset.OnlyPassing,
			}
		}
		b.addPriority(&assignment, instances, to)
	}
	return cluster, assignment
}

// isOnlyPlain reports a local service that the client can see, but not call through the mesh.
func isOnlyPlain(c *client, id mesh.ServiceID) bool {
	service := c.consul.state.Service(id.Name)
	return id.IsLocal() && service.Plain && !c.consul.inMesh(service) && !c.consul.hasChain(id) && c.token.seesPlain(id)
}
