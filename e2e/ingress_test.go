package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestIngressServesItsTCPAndHTTPListeners(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	for _, name := range []string{"api", "shop"} {
		m.Write(`{Kind: service-defaults, Name: %s, Protocol: http}`, name)
		m.Sidecar(h.Service{Name: name, App: h.HTTPApp(t, name)})
	}
	m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	m.Intend("api", "edge allow")
	m.Intend("db", "edge allow")
	m.Ingress("edge", "")
	m.XDS.AwaitProblem("no_listener", "edge")

	tcpPort, tcp := port(t)
	httpPort, http := port(t)
	write := func(hosts string) {
		m.Write(`{Kind: ingress-gateway, Name: edge, Listeners: [{Port: %d, Services: [{Name: db}]},
			{Port: %d, Protocol: http, Services: [{Name: api, Hosts: [%s]}, {Name: shop}]}]}`, tcpPort, httpPort, hosts)
	}
	call := func(host string) h.Request { return h.Request{Address: http, Authority: host} }
	write("api.example.com")
	awaitPing(t, local, tcp, "db")
	awaitApp(t, call("API.example.com:443"), "api")
	h.Check(t, call("shop.ingress.consul").Do().Is(403))
	h.Check(t, call("other.example.com").Do().Is(404))
	m.Intend("shop", "edge allow")
	awaitApp(t, call("shop.ingress.dc1.consul"), "shop")

	heldTCP, heldHTTP := hold(t, local, tcp), hold(t, local, http)
	write(`api.example.com, "*.example.org"`)
	awaitApp(t, call("www.example.org"), "api")
	h.Check(t, heldTCP.Ping("db"))
	h.Check(t, heldHTTP.Do(call("www.example.org")).From("api"))
}

func TestIngressAppliesRoutingHeadersLimitsAndItsWildcard(t *testing.T) {
	f := startFront(t, h.ConsulOptions{})
	startHTTPServices(t, f.Mesh, "api", "next")
	for name, protocol := range map[string]string{"rpc": "grpc", "stream": "http2"} {
		f.Write(`{Kind: service-defaults, Name: %s, Protocol: %s}`, name, protocol)
		f.Sidecar(h.Service{Name: name, App: h.HTTPApp(t, name)})
	}
	f.Write(`{Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /next}}, Destination: {Service: next}}]}`)
	f.writeNewer("", `{Kind: proxy-defaults, Name: global, AccessLogs: {Enabled: true}}`)
	ports := []int{h.FreePort(t), h.FreePort(t), h.FreePort(t), h.FreePort(t)}
	named, everything := h.Local(ports[0]), h.Local(ports[1])
	f.writeNewer("", fmt.Sprintf(`{Kind: ingress-gateway, Name: edge, Defaults: {MaxConnections: 9, PassiveHealthCheck: {MaxFailures: 50}}, Listeners: [
		{Port: %d, Protocol: http, Services: [{Name: api, Hosts: [app], MaxPendingRequests: 8, PassiveHealthCheck: {MaxFailures: 2, MaxEjectionPercent: 100},
			RequestHeaders: {Set: {x-via: edge}}, ResponseHeaders: {Add: {x-served: edge}}}]},
		{Port: %d, Protocol: http, Services: [{Name: "*"}]},
		{Port: %d, Protocol: grpc, Services: [{Name: rpc, Hosts: [127.0.0.1]}]}, {Port: %d, Protocol: http2, Services: [{Name: stream, Hosts: [app]}]}]}`,
		ports[0], ports[1], ports[2], ports[3]))
	edge := f.Ingress("edge", "")

	reply := h.Get(named, "/next")
	h.Check(t, reply.From("next"))
	equal(t, "the path and headers", reply.Seen.Path+" "+reply.Seen.Header.Get("X-Via")+" "+reply.Header.Get("X-Served"), "/next edge edge")
	edge.AwaitOutput(t, `"path":"/next"`)
	h.Check(t, grpcHealth(h.Local(ports[2])))
	equal(t, "the protocol at an http2 app", h.Get(h.Local(ports[3]), "/").Seen.Proto, "HTTP/2.0")
	edge.AwaitAdmin("/clusters", "default_priority::max_connections::9", true)
	edge.AwaitAdmin("/clusters", "default_priority::max_pending_requests::8", true)

	call := func(service string) h.Request {
		return h.Request{Address: everything, Authority: service + ".ingress.consul"}
	}
	h.Check(t, call("next").Do().From("next"))
	h.Check(t, call("rpc").Do().Is(404))
	held := hold(t, local, everything)
	underLoad(t, func() error { return held.Do(call("next")).From("next") }, func() {
		startHTTPServices(t, f.Mesh, "late")
		awaitApp(t, call("late"), "late")
		f.Deregister("late-sidecar-proxy")
		awaitStatus(t, call("late"), 404)
	})

	// The named listener's limit of two failures ejects the instance there only.
	for range 2 {
		_ = h.Get(named, "/?status=500")
	}
	awaitStatus(t, h.Request{Address: named}, 503)
	h.Check(t, call("api").Do().From("api"))
}

