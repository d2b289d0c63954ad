package e2e

import (
	"errors"
	"fmt"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// oracleMesh has a proxy of each kind.
type oracleMesh struct {
	*h.Mesh
	pod     pod
	proxies []string
	// upstreams holds the ports of the sidecar of web.
	upstreams                                 map[string]int
	exposed, outside, ingressHTTP, ingressTCP string
	// gatewayReady is where the bootstrap of the ingress gateway opens a listener.
	gatewayReady string
}

const rewritingListener = `{"@type": "type.googleapis.com/envoy.api.v2.Listener", "name": "custom",
	"address": {"socket_address": {"address": "%s", "port_value": %d}},
	"filter_chains": [{"filters": [{"name": "envoy.filters.network.http_connection_manager", "typed_config": {
		"@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
		"stat_prefix": "custom", "request_timeout": "1m",
		"route_config": {"virtual_hosts": [{"name": "custom", "domains": ["*"],
			"routes": [{"match": {"path": "/rewritten"}, "route": {"cluster": "local_app"}}]}]},
		"http_filters": [
			{"name": "lua", "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua", "inline_code":
				"function envoy_on_request(r) if r:headers():get(':path') == '/old' then r:headers():replace(':path', '/rewritten') end end"}},
			{"name": "router", "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router"}}]}}]}]}`

func newOracleMesh(t *testing.T) *oracleMesh {
	o := &oracleMesh{Mesh: startOnNode(t, false), pod: newPod(t, 2), upstreams: map[string]int{}}
	for _, name := range []string{"api", "next", "down", "limited", "custom", "legacy", "private"} {
		o.Write(`{Kind: service-defaults, Name: %s, Protocol: http}`, name)
	}
	o.Write(`{Kind: service-defaults, Name: rpc, Protocol: grpc}`)
	o.Write(`{Kind: service-resolver, Name: down, Failover: {"*": {Service: next}}}`)
	o.Write(`{Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /next}}, Destination: {
		Service: next, PrefixRewrite: /new, RequestTimeout: 9s, NumRetries: 2, RetryOnStatusCodes: [503],
		RequestHeaders: {Add: {x-added: "1"}, Set: {x-set: route}, Remove: [x-removed]}, ResponseHeaders: {Set: {x-answer: route}}}}]}`)
	// Another caller's rule on a path must not concern those of api.
	o.Write(`{Kind: service-intentions, Name: api, Sources: [{Name: other, Permissions: [{Action: deny, HTTP: {PathPrefix: /admin}}]}]}`)
	o.Write(`{Kind: service-intentions, Name: limited, Sources: [{Name: "*", Permissions: [
		{Action: deny, HTTP: {PathPrefix: /admin}},
		{Action: deny, HTTP: {Methods: [DELETE], Header: [{Name: x-role, Exact: owner, Invert: true}]}}]}]}`)
	o.Write(`{Kind: service-intentions, Name: private, Sources: [{Name: "*", Permissions: [{Action: deny, HTTP: {PathPrefix: /}}]}]}`)
	o.Intend("secret", "web deny", "transparent deny")

	sidecar := func(name string, app *h.App, port int, proxy string) {
		s := onNode(name, app)
		s.Proxy = proxy
		o.proxies = append(o.proxies, o.RegisterService(s, port))
		o.upstreams[name] = h.FreePort(t)
	}
	api, exposedPort, customPort := h.HTTPApp(t, "api"), h.FreePort(t), h.FreePort(t)
	o.exposed = fmt.Sprintf("%s:%d", nodeIP, exposedPort)
	sidecar("api", api, h.FreePort(t), fmt.Sprintf("Expose: {Paths: [{Path: /health, ListenerPort: %d, LocalPathPort: %d}]}", exposedPort, api.Port))
	for _, name := range []string{"next", "limited", "rpc"} {
		sidecar(name, h.HTTPApp(t, name), h.FreePort(t), "")
	}
	for _, name := range []string{"db", "secret"} {
		sidecar(name, h.TCPApp(t, name), h.FreePort(t), "")
	}
	sidecar("greeter", serveGreeter(local.Listen(t, h.Local(h.FreePort(t)))), h.FreePort(t), "")
	override := strings.Join(strings.Fields(fmt.Sprintf(rewritingListener, nodeIP, customPort)), " ")
	sidecar("custom", h.HTTPApp(t, "custom"), customPort, fmt.Sprintf("Config: {envoy_public_listener_json: %q}", override))
	o.Catalog(`{Node: gone, Address: 10.77.0.99, Service: {Kind: connect-proxy, Service: down-sidecar-proxy, Port: 1,
		Proxy: {DestinationServiceName: down}}, Check: {Name: dead, ServiceID: down-sidecar-proxy, Status: critical}}`)
	o.Catalog(`{Node: gone, Address: 10.77.0.99, Service: {Service: down, Port: 1}}`)
	o.addGateways(t)
	o.addCallers(t)
	return o
}

func (o *oracleMesh) addGateways(t *testing.T) {
	for name, app := range map[string]*h.App{"legacy": h.HTTPApp(t, "legacy"), "private": h.HTTPApp(t, "private"), "olddb": h.TCPApp(t, "olddb")} {
		o.Catalog(`{Node: outside, Address: 127.0.0.1, Service: {Service: %s, Port: %d}}`, name, app.Port)
		o.upstreams[name] = h.FreePort(t)
	}
	o.Register(`{Kind: terminating-gateway, Name: terminating, Address: %s, Port: %d}`, nodeIP, h.FreePort(t))
	h.Eventually(t, "the gateway in the catalog", func() error {
		if found, _, err := o.Client.Catalog().Service("terminating", "", nil); len(found) == 0 {
			return errors.Join(err, errors.New("it is not there"))
		}
		return nil
	})
	o.Write(`{Kind: terminating-gateway, Name: terminating, Services: [{Name: legacy}, {Name: private}, {Name: olddb}]}`)

	httpPort, tcpPort := h.FreePort(t), h.FreePort(t)
	o.ingressHTTP, o.ingressTCP, o.gatewayReady = h.Local(httpPort), h.Local(tcpPort), h.Local(h.FreePort(t))
	o.Write(`{Kind: ingress-gateway, Name: ingress, Listeners: [{Port: %d, Protocol: tcp, Services: [{Name: db}]},
		{Port: %d, Protocol: http, Services: [{Name: api, Hosts: [api.example.com]},
			{Name: next, RequestHeaders: {Add: {X-Forwarded-For: "%%DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT%%"}}}]}]}`, tcpPort, httpPort)
	o.Register(`{Kind: ingress-gateway, Name: ingress, Address: 127.0.0.1, Port: %d}`, h.FreePort(t))
	o.proxies = append(o.proxies, "terminating", "ingress")
}

func (o *oracleMesh) addCallers(t *testing.T) {
	createQuery(t, o.Consul, "query", "db")
	o.upstreams["down"] = h.FreePort(t)
	var upstreams []string
	for _, name := range slices.Sorted(maps.Keys(o.upstreams)) {
		config := map[string]string{"db": "connect_timeout_ms: 900", "down": "connect_timeout_ms: 700"}[name]
		upstreams = append(upstreams, fmt.Sprintf("{DestinationName: %s, LocalBindPort: %d, Config: {%s}}", name, o.upstreams[name], config))
	}
	o.upstreams["query"] = h.FreePort(t)
	upstreams = append(upstreams, fmt.Sprintf("{DestinationType: prepared_query, DestinationName: query, LocalBindPort: %d}", o.upstreams["query"]))
	web := onNode("web", &h.App{Port: h.FreePort(t)})
	web.Proxy = "Upstreams: [" + strings.Join(upstreams, ", ") + "]"
	o.proxies = append(o.proxies, o.RegisterService(web, h.FreePort(t)))

	transparent := h.Service{Name: "transparent", App: &h.App{Port: 8080}, Proxy: "Mode: transparent", EnvoyOptions: h.EnvoyOptions{IP: o.pod.ip}}
	id := o.RegisterService(transparent, 21000)
	o.proxies = append(o.proxies, id)
	o.pod.redirect(t, o.Mesh, id)
	o.outside = fmt.Sprintf("%s:%d", nodeIP, h.ServeTCP("outside", local.Listen(t, nodeIP+":0")).Port)
}

func (o *oracleMesh) startEnvoys(t *testing.T, server string, prepare func(*exec.Cmd)) map[string]*h.Envoy {
	fleet := map[string]*h.Envoy{}
	for _, id := range o.proxies {
		options := h.EnvoyOptions{Server: server, Prepare: prepare}
		switch id {
		case "ingress":
			options.BootstrapArgs = []string{"-gateway", "ingress", "-address", o.gatewayReady}
		case "transparent-sidecar-proxy":
			options.Host, options.Prepare = o.pod.Host, both(prepare, asProxyUser(t))
		}
		fleet[id] = o.Proxy(id, options)
	}
	for _, envoy := range fleet {
		envoy.AwaitReady()
	}
	return fleet
}

// virtualIP also knows those of the services behind the gateway.
func (o *oracleMesh) virtualIP(t *testing.T, service string) string {
	gateways, _, err := o.Client.Catalog().Service("terminating", "", nil)
	h.Check(t, err)
	if tagged, linked := gateways[0].ServiceTaggedAddresses["consul-virtual:"+service]; linked {
		return tagged.Address + ":80"
	}
	return virtualIP(t, o.Mesh, service)
}

func (o *oracleMesh) upstream(service string) string { return h.Local(o.upstreams[service]) }

// both applies two changes to a command. Either may be nil.
func both(first, second func(*exec.Cmd)) func(*exec.Cmd) {
	return func(cmd *exec.Cmd) {
		for _, change := range []func(*exec.Cmd){first, second} {
			if change != nil {
				change(cmd)
			}
		}
	}
}
