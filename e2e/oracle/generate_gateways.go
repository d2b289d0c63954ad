package oracle

import "fmt"

const (
	gatewayAddress = "127.0.0.5"
	// destination names the one Destination.
	destination = "site"
)

// addExternalService adds one that runs without a sidecar, or a Destination.
func (g *generator) addExternalService(name string) {
	s := &service{name: name, protocol: pick(g, "tcp", "http", "grpc"), external: true}
	g.entry("service-defaults", name, object{"Protocol": s.protocol})
	for i := range 2 {
		g.write("/v1/catalog/register", object{
			"Node":    fmt.Sprintf("node-%s-%d", name, i),
			"Address": fmt.Sprintf("127.2.%d.%d", len(g.services), i+1),
			"Service": object{"Service": name, "Port": g.port(), "Meta": object{"v": fmt.Sprint(i + 1)}},
		})
	}
	if g.chance(50) {
		s.hasChain = true
		entry := g.some(50, object{"ConnectTimeout": "3s", "LoadBalancer": g.loadBalancer(s), "DefaultSubset": "v1"})
		entry["Subsets"] = object{"v1": object{"Filter": "Service.Meta.v == 1"}}
		g.entry("service-resolver", name, entry)
	}
	g.services = append(g.services, s)
}

func (g *generator) terminatingGateway() {
	var links []object
	for _, s := range g.services {
		if s.external {
			link := pick(g,
				object{},
				object{"CAFile": "/ca.pem", "SNI": s.name + ".test"},
				object{"CAFile": "/ca.pem", "CertFile": "/cert.pem", "KeyFile": "/key.pem"})
			links = append(links, with(link, "Name", s.name))
		}
	}
	if g.chance(50) {
		g.entry("service-defaults", destination, object{
			"Protocol":    pick(g, "tcp", "http"),
			"Destination": object{"Addresses": []string{"localhost", "127.3.0.1"}[:pick(g, 1, 2)], "Port": 8443},
		})
		links = append(links, object{"Name": destination})
	}
	if g.chance(20) {
		links = append(links[1:], object{"Name": "*"})
	}
	g.entry("terminating-gateway", "terminating", object{"Services": links})
	g.gateway("terminating", "terminating-gateway")
	g.gateway("idle", "terminating-gateway")
}

func (g *generator) ingressGateway() {
	var listeners []object
	listed := map[string][]object{}
	for _, s := range g.services {
		if !g.chance(50) || s.isHTTP() && s.inherits {
			continue
		}
		item := object{"Name": s.name}
		if !s.isHTTP() && s.mayLeave {
			// Consul 1.14 sends nothing to an ingress whose TCP service is redirected to a peer.
			continue
		}
		if !s.isHTTP() {
			listeners = append(listeners, object{"Port": g.port(), "Protocol": "tcp", "Services": []object{item}})
			continue
		}
		if g.chance(60) {
			item["Hosts"] = []string{s.name + ".example.com", "*." + s.name + ".example.org"}
			if g.chance(25) {
				item["TLS"] = object{"SDS": object{"ClusterName": "sds", "CertResource": s.name}}
			}
		}
		if g.chance(30) {
			item["RequestHeaders"] = g.headerChanges("ingress")
			item["ResponseHeaders"] = g.headerChanges("ingress")
		}
		// Consul 1.14 panics at limits on a service with failover.
		if !s.failsOver && g.chance(30) {
			item["MaxConnections"] = 9
		}
		listed[s.protocol] = append(listed[s.protocol], item)
	}
	for _, protocol := range sortedKeys(listed) {
		listener := object{"Port": g.port(), "Protocol": protocol, "Services": listed[protocol]}
		if g.chance(20) && protocol != g.defaultProtocol {
			listener["Services"] = []object{{"Name": "*"}}
		}
		listeners = append(listeners, listener)
	}
	for _, listener := range listeners {
		if g.chance(40) {
			listener["TLS"] = pick(g,
				object{"Enabled": true, "TLSMinVersion": "TLSv1_2"},
				object{"SDS": object{"ClusterName": "sds", "CertResource": "listener"}})
		}
	}
	if len(listeners) > 0 {
		g.entry("ingress-gateway", "ingress", object{"Listeners": listeners})
		g.gateway("ingress", "ingress-gateway")
	}
}

func (g *generator) gateway(name, kind string) {
	g.write("/v1/agent/service/register", object{
		"Kind":            kind,
		"Name":            name,
		"Address":         gatewayAddress,
		"Port":            g.port(),
		"TaggedAddresses": object{"other": object{"Address": "127.0.0.6", "Port": g.port()}},
		"Proxy": object{"Config": g.some(30, object{
			"connect_timeout_ms":                  1200,
			"envoy_gateway_bind_tagged_addresses": true,
			"envoy_gateway_bind_addresses":        object{"extra": object{"Address": "127.0.0.8", "Port": g.port()}},
		})},
	})
	g.mesh.Proxies = append(g.mesh.Proxies, name)
}
