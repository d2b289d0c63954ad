package resolve

import (
	"maps"
	"net/http"
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

const (
	gatewayLeafSecret = "xds:gateway"
	exportedPrefix    = "exported~"
)

// GatewayCertificate returns the leaf with which a mesh gateway ends the TLS of HTTP exports.
func GatewayCertificate(r *state.Reader, gateway mesh.ServiceID) mesh.Certificate {
	return mesh.Certificate{
		Secret:        gatewayLeafSecret,
		Service:       gateway,
		ID:            mesh.GatewayID(r.Roots().TrustDomain, r.Cluster().Datacenter),
		OfMeshGateway: true,
	}
}

// exportPassages returns a passage for each export to each peer, so that a change of one leaves the others open.
func exportPassages(p *registered, clusters clusterBuilder) (passages []passage) {
	c, out := p.consul, clusters.out
	if c.state.ExportsHidden() {
		out.Problems.Add(HiddenExports())
		return nil
	}
	exported := derive(p.client, struct{}{}, exportedNames)
	for _, service := range exported {
		peers := trustedConsumers(c, service, &out.Problems)
		protocol := exportProtocol(c, service)
		if len(peers) == 0 || protocol.IsHTTP() && !hasGatewayLeaf(p, out) {
			continue
		}
		if !isPlainServerName(service.Name) {
			out.Problems.Add(unusableServerName(service, service.Name))
			continue
		}
		config := upstreamConfig{
			protocol:  protocol,
			limits:    p.config.localLimits,
			keepalive: p.config.keepalive,
			lazy:      len(exported) > maxEagerServices,
		}
		spec := exportChainSpec(p, clusters, service, config)
		for _, to := range peers {
			sni := export{service: service, peer: to.Name}.sni(c)
			way := passage{
				name:        sni,
				serverNames: []string{sni},
				spec:        spec,
				statPrefix:  "local_peered." + chainName(c, service),
			}
			if protocol.IsHTTP() {
				roots := to.rootsSecret()
				out.ValidationContexts = append(out.ValidationContexts, roots)
				way.tls = incomingTLS(p.client, gatewayLeafSecret, roots.Name, &out.Problems)
			}
			passages = append(passages, way)
		}
	}
	return passages
}

// exportedNames returns the mesh services and discovery chains that are exported to anyone. One that is named stays
// while it has no instance, so that its connections do.
func exportedNames(c *client, _ struct{}) (services []mesh.ServiceID) {
	index := newServiceIndex()
	for _, exported := range exportedServices(c.consul) {
		if exported.Name != wildcard {
			index.put(c.consul.state.Service(exported.Name))
			continue
		}
		for _, service := range meshServices(c.consul).byName {
			if c.token.seesInMesh(mesh.Local(service.Name)) {
				index.put(service)
			}
		}
	}
	for _, service := range index.sorted() {
		services = append(services, mesh.Local(service.Name))
	}
	return services
}

func trustedConsumers(c *consul, service mesh.ServiceID, problems *mesh.Problems) (peers []peer) {
	for _, name := range consumersOf(c, service.Name, problems) {
		if to := c.peer(name); to.isTrusted() {
			peers = append(peers, to)
		} else {
			problems.Add(to.refusal)
		}
	}
	return peers
}

// hasGatewayLeaf asks for the gateway's certificate, and reports whether it is to be had.
func hasGatewayLeaf(p *registered, out *additions) bool {
	out.Certificates = []mesh.Certificate{GatewayCertificate(p.consul.state, p.identity)}
	if !slices.Contains(p.token.refused, p.identity) {
		return true
	}
	out.Problems.Add(needsConsul(mesh.NoGatewayLeaf, aboutGateway(p, "mesh"),
		"Consul gives it no certificate, so its HTTP exports are not served",
		`give the gateway's token mesh = "write", and let xds reach the servers' gRPC port`))
	return false
}

// exportChainSpec passes a TCP export on to its one target. For an HTTP export it runs the router and splitters, and
// tells the callee who is calling.
func exportChainSpec(p *registered, clusters clusterBuilder, service mesh.ServiceID, config upstreamConfig) chainSpec {
	routes := routesOver(clusters.compile(service, config), func(to destination) string {
		return addExportCluster(clusters, service, to, config)
	})
	spec := p.newChainSpec("", config.protocol)
	spec.onDemand = true
	if !config.protocol.IsHTTP() {
		spec.tcp.Cluster = onlyCluster(routes)
		return spec
	}
	for i := range routes {
		keepClientCert(&routes[i].Headers, service, &clusters.out.Problems)
		for j := range routes[i].Splits {
			keepClientCert(&routes[i].Splits[j].Headers, service, &clusters.out.Problems)
		}
	}
	table := clusters.reserved.nameTable(anyHost(service.Name, slices.Insert(routes, 0, refuseSecondCaller())))
	clusters.out.Routes = append(clusters.out.Routes, table)
	spec.http.Routes = table.Name
	spec.clientCert = &mesh.ForwardClientCert{Replace: true}
	return spec
}

// refuseSecondCaller is the route for a certificate that puts a second URI into the header, as one or within another
// field. Only the first is verified, but a sidecar of Consul's own xDS reads the last, which may be another peer's.
func refuseSecondCaller() mesh.Route {
	twoURIs := mesh.ValueMatch{Name: mesh.ClientCertHeader, Regex: ".*;URI=.*;URI=.*"}
	return mesh.Route{Match: mesh.Match{Headers: []mesh.ValueMatch{twoURIs}}, Status: http.StatusForbidden}
}

// addExportCluster has no failover, as in Consul: the peer's callers have their own.
func addExportCluster(clusters clusterBuilder, service mesh.ServiceID, to destination, config upstreamConfig) string {
	to.failover = nil
	name := exportedPrefix + clusters.client.consul.sni(to.subsetID)
	if !to.service.IsLocal() {
		clusters.out.Problems.Report(mesh.ExportLeaves, mesh.AboutService.Of(service),
			"it is exported but leads out of this datacenter, so those of a peer's calls fail",
			"export only services whose routers and resolvers stay here")
		to.chainTarget = deadEnd(subsetID{service: service})
	}
	cluster, assignment := clusters.meshCluster(name, to, config)
	cluster.Leaf = gatewayLeafSecret
	if !config.protocol.IsHTTP() {
		cluster.Leaf = ""
		cluster.Servers = nil
		cluster.OutlierDetection = &mesh.OutlierDetection{}
	}
	return clusters.add(cluster, assignment)
}

// keepClientCert takes out the edits of the header by which the callee knows who is calling.
func keepClientCert(changes *mesh.HeaderChanges, service mesh.ServiceID, problems *mesh.Problems) {
	if !changesHeader(changes.Request, mesh.ClientCertHeader) {
		return
	}
	subject := mesh.AboutService.Of(service)
	problems.Report(mesh.CallerHeaderEdit, subject.Worded("the routes of the exported %s", subject),
		"they change "+mesh.ClientCertHeader+", which names a peer's caller, so the mesh gateway skips that change",
		"remove the change")
	edits := &changes.Request
	edits.Add, edits.Set = maps.Clone(edits.Add), maps.Clone(edits.Set)
	delete(edits.Add, mesh.ClientCertHeader)
	delete(edits.Set, mesh.ClientCertHeader)
	edits.Remove = slices.DeleteFunc(slices.Clone(edits.Remove), func(name string) bool {
		return name == mesh.ClientCertHeader
	})
}