func TestIngressHostsAsClientsSendThem(t *testing.T) {
	m := startPlain(t)
	startHTTPServices(t, m, "api", "shop")
	m.Write(`{Kind: service-defaults, Name: ghost, Protocol: http}`)
	p, address := port(t)
	m.Write(`{Kind: ingress-gateway, Name: edge, Listeners: [{Port: %d, Protocol: http, Services: [
		{Name: api, Hosts: [example.com, "example.com:%[1]d", "both.test:1", "*.example.com"]},
		{Name: shop, Hosts: [EXAMPLE.com, "both.test:2", shop.example.com]}, {Name: ghost}]}]}`, p)
	m.Ingress("edge", "")
	for host, app := range map[string]string{
		"example.com": "api", "Example.COM:443": "api", "example.com.": "api", "example.com.:80": "api", "a.b.example.com:8080": "api",
		"shop.example.com": "shop", "both.test:1": "api", "both.test:2": "shop", "both.test": "api",
	} {
		equal(t, host, h.Request{Address: address, Authority: host}.Do().Seen.App, app)
	}
	m.XDS.AwaitProblem("conflict", "EXAMPLE.com", `\"api\" has it already`)
	m.XDS.AwaitProblem("unreachable", "ghost", "no sidecar")
	m.Write(`{Kind: ingress-gateway, Name: edge}`)
	m.XDS.AwaitProblem("no_listener", "edge")
}

func TestIngressBindsAsNomadAsksAndTellsTheClientsAddress(t *testing.T) {
	m := startPlain(t)
	startHTTPServices(t, m, "api")
	listen := func(name, fields string) int {
		p := h.FreePort(t)
		m.Write(`{Kind: ingress-gateway, Name: %s, Listeners: [{Port: %d, Protocol: http, Services: [{Name: api, Hosts: [app]}]}]}`, name, p)
		m.Ingress(name, fields)
		return p
	}
	bridge := listen("bridge", `Proxy: {Config: {connect_timeout_ms: 5000, envoy_gateway_no_default_bind: true, xds_trusted_hops: 1,
		envoy_gateway_bind_addresses: {api: {Address: 0.0.0.0, Port: 1}, "*": {Address: 0.0.0.0, Port: 2}}}}`)
	host := listen("host", `Address: 127.0.0.3, Proxy: {Config: {xds_proxy_protocol: "true"}}`)

	h.Check(t, h.Get(fmt.Sprintf("127.0.0.4:%d", bridge), "/").From("api"))
	seen := h.Get(h.Local(bridge), "/", "X-Forwarded-For: 198.51.100.1, 192.0.2.7").Seen.Header
	equal(t, "X-Forwarded-For", seen.Get("X-Forwarded-For"), "198.51.100.1, 192.0.2.7,127.0.0.1")
	equal(t, "the trusted client", seen.Get("X-Envoy-External-Address"), "192.0.2.7")

	h.Check(t, h.NobodyListens(h.Get(h.Local(host), "/").Err))
	conn := hold(t, local, fmt.Sprintf("127.0.0.3:%d", host))
	_, err := fmt.Fprint(conn, "PROXY TCP4 192.0.2.9 192.0.2.1 4000 80\r\n")
	h.Check(t, err)
	equal(t, "X-Forwarded-For", conn.Do(h.Request{}).Seen.Header.Get("X-Forwarded-For"), "192.0.2.9")
}

