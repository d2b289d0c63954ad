package e2e

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// awaitChecks waits until a service has n checks at its agent, all passing, and returns them.
func awaitChecks(t *testing.T, agent *h.Consul, service string, n int) (checks map[string]*api.AgentCheck) {
	t.Helper()
	h.Eventually(t, "the checks of "+service, func() (err error) {
		if checks, err = agent.Client.Agent().ChecksWithFilter(fmt.Sprintf("ServiceID == %q", service)); len(checks) != n {
			return fmt.Errorf("got %d checks, %w", len(checks), err)
		}
		for _, check := range checks {
			if check.Status != api.HealthPassing {
				return fmt.Errorf("%s: %s", check.CheckID, check.Output)
			}
		}
		return nil
	})
	return checks
}

// checkedApp registers, in the usual single call, an app that listens only on its pod's loopback, and starts its
// sidecar. Its checks can pass only through the proxy.
func checkedApp(t *testing.T, m *h.Mesh, p pod, name, checks, config string) *h.Envoy {
	t.Helper()
	h.ServeHTTP(t, name, p.Listen(t, "127.0.0.1:8080"))
	m.Register(`{Name: %s, Address: %s, Port: 8080, Checks: [%s], Connect: {SidecarService: {Port: 21000,
		Checks: [{TTL: 1h, Status: passing}], Proxy: {Expose: {Checks: true}, Config: {%s}}}}}`, name, p.ip, checks, config)
	envoy := m.Proxy(name+"-sidecar-proxy", h.EnvoyOptions{Host: p.Host, Token: m.ServiceToken(name)})
	envoy.AwaitReady()
	return envoy
}

const liveAndReady = `{HTTP: "http://127.0.0.1:8080/live", Interval: 1s}, {HTTP: "http://127.0.0.1:8080/ready?full=1", Interval: 1s}`

func awaitRequests(t *testing.T, app *h.App) {
	t.Helper()
	h.Eventually(t, "a check to reach "+app.Name, func() error {
		if app.Requests.Load() == 0 {
			return errors.New("none has")
		}
		return nil
	})
}

const onManagementPort = `{HTTP: "http://127.0.0.1:9191/up", Interval: 1s}`

func TestACheckOnAManagementPortPassesThroughARestart(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := startOnNode(t, true)
	p := newPod(t, 2)
	h.ServeHTTP(t, "management", p.Listen(t, "127.0.0.1:9191"))
	checkedApp(t, m, p, "api", onManagementPort, "")
	check := h.Request{Address: fmt.Sprintf("%s:%d", p.ip, awaitChecks(t, m.Consul, "api", 1)["service:api"].ExposedPort), Path: "/up"}
	underLoad(t, func() error { return check.Do().From("management") }, func() {
		m.XDS.Restart()
		awaitAnswer(t, m, "status api", 0, "serving synced synced synced synced")
	})
}

func TestExposedChecksPassThroughTheProxy(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := startOnNode(t, true)
	p := newPod(t, 2)
	admin := h.ServeHTTP(t, "admin", p.Listen(t, "127.0.0.1:9090"))
	checkedApp(t, m, p, "api", liveAndReady+`, {GRPC: "127.0.0.1:8080", Interval: 1s}`, `xds_check_ports: {Metrics: 9090}`)
	checks := awaitChecks(t, m.Consul, "api", 3)
	live := fmt.Sprintf("%s:%d", p.ip, checks["service:api:1"].ExposedPort)
	h.Check(t, h.Get(live, "/live").From("api"))
	h.Check(t, h.Get(live, "/ready").Is(404))
	h.Check(t, h.Closed(h.Request{Host: newPod(t, 3).Host, Address: live, Path: "/live"}.Do().Err))

	h.Check(t, m.Put("/v1/agent/check/register", `{ID: added, Name: metrics, ServiceID: api, HTTP: "http://127.0.0.1:9090/up", Interval: 1s}`))
	awaitChecks(t, m.Consul, "api", 4)
	equal(t, "the check on another port reached it", admin.Requests.Load() > 0, true)

	// The agent's own xDS shows this port. The app's port would answer too, so only the count tells them apart.
	management := h.ServeHTTP(t, "management", p.Listen(t, "127.0.0.1:9191"))
	h.Check(t, m.Put("/v1/agent/check/register", `{ID: managed, Name: managed, ServiceID: api, HTTP: "http://127.0.0.1:9191/up", Interval: 1s}`))
	awaitRequests(t, management)
	h.Check(t, m.Client.Agent().CheckDeregister("managed"))

	// With a port free below the others, a restarted agent gives the checks other ports.
	h.Check(t, m.Client.Agent().CheckDeregister("service:api:1"))
	before := awaitChecks(t, m.Consul, "api", 3)
	m.Kill()
	m.Start()
	moved := false
	for id, check := range awaitChecks(t, m.Consul, "api", 3) {
		moved = moved || check.ExposedPort != before[id].ExposedPort
	}
	equal(t, "some port has changed", moved, true)
}

