package oracle

import (
	"encoding/json"
	"fmt"
)

// appWeight is one that no sidecar has.
const appWeight = 77

// sidecar registers a service and its sidecar with the agent.
func (g *generator) sidecar(s *service) {
	appPort, port := g.port(), g.port()
	config := g.some(20, object{
		"bind_address":             pick(g, "0.0.0.0", "::1"),
		"local_request_timeout_ms": pick(g, 0, 50000),
		"max_inbound_connections":  7,
		"envoy_listener_tracing_json": encode(object{
			"@type":           typeURL("extensions.filters.network.http_connection_manager.v3.HttpConnectionManager.Tracing"),
			"random_sampling": object{"value": 50},
		}),
		"envoy_local_cluster_json":   g.clusterOverride("local_app"),
		"envoy_public_listener_json": g.listenerOverride("public_listener:custom", port, "local_app", s.isHTTP()),
	})
	transparent := g.chance(35)
	proxy := object{
		"DestinationServiceName": s.name,
		"DestinationServiceID":   s.name,
		"LocalServicePort":       appPort,
		"Config":                 config,
		"Upstreams":              g.upstreams(s, transparent),
	}
	if g.chance(15) {
		proxy["MeshGateway"] = g.gatewayMode()
	}
	if transparent {
		proxy["Mode"] = "transparent"
		if s.defaults["UpstreamConfig"] != nil {
			// Consul 1.14 would let a central mode win over this one.
			delete(proxy, "MeshGateway")
		}
		g.pinProtocols(s)
	}
	if g.chance(50) {
		proxy["Expose"] = object{"Paths": []object{
			{"Path": "/health/live", "ListenerPort": g.port(), "LocalPathPort": appPort, "Protocol": pick(g, "http", "http2")},
			{"Path": "/v1.metrics_x", "ListenerPort": g.port(), "LocalPathPort": g.port(), "Protocol": pick(g, "http", "http2")},
		}}
	}
	id := s.name + "-sidecar-proxy"
	const register = "/v1/agent/service/register"
	weights := object{"Passing": pick(g, 1, 1, appWeight), "Warning": 1}
	g.write(register, object{"Name": s.name, "Port": appPort, "Weights": weights})
	address := pick(g, "", "127.0.0.7")
	g.write(register, object{"Kind": "connect-proxy", "Name": id, "Address": address, "Port": port, "Proxy": proxy})
	g.mesh.Proxies = append(g.mesh.Proxies, id)
}

// pinProtocols writes what users of Consul 1.14.5 do, so that it does not force the protocol of proxy-defaults on all
// upstreams of a transparent proxy.
func (g *generator) pinProtocols(caller *service) {
	if g.defaultProtocol == "tcp" {
		return
	}
	var overrides []object
	for _, s := range g.services {
		overrides = append(overrides, object{"Name": s.name, "Protocol": s.protocol})
	}
	defaults := with(clone(caller.defaults), "UpstreamConfig", object{"Overrides": overrides})
	g.entry("service-defaults", caller.name, defaults)
}

