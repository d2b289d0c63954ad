package main

import (
	"fmt"
	"net/http"
	"os/exec"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

// demoMesh is the running mesh, with the addresses that the tour calls.
type demoMesh struct {
	*h.Mesh
	t                               h.T
	upstream, ingress, exposed, own string
}

func tour(t h.T, binary string, stay bool) {
	fmt.Println("Starting Consul, xds, and Envoy sidecars for the services web and api")
	d := &demoMesh{Mesh: h.StartMesh(t, binary, h.ConsulOptions{}), t: t}
	upstreamPort, exposedPort := h.FreePort(t), h.FreePort(t)
	d.upstream, d.exposed = h.Local(upstreamPort), h.Local(exposedPort)
	d.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	app := h.HTTPApp(t, "api-1")
	d.Sidecar(h.Service{Name: "api", ID: "api-1", App: app, Proxy: fmt.Sprintf(
		`Expose: {Paths: [{Path: /health, ListenerPort: %d, LocalPathPort: %d}]}`, exposedPort, app.Port)})
	d.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"api": upstreamPort}})
	call := h.Request{Address: d.upstream, Path: "/"}

	fmt.Println("\n1. web calls api through both sidecars, over mTLS")
	d.show(call, http.StatusOK, "api-1")

	fmt.Println("\n2. An intention denies web, then allows it again")
	d.timed(func() { d.Intend("api", "web deny") }, call, http.StatusForbidden)
	d.timed(func() { d.Intend("api", "web allow") }, call, http.StatusOK)

	fmt.Println("\n3. A second instance of api starts, and gets its share")
	d.Sidecar(h.Service{Name: "api", ID: "api-2", App: h.HTTPApp(t, "api-2")})
	d.show(call, http.StatusOK, "api-2")
	d.show(call, http.StatusOK, "api-1")

	fmt.Println("\n4. An ingress gateway routes by host")
	ingressPort := h.FreePort(t)
	d.ingress = h.Local(ingressPort)
	d.Write(`{Kind: ingress-gateway, Name: ingress, Listeners: [{Port: %d, Protocol: http, Services: [{Name: api, Hosts: [api.example.com]}]}]}`, ingressPort)
	d.Ingress("ingress", "")
	d.show(h.Request{Address: d.ingress, Path: "/", Authority: "api.example.com"}, http.StatusOK, "")

	fmt.Println("\n5. api exposes /health without mTLS, and nothing else")
	d.show(h.Request{Address: d.exposed, Path: "/health"}, http.StatusOK, "api-1")
	d.show(h.Request{Address: d.exposed, Path: "/admin"}, http.StatusNotFound, "")

	fmt.Println("\n6. An Envoy of your own, with no registration and no sidecar, calls the mesh and a plain service")
	d.Register(`{Name: shop, Port: %d}`, h.HTTPApp(t, "shop").Port)
	d.own = h.Local(h.FreePort(t))
	d.Bootstrapped("--identity", "edge", "--services", "api.virtual.consul,shop.service.consul", "--gateway", d.own).AwaitReady()
	d.show(h.Request{Address: d.own, Path: "/", Authority: "api"}, http.StatusOK, "")
	d.show(h.Request{Address: d.own, Path: "/", Authority: "shop"}, http.StatusOK, "shop")

	if stay {
		d.suggest()
	}
}

// await repeats a request until it gets the status, from the app if one is named, and describes the exchange.
func (d *demoMesh) await(r h.Request, status int, app string) string {
	var reply h.Reply
	h.Eventually(d.t, curl(r), func() error {
		if reply = r.Do(); app != "" {
			return reply.From(app)
		}
		return reply.Is(status)
	})
	line := fmt.Sprintf("   %-56s %d %s", curl(r), reply.Status, http.StatusText(reply.Status))
	if reply.Seen.App != "" {
		line += " from " + reply.Seen.App
	}
	return line
}

func (d *demoMesh) show(r h.Request, status int, app string) { fmt.Println(d.await(r, status, app)) }

func (d *demoMesh) timed(change func(), r h.Request, status int) {
	started := time.Now()
	change()
	line := d.await(r, status, "")
	fmt.Printf("%s, %d ms after the write began\n", line, time.Since(started).Milliseconds())
}

func curl(r h.Request) string {
	if r.Authority != "" {
		return fmt.Sprintf("curl -H 'Host: %s' %s%s", r.Authority, r.Address, r.Path)
	}
	return "curl " + r.Address + r.Path
}

func (d *demoMesh) suggest() {
	consul, err := exec.LookPath("consul")
	h.Check(d.t, err)
	fmt.Printf(`
The mesh stays up until Ctrl-C. In another terminal, try the requests above, or:
   export CONSUL_HTTP_ADDR=%s
   %s intention create -replace -deny web api; curl %s
   %[2]s maint -enable -service api-1-sidecar-proxy; curl -H 'Host: api' %[4]s
   curl -s %s/metrics | grep ^xds_
`, d.HTTP, consul, d.upstream, d.own, d.XDS.Admin)
}