func TestIngressKeepsTheHeadersOfABalancerUnlessItIsAtTheEdge(t *testing.T) {
	m := startPlain(t)
	startHTTPServices(t, m, "api", "shop")
	for i, test := range []struct{ config, preamble, want, wantOfShop string }{
		{"", "", "https mine 192.0.2.7,127.0.0.2 ", "192.0.2.7,entry"},
		{"xds_trusted_hops: 1", "", "https mine 192.0.2.7,127.0.0.2 192.0.2.7", "192.0.2.7,entry"},
		{"xds_proxy_protocol: true", "PROXY TCP4 192.0.2.9 192.0.2.1 4000 80\r\n", "https mine 192.0.2.7,192.0.2.9 ", ""},
		{"xds_proxy_protocol: true, xds_edge: true", "PROXY TCP4 192.0.2.9 192.0.2.1 4000 80\r\n", "http new 192.0.2.7,192.0.2.9 192.0.2.9", "192.0.2.7,entry"},
		{"xds_edge: true", "", "http new 192.0.2.7,127.0.0.2 127.0.0.2", ""},
		{"xds_edge: true", "", "http new 192.0.2.7,127.0.0.2 127.0.0.2", "192.0.2.7,entry"},
		{"xds_edge: true, xds_trusted_hops: 1", "", "https new 192.0.2.7,127.0.0.2 192.0.2.7", "192.0.2.7,entry"},
	} {
		name := fmt.Sprint("edge", i)
		p, address := port(t)
		shop := ""
		if test.wantOfShop != "" {
			shop = "{Name: shop, Hosts: [shop], RequestHeaders: {Add: {X-Forwarded-For: entry}}}"
		}
		m.Write(`{Kind: ingress-gateway, Name: %s, Listeners: [{Port: %d, Protocol: http, Services: [{Name: api, Hosts: [app]}, %s]}]}`, name, p, shop)
		m.Ingress(name, "Address: 127.0.0.1, Proxy: {Config: {"+test.config+"}}")
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}
		socket, err := dialer.DialContext(t.Context(), "tcp", address)
		h.Check(t, err)
		defer socket.Close()
		_, err = fmt.Fprint(socket, test.preamble)
		h.Check(t, err)
		conn := h.NewConn(socket)
		request := h.Request{Headers: []string{"X-Forwarded-Proto: https", "X-Request-Id: mine", "X-Forwarded-For: 192.0.2.7"}}
		seen := conn.Do(request).Seen.Header
		id := seen.Get("X-Request-Id")
		if len(id) == len("00000000-0000-4000-8000-000000000000") {
			id = "new"
		}
		got := []string{seen.Get("X-Forwarded-Proto"), id, seen.Get("X-Forwarded-For"), seen.Get("X-Envoy-External-Address")}
		equal(t, "the headers with {"+test.config+"}", strings.Join(got, " "), test.want)
		if request.Authority = "shop"; shop != "" {
			equal(t, "X-Forwarded-For that the entry changes", conn.Do(request).Seen.Header.Get("X-Forwarded-For"), test.wantOfShop)
		}
	}
}

// Consul refuses such a listener, but lets a service change its protocol behind one.
func TestATCPIngressListenerReachesAnHTTPService(t *testing.T) {
	m := start(t, h.ConsulOptions{})
	p, address := port(t)
	m.Write(`{Kind: ingress-gateway, Name: edge, Listeners: [{Port: %d, Services: [{Name: api}]}]}`, p)
	startHTTPServices(t, m, "api")
	m.Ingress("edge", "")

	awaitApp(t, h.Request{Address: address}, "api")
}