func TestExposedChecksOfAServiceRegisteredAfterItsSidecar(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := startOnNode(t, false)
	m.Write(`{Kind: service-defaults, Name: api, Expose: {Checks: true}}`)
	p := newPod(t, 2)
	h.ServeHTTP(t, "api", p.Listen(t, "127.0.0.1:8080"))
	m.Register(`{Kind: connect-proxy, Name: api-proxy, Address: %s, Port: 21000,
		Proxy: {DestinationServiceName: api, DestinationServiceID: api, LocalServicePort: 8080}}`, p.ip)
	m.Proxy("api-proxy", h.EnvoyOptions{Host: p.Host}).AwaitReady()
	m.Register(`{Name: api, Address: %s, Port: 8080, Checks: [%s]}`, p.ip, liveAndReady)
	awaitChecks(t, m.Consul, "api", 2)

	h.Check(t, m.Put("/v1/agent/check/register", `{Name: secure, ServiceID: api, HTTP: "https://127.0.0.1:8443/up", Interval: 1s}`))
	m.XDS.AwaitProblem("no_listener", "secure", "HTTPS")
}

func TestAnotherNodesAgentIsAskedOnlyInsideTheListedRanges(t *testing.T) {
	if !isolated(t) {
		return
	}
	server := h.StartConsul(t, h.ConsulOptions{IP: nodeIP})
	node := newPod(t, 9)
	agent := h.StartConsul(t, h.ConsulOptions{Host: node.Host, IP: node.ip, Config: map[string]any{
		"node_name": "node-9", "server": false, "bootstrap": false, "retry_join": []string{server.LAN},
		"ports": map[string]int{"http": int(netip.MustParseAddrPort(server.HTTP).Port())},
	}})
	closedOff := server.WithXDS(binary, "--agent-cidr", "10.77.1.0/24").XDS
	checkedApp(t, &h.Mesh{Consul: agent, XDS: closedOff}, newPod(t, 2), "slow", liveAndReady, "")
	closedOff.AwaitProblem("checks_delayed", "node-9", "--agent-cidr")
	equal(t, "connections to the agent's gRPC port", strings.Contains(node.Run(t, h.Command("ss", "-Htn", "src", agent.GRPC)), ":"), false)

	open := server.WithXDS(binary, "--agent-cidr", "10.77.0.0/24").XDS
	p := newPod(t, 3)
	management := h.ServeHTTP(t, "management", p.Listen(t, "127.0.0.1:9191"))
	checkedApp(t, &h.Mesh{Consul: agent, XDS: open}, p, "api", liveAndReady+", "+onManagementPort, "")
	awaitChecks(t, agent, "api", 3)
	awaitRequests(t, management)
	equal(t, "a delay is reported", strings.Contains(open.Output(), "checks_delayed"), false)
}

func TestACheckWithoutOutputNeedsTheAgentsOwnXDS(t *testing.T) {
	if !isolated(t) {
		return
	}
	m := h.StartMesh(t, binary, h.ConsulOptions{IP: nodeIP, Config: map[string]any{"discard_check_output": true}})
	checkedApp(t, m, newPod(t, 2), "api", liveAndReady, "")
	awaitChecks(t, m.Consul, "api", 2)

	shell(t, local, "iptables -A OUTPUT -p tcp --dport "+m.GRPC[len(nodeIP)+1:]+" -j REJECT")
	m.XDS.Restart()
	m.XDS.AwaitOutput(t, "cannot ask the agent", "xds_check_ports")
	m.XDS.AwaitProblem("no_listener", "service:api:1", "discard_check_output")
}
