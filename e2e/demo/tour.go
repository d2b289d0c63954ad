package main

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

//go:embed consul/entries.json
var entries []byte

// demoMesh is the running mesh, with the addresses that the tour calls.
type demoMesh struct {
	*h.Mesh
	t h.T
	// binary and app are the paths of xds and of the demo's service.
	binary string
	app    string

	web     string
	ingress string
	exposed string
	own     string
}

func tour(t h.T, binary, app, grpcApp string, stay bool) {
	fmt.Println("Starting Consul, xds, and Envoy sidecars for the services web and api")
	upstreamPort, exposedPort, ingressPort := h.FreePort(t), h.FreePort(t), h.FreePort(t)
	// The entries are those of docker-compose.yml, with a port that is free here.
	var config map[string]any
	h.Check(t, json.Unmarshal(bytes.ReplaceAll(entries, []byte("8080"), fmt.Append(nil, ingressPort)), &config))
	d := &demoMesh{
		Mesh:    h.StartMesh(t, binary, h.ConsulOptions{Config: config}),
		t:       t,
		binary:  binary,
		app:     app,
		exposed: h.Local(exposedPort),
		ingress: h.Local(ingressPort),
		own:     h.Local(h.FreePort(t)),
	}
	api := d.startApp("api-1")
	web := d.startApp("web", "-call", h.Local(upstreamPort))
	const exposeHealth = `Expose: {Paths: [{Path: /health, ListenerPort: %d, LocalPathPort: %d}]}`
	d.Sidecar(h.Service{
		Name:  "api",
		ID:    "api-1",
		App:   api,
		Proxy: fmt.Sprintf(exposeHealth, exposedPort, api.Port),
	})
	d.Sidecar(h.Service{Name: "web", App: web, Upstreams: map[string]int{"api": upstreamPort}})
	d.web = h.Local(web.Port)
	call := h.Request{Address: d.web, Path: "/"}

	fmt.Println("\n1. web calls api through both sidecars, over mTLS")
	d.show(call, http.StatusOK, "api-1")

	fmt.Println("\n2. One call fails. xds explain says why")
	broken := h.Request{Address: d.web, Path: "/admin"}
	d.show(broken, http.StatusForbidden, "")
	d.explain("web", "api", "--path", "/admin")

	fmt.Println("\n3. An intention allows all of web's calls, then denies them, then allows them again")
	d.timed(func() { d.Intend("api", "web allow") }, broken, http.StatusOK)
	d.timed(func() { d.Intend("api", "web deny") }, call, http.StatusForbidden)
	d.timed(func() { d.Intend("api", "web allow") }, call, http.StatusOK)

	fmt.Println("\n4. A second instance of api starts, and gets its share")
	d.Sidecar(h.Service{Name: "api", ID: "api-2", App: d.startApp("api-2")})
	d.show(call, http.StatusOK, "api-2")
	d.show(call, http.StatusOK, "api-1")

	fmt.Println("\n5. An ingress gateway routes by host to web, which calls api")
	d.Ingress("ingress", "")
	d.show(h.Request{Address: d.ingress, Path: "/", Authority: "web.example.com"}, http.StatusOK, "")

	fmt.Println("\n6. api exposes /health without mTLS, and nothing else")
	d.show(h.Request{Address: d.exposed, Path: "/health"}, http.StatusOK, "api-1")
	d.show(h.Request{Address: d.exposed, Path: "/admin"}, http.StatusNotFound, "")

	fmt.Println("\n7. An Envoy of your own, with no registration and no sidecar, calls the mesh and a plain service")
	d.Register(`{Name: shop, Port: %d}`, d.startApp("shop").Port)
	const services = "api.virtual.consul,shop.service.consul"
	d.Bootstrapped("--identity", "edge", "--services", services, "--gateway", d.own).AwaitReady()
	d.show(h.Request{Address: d.own, Path: "/", Authority: "api"}, http.StatusOK, "")
	d.show(h.Request{Address: d.own, Path: "/", Authority: "shop"}, http.StatusOK, "shop")

	fmt.Println("\n8. A gRPC client, with no proxy at all, calls greeter's sidecar over mTLS")
	client := d.startGRPC(grpcApp)
	d.show(h.Request{Address: client, Path: "/", Authority: "greeter.virtual.consul"}, http.StatusOK, "greeter")

	if stay {
		d.suggest()
	}
}

func (d *demoMesh) startApp(name string, args ...string) *h.App {
	app := &h.App{Name: name, Port: h.FreePort(d.t)}
	h.Host{}.Start(d.t, name, h.Command(d.app, append(args, "-name", name, "-listen", h.Local(app.Port))...))
	return app
}

// startGRPC starts greeter and its client, and returns the address at which each HTTP request makes the client call.
func (d *demoMesh) startGRPC(program string) string {
	greeter := &h.App{Port: h.FreePort(d.t)}
	h.Host{}.Start(d.t, "greeter", h.Command(program, "-name", "greeter", "-serve", h.Local(greeter.Port)))
	d.Sidecar(h.Service{Name: "greeter", App: greeter})

	dir := d.t.TempDir()
	asClient := func(args ...string) *exec.Cmd {
		return h.Command(d.binary, append(args, "--server", d.XDS.GRPC, "--identity", "grpc-client")...)
	}
	h.Host{}.Start(d.t, "xds certs", asClient("certs", "--dir", dir)).AwaitOutput(d.t, "wrote the leaf")
	address := h.Local(h.FreePort(d.t))
	client := h.Command(program, "-listen", address)
	bootstrap := h.Host{}.Run(d.t, asClient("bootstrap", "--grpc", "--certs-dir", dir))
	client.Env = append(client.Env, "GRPC_XDS_BOOTSTRAP_CONFIG="+bootstrap)
	h.Host{}.Start(d.t, "the gRPC client", client)
	return address
}

func (d *demoMesh) explain(args ...string) {
	fmt.Println("   xds explain", strings.Join(args, " "))
	args = append([]string{"explain", "--admin", d.XDS.Admin}, args...)
	p := h.Host{}.Start(d.t, "xds explain", h.Command(d.binary, args...))
	if p.ExitCode(d.t) != 1 {
		d.t.Fatalf("xds explain found nothing broken")
	}
	for line := range strings.Lines(p.Output()) {
		fmt.Println(strings.TrimRight("     "+line, " \n"))
	}
}

// await repeats a request until it gets the status, from the app if one is named, and describes the exchange.
func (d *demoMesh) await(r h.Request, status int, app string) string {
	var reply h.Reply
	h.Eventually(d.t, curl(r), func() error {
		reply = r.Do()
		if app != "" {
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
The mesh stays up until Ctrl-C. Open http://%[1]s, or in another terminal try the requests above, and:
   export XDS_ADMIN=%[1]s CONSUL_HTTP_ADDR=%[2]s
   %[3]s status
   %[4]s maint -enable -service web-sidecar-proxy
   %[3]s explain ingress web
`, d.XDS.Admin, d.HTTP, d.binary, consul)
}
