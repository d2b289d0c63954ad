package oracle

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// Mesh is what to write to Consul, in an order that it accepts.
type Mesh struct {
	Writes []Write
	// Proxies are the IDs of the sidecars and gateways to compare.
	Proxies []string
}

// Write is one request to Consul's HTTP API.
type Write struct {
	Path string
	Body any
	// Remote sends it across the Border.
	Remote bool
}

const (
	// Remote is the name of the second datacenter.
	Remote = "dc2"
	// Query names a prepared query, which must exist before a Mesh is written.
	Query = "query"
	// QueryService is the service that it finds. None of its instances waits for the agent to sync, since Consul's xDS
	// runs a query again only after 30 s.
	QueryService = "queried"
)

// Generate returns the mesh of a seed.
func Generate(seed uint64, border Border) Mesh {
	g := &generator{random: rand.New(rand.NewPCG(seed, 0)), border: border, nextPort: 20000}
	g.globalEntries()
	g.otherSide()
	// A service refers only to earlier ones, so there are no loops.
	for i := range 9 {
		g.addService(fmt.Sprintf("s%d", i))
	}
	for i := range 2 {
		g.addExternalService(fmt.Sprintf("x%d", i))
	}
	for i := range 3 {
		g.instance(&service{name: QueryService}, i, false)
	}
	g.terminatingGateway()
	g.ingressGateway()
	g.meshGateway()
	for _, s := range g.services {
		g.intentionsTo(s)
	}
	for _, s := range g.services {
		if !s.external {
			g.sidecar(s)
		}
	}
	return g.mesh
}

type generator struct {
	random *rand.Rand
	border Border
	mesh   Mesh
	// defaultProtocol is that of proxy-defaults.
	defaultProtocol string
	services        []*service
	nextPort        int
}

type service struct {
	name     string
	protocol string
	subsets  []string
	defaults object
	// isTarget is set when the entries of another service lead to it.
	isTarget bool
	// hasChain is set when a router, splitter or resolver steers its calls, and failsOver when any target has failover.
	hasChain  bool
	failsOver bool
	// inherits is set when its protocol comes from proxy-defaults. Consul's discovery chains then take it for tcp.
	inherits bool
	// mayLeave is set when its chain may lead to the peer.
	mayLeave bool
	// external is set for a service behind the terminating gateway.
	external bool
}

func (s *service) isHTTP() bool { return s.protocol != "tcp" }

func (g *generator) chance(percent int) bool { return g.random.IntN(100) < percent }

func pick[T any](g *generator, options ...T) T { return options[g.random.IntN(len(options))] }

// some returns a random part of an object's fields.
func (g *generator) some(percent int, fields object) object {
	for _, key := range sortedKeys(fields) {
		if !g.chance(percent) {
			delete(fields, key)
		}
	}
	return fields
}

func (g *generator) port() int {
	g.nextPort++
	return g.nextPort
}

func (g *generator) write(path string, body object) {
	g.mesh.Writes = append(g.mesh.Writes, Write{Path: path, Body: body})
}

func (g *generator) entry(kind, name string, fields object) {
	fields["Kind"] = kind
	fields["Name"] = name
	g.write("/v1/config", fields)
}

func (g *generator) globalEntries() {
	g.defaultProtocol = pick(g, "tcp", "tcp", "http")
	defaults := object{"Config": g.some(25, object{"local_connect_timeout_ms": 1500, "local_idle_timeout_ms": 60000})}
	if g.defaultProtocol != "tcp" {
		at(defaults, "Config")["protocol"] = g.defaultProtocol
	}
	if g.chance(30) {
		defaults["MeshGateway"] = g.gatewayMode()
	}
	g.entry("proxy-defaults", "global", defaults)

	entry := g.some(35, object{
		"TransparentProxy": object{"MeshDestinationsOnly": true},
		"HTTP":             object{"SanitizeXForwardedClientCert": true},
		"TLS": object{
			"Incoming": object{"TLSMinVersion": "TLSv1_2", "CipherSuites": []string{"TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"}},
			"Outgoing": object{"TLSMinVersion": "TLSv1_2", "TLSMaxVersion": "TLSv1_3"},
		},
	})
	if g.border == Peered {
		entry["Peering"] = object{"PeerThroughMeshGateways": g.chance(60)}
	}
	entry["Kind"] = "mesh"
	g.write("/v1/config", entry)
}

