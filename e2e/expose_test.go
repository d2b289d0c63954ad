package e2e

import (
	"fmt"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestOnlyExposedPathsPassWithoutMTLS(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	app, other := h.HTTPApp(t, "api"), h.HTTPApp(t, "other")
	healthPort, health := port(t)
	rpcPort, rpc := port(t)
	sharedPort, shared := port(t)
	m.Sidecar(h.Service{Name: "api", App: app, Proxy: fmt.Sprintf(`Expose: {Paths: [
			{Path: "/health?full=1", ListenerPort: %d, LocalPathPort: %d},
			{Path: /grpc.health.v1.Health/Check, ListenerPort: %d, LocalPathPort: %[2]d, Protocol: HTTP2}]},
		Config: {xds_expose: [{listener_port: %[4]d, paths: [/live, /ready]}, {listener_port: "%[4]d", prefix: /debug, local_path_port: %d}]}`,
		healthPort, app.Port, rpcPort, sharedPort, other.Port)})

	for _, path := range []string{"/health", "/health?full=1"} {
		h.Check(t, h.Get(health, path).From("api"))
	}
	h.Check(t, grpcHealth(rpc))
	for path, want := range map[string]string{"/live": "api", "/ready": "api", "/debug": "other", "/debug/vars?x=%2f": "other"} {
		h.Check(t, h.Get(shared, path).From(want))
	}
	reached := app.Requests.Load() + other.Requests.Load()
	for address, paths := range map[string][]string{
		health: {"/", "/admin", "/health/", "/healthz", "/HEALTH", "//health", "/health/../admin", "/admin/../health", "/health;/admin", "/%68ealth"},
		shared: {"/health", "/debugger", "/debug/../admin", "/debug/%2e%2E/admin", "/debug/..%2fadmin", "/debug/%252e%252e/x", `/debug/..\admin`},
	} {
		for _, path := range paths {
			if err := h.Get(address, path).Is(404); err != nil {
				t.Errorf("%s: %v", path, err)
			}
		}
	}
	h.Check(t, h.Get(health, "/health", "Connection: upgrade", "Upgrade: websocket").Is(403))
	equal(t, "requests at the apps", app.Requests.Load()+other.Requests.Load(), reached)
}

func TestAContestedPortGoesToThePublicListener(t *testing.T) {
	m := startPlain(t)
	app, public := h.HTTPApp(t, "api"), h.FreePort(t)
	freePort, free := port(t)
	id := m.RegisterService(h.Service{
		Name: "api", App: app, Upstreams: map[string]int{"db": public},
		Proxy: fmt.Sprintf(`Config: {xds_expose: [{listener_port: %d, path: /a}, {listener_port: %d, path: /b}]}`, public, freePort),
	}, public)
	m.Proxy(id, h.EnvoyOptions{}).AwaitReady()
	m.XDS.AwaitProblem("conflict", `upstream \"db\"`, "the public listener already listens", "another port")
	m.XDS.AwaitProblem("conflict", `exposed path \"/a\"`)
	h.Check(t, h.Get(free, "/b").From("api"))
	conn, _, err := dialMesh(h.Local(public), leafOf(t, m.Consul, "web"))
	h.Check(t, err)
	defer conn.Close()
	h.Check(t, conn.Do(h.Request{}).From("api"))
}

func TestAPublishedHostPortAsTheLocalPortIsReported(t *testing.T) {
	m := startPlain(t)
	id := m.RegisterService(h.Service{Name: "api", App: &h.App{Port: 23288}, Both: "Meta: {external-source: nomad}"}, h.FreePort(t))
	m.Proxy(id, h.EnvoyOptions{}).AwaitReady()
	m.XDS.AwaitProblem("host_port", "23288", "address_mode")
}