func (g *generator) upstreams(from *service, transparent bool) (upstreams []object) {
	for _, to := range g.services {
		if to == from || !g.chance(35) {
			continue
		}
		limits := object{"max_connections": 5, "max_pending_requests": 6, "max_concurrent_requests": 7}
		config := g.some(22, object{
			"protocol":                     pick(g, "tcp", "http", "http2", "grpc"),
			"connect_timeout_ms":           pick(g, 300, 5000, 7000),
			"balance_outbound_connections": "exact_balance",
			"limits":                       limits,
			"passive_health_check":         object{"interval": "11s", "max_failures": 4, "enforcing_consecutive_5xx": 50},
		})
		upstream := object{"DestinationName": to.name, "Config": config}
		if port := g.port(); g.chance(15) {
			upstream["LocalBindSocketPath"] = fmt.Sprintf("/run/upstream-%d.sock", port)
			upstream["LocalBindSocketMode"] = "0660"
		} else {
			upstream["LocalBindAddress"] = pick(g, "", "", "127.0.0.9", "::1")
			upstream["LocalBindPort"] = port
			if !to.hasChain && !to.isTarget && g.chance(25) {
				name := "custom-" + to.name
				config["envoy_cluster_json"] = g.clusterOverride(name)
				config["envoy_listener_json"] = g.listenerOverride(name, port, name, to.isHTTP())
			}
		}
		if g.chance(15) {
			upstream["MeshGateway"] = g.gatewayMode()
		}
		switch {
		case transparent:
			// With a datacenter it would not be the implicit upstream too, and would take that one's pinned protocol.
		case g.border == Federated && !to.external && g.chance(40):
			upstream["Datacenter"] = Remote
		case g.chance(10):
			upstream["Datacenter"] = "dc1"
		}
		upstreams = append(upstreams, upstream)
	}
	upstreams = append(upstreams, g.importedUpstreams()...)
	if g.chance(30) {
		upstreams = append(upstreams, object{
			"DestinationType": "prepared_query",
			"DestinationName": Query,
			"LocalBindPort":   g.port(),
			"Config":          g.some(40, object{"protocol": "http", "connect_timeout_ms": 800}),
		})
	}
	return upstreams
}

func (g *generator) centralUpstreamConfig() object {
	config := g.some(40, object{
		"ConnectTimeoutMs":   4000,
		"Limits":             object{"MaxConnections": 15, "MaxPendingRequests": 16, "MaxConcurrentRequests": 17},
		"PassiveHealthCheck": object{"Interval": "12s", "MaxFailures": 9, "EnforcingConsecutive5xx": 80},
	})
	if g.border != Alone && g.chance(60) {
		config["MeshGateway"] = g.gatewayMode()
	}
	return config
}

// clusterOverride is written in one of the ways that Consul takes.
func (g *generator) clusterOverride(name string) string {
	address := object{"socket_address": object{"address": "127.0.0.1", "port_value": pick[any](g, 8080, "8080")}}
	cluster := object{
		"@type": typeURL(pick(g, "config.cluster.v3.Cluster", "api.v2.Cluster")),
		"name":  name,
		pick(g, "connect_timeout", "connectTimeout"): pick(g, "2s", "250ms", "1m"),
		"lb_policy": pick[any](g, "RANDOM", 3, nil),
		"load_assignment": object{
			"cluster_name": name,
			"endpoints":    []object{{"lb_endpoints": []object{{"endpoint": object{"address": address}}}}},
		},
	}
	return encode(cluster)
}

func (g *generator) listenerOverride(name string, port int, cluster string, isHTTP bool) string {
	filter := object{"name": "envoy.filters.network.tcp_proxy", "typed_config": object{
		"@type":        typeURL("extensions.filters.network.tcp_proxy.v3.TcpProxy"),
		"stat_prefix":  "custom",
		"cluster":      cluster,
		"idle_timeout": pick(g, "600s", "10m"),
	}}
	if isHTTP {
		route := object{"match": object{"prefix": "/custom"}, "route": object{"cluster": cluster}}
		filter = object{"name": "envoy.filters.network.http_connection_manager", "typed_config": object{
			"@type":       typeURL("extensions.filters.network.http_connection_manager.v3.HttpConnectionManager"),
			"stat_prefix": "custom",
			"route_config": object{
				"name":          "custom",
				"virtual_hosts": []object{{"name": "custom", "domains": []string{pick(g, "*", "app")}, "routes": []object{route}}},
			},
			"http_filters": []object{{
				"name":         "envoy.filters.http.router",
				"typed_config": object{"@type": typeURL("extensions.filters.http.router.v3.Router")},
			}},
		}}
	}
	return encode(object{
		"@type":         typeURL(pick(g, "config.listener.v3.Listener", "api.v2.Listener")),
		"name":          name,
		"address":       object{"socket_address": object{"address": "127.0.0.1", "port_value": port}},
		"filter_chains": []object{{"filters": []object{filter}}},
	})
}

func typeURL(name string) string { return "type.googleapis.com/envoy." + name }

func encode(o object) string {
	encoded, _ := json.Marshal(o) // plain data always encodes
	return string(encoded)
}
