package e2e

import (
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
