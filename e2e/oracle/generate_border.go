package oracle

import "fmt"

// This file generates mesh gateways, and what lies beyond them.

// Border is what kind of second cluster a Mesh has.
type Border int

const (
	// Alone has none.
	Alone Border = iota
	// Federated has the datacenter Remote.
	Federated
	// Peered dials a cluster that it calls Peer, and that calls it Home.
	Peered
)

// The names of the two sides of a peering.
const (
	Peer = "peer"
	Home = "home"
)

const (
	meshGateway        = "mesh-gateway"
	meshGatewayAddress = "127.6.0.1"
)

var protocols = []string{"tcp", "http", "http2", "grpc"}

// otherSide gives the second cluster its gateways. A peer also exports a service of each protocol.
func (g *generator) otherSide() {
	if g.border == Alone {
		return
	}
	writeThere := func(path string, body object) {
		g.mesh.Writes = append(g.mesh.Writes, Write{Path: path, Body: body, Remote: true})
	}
	for i := range 2 {
		wan := object{"Address": fmt.Sprintf("127.5.0.%d", i+1), "Port": g.port()}
		writeThere("/v1/catalog/register", object{
			"Node":    fmt.Sprint("border-", i),
			"Address": fmt.Sprintf("127.4.0.%d", i+1),
			"Service": object{
				"Kind": meshGateway, "Service": "border", "Port": g.port(),
				"TaggedAddresses": g.some(60, object{"wan": wan}),
			},
		})
	}
	if g.border != Peered {
		return
	}
	for _, protocol := range protocols {
		name := "p-" + protocol
		writeThere("/v1/config", object{"Kind": "service-defaults", "Name": name, "Protocol": protocol})
		writeThere("/v1/catalog/register", object{"Node": name, "Address": "127.4.1.1", "Service": object{"Service": name}})
		g.instance(&service{name: name}, 0, true)
	}
	everything := object{"Name": "*", "Consumers": []object{{"Peer": Home}}}
	writeThere("/v1/config", object{"Kind": "exported-services", "Name": "default", "Services": []object{everything}})
}

// importFor returns the target in the peer that has a service's protocol.
func importFor(s *service) object {
	s.mayLeave = true
	return object{"Peer": Peer, "Service": "p-" + s.protocol}
}

func (g *generator) importedUpstreams() (upstreams []object) {
	for _, protocol := range protocols {
		if g.border != Peered || !g.chance(25) {
			continue
		}
		upstreams = append(upstreams, with(g.some(40, object{
			"MeshGateway": g.gatewayMode(),
			"Config": g.some(40, object{
				"protocol":             "http",
				"connect_timeout_ms":   700,
				"limits":               object{"max_connections": 5},
				"passive_health_check": object{"interval": "11s", "max_failures": 4},
			}),
		}), "DestinationName", "p-"+protocol))
		last := upstreams[len(upstreams)-1]
		last["DestinationPeer"], last["LocalBindPort"] = Peer, g.port()
	}
	return upstreams
}

// meshGateway registers ours, and exports what Consul lets be exported.
func (g *generator) meshGateway() {
	if g.border == Alone {
		return
	}
	config := g.some(35, object{
		"connect_timeout_ms":                        1300,
		"envoy_gateway_bind_tagged_addresses":       true,
		"envoy_mesh_gateway_bind_addresses":         object{"extra": object{"Address": "127.6.0.3", "Port": g.port()}},
		"envoy_gateway_remote_tcp_enable_keepalive": true,
		"envoy_gateway_remote_tcp_keepalive_time":   30,
	})
	port := g.port()
	registration := object{
		"Kind":            meshGateway,
		"Name":            meshGateway,
		"Address":         meshGatewayAddress,
		"Port":            port,
		"Proxy":           object{"Config": config},
		"TaggedAddresses": object{"wan": object{"Address": "127.6.0.2", "Port": port}},
	}
	if g.border == Federated && g.chance(60) {
		registration["Meta"] = object{"consul-wan-federation": "1"}
	}
	g.write("/v1/agent/service/register", registration)
	g.mesh.Proxies = append(g.mesh.Proxies, meshGateway)
	var exports []object
	for _, s := range g.services {
		if g.border == Peered && !s.mayLeave && (s.isHTTP() || !s.hasChain) && g.chance(60) {
			exports = append(exports, object{"Name": s.name, "Consumers": []object{{"Peer": Peer}}})
		}
	}
	if len(exports) > 0 {
		g.entry("exported-services", "default", object{"Services": exports})
	}
}