// gatewayMode keeps calls to another datacenter off mesh gateways, which xds does not serve.
func (g *generator) gatewayMode() object {
	return object{"Mode": pick(g, "none", "local", "remote")}
}

func (g *generator) addService(name string) {
	s := &service{name: name, protocol: pick(g, g.defaultProtocol, "tcp", "http", "http", "http2", "grpc")}
	defaults := g.some(20, object{
		"MaxInboundConnections":     50,
		"LocalRequestTimeoutMs":     90000,
		"BalanceInboundConnections": "exact_balance",
		"MeshGateway":               g.gatewayMode(),
		"UpstreamConfig": object{
			"Defaults":  g.centralUpstreamConfig(),
			"Overrides": []object{with(g.centralUpstreamConfig(), "Name", "s0")},
		},
	})
	s.inherits = s.protocol == g.defaultProtocol && g.chance(40)
	if !s.inherits {
		defaults["Protocol"] = s.protocol
	}
	g.entry("service-defaults", name, defaults)
	s.defaults = defaults
	for i := range 3 {
		g.instance(s, i, false)
	}
	if g.border == Federated {
		g.instance(s, 3, true)
	}
	mayRoute := s.isHTTP() && !s.inherits
	if mayRoute || !s.isHTTP() {
		g.resolver(s)
	}
	if mayRoute && g.chance(35) {
		g.splitter(s)
	}
	if mayRoute && g.chance(35) {
		g.router(s)
	}
	leadsOut := func(other *service) bool { return other.mayLeave }
	s.mayLeave = s.mayLeave || s.hasChain && slices.ContainsFunc(g.sameProtocol(s), leadsOut)
	g.services = append(g.services, s)
}

// instance writes a sidecar straight to the catalog, with any health.
func (g *generator) instance(s *service, n int, remote bool) {
	id := fmt.Sprintf("%s-%d-sidecar-proxy", s.name, n)
	node := fmt.Sprintf("node-%s-%d", s.name, n)
	g.mesh.Writes = append(g.mesh.Writes, Write{Path: "/v1/catalog/register", Remote: remote, Body: object{
		"Node":    node,
		"Address": fmt.Sprintf("127.1.%d.%d", len(g.services), n+1),
		"Service": object{
			"Kind":    "connect-proxy",
			"ID":      id,
			"Service": s.name + "-sidecar-proxy",
			"Port":    g.port(),
			"Meta":    object{"v": fmt.Sprint(n%2 + 1)},
			"Weights": object{"Passing": pick(g, 1, 10), "Warning": pick(g, 1, 3)},
			"Proxy": object{
				"DestinationServiceName": s.name,
				"TransparentProxy":       object{"DialedDirectly": n == 0 && g.chance(20)},
			},
		},
		"Check": object{"Name": "alive", "ServiceID": id, "Status": pick(g, "passing", "passing", "warning", "critical")},
	}})
}

// sameProtocol returns the earlier services to which a service's entries may refer.
func (g *generator) sameProtocol(s *service) []*service {
	return slices.DeleteFunc(slices.Clone(g.services), func(other *service) bool {
		return other.protocol != s.protocol || other.isHTTP() && other.inherits
	})
}

func (g *generator) intentionsTo(s *service) {
	var sources []object
	for _, name := range []string{"s1", "s5", "s7", "ingress", "*"} {
		switch {
		case !g.chance(25):
		case s.isHTTP() && !s.inherits && g.chance(40):
			permission := object{"Action": pick(g, "allow", "deny"), "HTTP": object{"PathPrefix": "/admin"}}
			sources = append(sources, object{"Name": name, "Permissions": []object{permission}})
		default:
			sources = append(sources, object{"Name": name, "Action": pick(g, "allow", "deny")})
		}
	}
	if g.border == Peered && g.chance(40) {
		sources = append(sources, object{"Name": "s1", "Peer": Peer, "Action": "deny"})
	}
	if len(sources) > 0 {
		g.entry("service-intentions", s.name, object{"Sources": sources})
	}
}

func with(o object, key string, value any) object {
	o[key] = value
	return o
}
