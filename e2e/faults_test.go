package e2e

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// traffic is a caller and a callee, with a held connection between them.
type traffic struct {
	t       *testing.T
	web, db *h.Sidecar
	address string
	held    *h.Conn
	changes int
}

// startTraffic is for a test that changes intentions under the held connection.
func startTraffic(t *testing.T, m *h.Mesh, options h.EnvoyOptions) *traffic {
	t.Helper()
	keepsConnections(t)
	return newTraffic(t, m, options)
}

func newTraffic(t *testing.T, m *h.Mesh, options h.EnvoyOptions) *traffic {
	t.Helper()
	p, address := port(t)
	tr := &traffic{t: t, address: address}
	m.Intend("db", "web allow")
	tr.db = m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db"), EnvoyOptions: options})
	tr.web = m.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"db": p}, EnvoyOptions: options})
	awaitPing(t, local, address, "db")
	tr.held = hold(t, local, address)
	return tr
}

// during fails the test if a new or the held connection fails while the fault runs.
func (tr *traffic) during(fault func()) {
	tr.t.Helper()
	underLoad(tr.t, func() error { return errors.Join(local.Ping(tr.address, "db"), tr.held.Ping("db")) }, fault)
}

// change writes an intention for another caller and an instance that takes no calls. The function that it returns
// waits for both to reach the proxies, and logs how long that wait took.
func (tr *traffic) change(consul *h.Consul) func(after string) {
	tr.t.Helper()
	tr.changes++
	caller, marker := fmt.Sprintf("caller-%d", tr.changes), 100+tr.changes
	h.Eventually(tr.t, "Consul to take a write", func() error {
		return errors.Join(
			consul.Put("/v1/config", fmt.Sprintf(`{Kind: service-intentions, Name: db, Sources: [{Name: web, Action: allow},
				{Name: %s, Action: allow}, {Name: %[1]s-too, Action: deny}]}`, caller)),
			consul.Put("/v1/catalog/register", fmt.Sprintf(`{Node: far, Address: 127.0.0.1, Check: {Name: down, Status: critical},
				Service: {Kind: connect-proxy, ID: marker, Service: db-sidecar-proxy, Port: %d, Proxy: {DestinationServiceName: db}}}`, marker)))
	})
	return func(after string) {
		tr.t.Helper()
		started := time.Now()
		tr.db.AwaitAdmin("/config_dump?resource=ecds_filters", "/svc/"+caller, true)
		tr.web.AwaitAdmin("/clusters", fmt.Sprintf("127.0.0.1:%d::", marker), true)
		tr.t.Logf("changes flow %s after %s", time.Since(started).Round(10*time.Millisecond), after)
	}
}

func awaitLogged(t *testing.T, x *h.XDS, text string, times int) {
	t.Helper()
	h.Eventually(t, text, func() error {
		if n := strings.Count(x.Output(), text); n < times {
			return fmt.Errorf("it was logged %d times, want %d", n, times)
		}
		return nil
	})
}

const notAnswering = "Consul is not answering"

func TestFaultsOfTheLinkToConsul(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{ACL: true})
	link, address := newLink(t, consul.HTTP)
	m := consul.WithXDS(binary, "--consul-addr", address)
	tr := startTraffic(t, m, h.EnvoyOptions{})
	tr.during(func() {
		link.set(linkSlow)
		tr.change(consul)("a write, on a slow link")
		for name, state := range map[string]linkState{"cut": linkCut, "silent": linkSilent} {
			link.set(linkUp)
			awaitLogged(t, m.XDS, "answering again", strings.Count(m.XDS.Output(), notAnswering))
			outages, started := strings.Count(m.XDS.Output(), notAnswering), time.Now()
			link.set(state)
			arrived := tr.change(consul)
			awaitLogged(t, m.XDS, notAnswering, outages+1)
			t.Logf("a %s link is noticed after %s", name, time.Since(started).Round(10*time.Millisecond))
			link.set(linkUp)
			arrived("a " + name + " link is back")
		}
	})
}

func TestConsulAnswersWithErrors(t *testing.T) {
	f := startFront(t, h.ConsulOptions{})
	tr := startTraffic(t, f.Mesh, h.EnvoyOptions{})
	tr.during(func() {
		for _, status := range []int32{429, 500} {
			f.status.Store(status)
			// The first change ends the queries that were already waiting.
			tr.change(f.Consul)
			arrived := tr.change(f.Consul)
			h.Eventually(t, "several retries", func() error {
				if n := f.XDS.Metric(fmt.Sprintf(`xds_consul_requests_total{code="%d"}`, status)); n < 20 {
					return fmt.Errorf("there were %v", n)
				}
				return nil
			})
			f.status.Store(0)
			arrived(fmt.Sprint("the last ", status))
		}
	})
}

func clientAgent(t *testing.T, name string, acl bool, servers ...*h.Consul) *h.Consul {
	t.Helper()
	var join []string
	for _, server := range servers {
		join = append(join, server.LAN)
	}
	return h.StartConsul(t, h.ConsulOptions{ACL: acl, Config: map[string]any{
		"node_name": name, "server": false, "bootstrap": false, "retry_join": join, "retry_interval": "100ms",
	}})
}

func TestFaultsOfConsulsServers(t *testing.T) {
	need(t)
	t.Parallel()
	agent := h.NewConsul(t, h.ConsulOptions{Config: map[string]any{"node_name": "client", "server": false, "bootstrap": false}})
	agent.Launch()
	var servers []*h.Consul
	for i := range 3 {
		// Servers that come back and join only each other would delete the agent and its services from the catalog.
		servers = append(servers, h.NewConsul(t, h.ConsulOptions{Config: map[string]any{
			"node_name": fmt.Sprint("server-", i), "bootstrap": false, "bootstrap_expect": 3,
			"retry_join": []string{agent.LAN}, "retry_interval": "100ms",
		}}))
		servers[i].Launch()
	}
	agent.AwaitReady()
	m := agent.WithXDS(binary)
	tr := startTraffic(t, m, h.EnvoyOptions{})
	tr.during(func() {
		for _, server := range servers {
			if self, err := server.Client.Agent().Self(); err == nil && self["Stats"]["consul"].(map[string]any)["leader"] == "true" {
				server.Kill()
				break
			}
		}
		tr.change(agent)("the new leader takes a write")
		for _, server := range servers {
			server.Kill()
		}
		awaitLogged(t, m.XDS, notAnswering, strings.Count(m.XDS.Output(), "answering again")+1)
		for _, server := range servers {
			server.Launch()
		}
		tr.change(agent)("all servers are back and take a write")
	})
}

func TestAServerThatHasLostConsulGivesOldStateOnlyToAProxyThatHoldsNothing(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true}, "--consul-wait", "2s", "--stale-after", "5s")
	tr := startTraffic(t, m, h.EnvoyOptions{})
	p, address := port(t)
	id := m.RegisterService(h.Service{Name: "cron", Upstreams: map[string]int{"db": p}}, h.FreePort(t))
	m.Intend("*", "cron allow")
	token, unchecked := m.ServiceToken("cron"), m.ServiceToken("cron")
	cron := m.Bootstrapped("--proxy-id", id, "--token", token)
	awaitPing(t, local, address, "db")
	_, nobody := port(t)
	h.Check(t, ask(t, m, "status").is(0))
	tr.during(func() {
		m.Signal(syscall.SIGSTOP)
		cron.Kill()
		awaitStatus(t, h.Request{Address: m.XDS.Admin, Path: "/readyz"}, 503)
		awaitMetric(t, m.XDS, `xds_streams{state="waiting"}`, 2)
		h.Check(t, ask(t, m, "status").is(1, "The server is not ready: no contact", "is waiting: this server is not in sync"))
		h.Check(t, ask(t, m, "status").is(1, "Consul is not answering"))
		pushes := m.XDS.Metric("xds_pushes_total")
		stranger := m.Bootstrapped("--proxy-id", id, "--token", unchecked, "--consul-addr", nobody)
		awaitMetric(t, m.XDS, `xds_streams{state="waiting"}`, 3)
		equal(t, "responses to held streams", m.XDS.Metric("xds_pushes_total"), pushes)
		stranger.Kill()
		m.Bootstrapped("--proxy-id", id, "--token", token, "--consul-addr", nobody).AwaitReady()
		h.Check(t, local.Ping(address, "db"))

		m.Signal(syscall.SIGCONT)
		tr.change(m.Consul)("a frozen agent thaws")
		h.Check(t, h.Get(m.XDS.Admin, "/readyz").Is(200))
		for range 2 {
			m.Kill()
			m.Start()
			tr.change(m.Consul)("a killed agent is back")
		}
	})
}

func TestARestoredSnapshotReachesTheProxiesWithNoLaterWrite(t *testing.T) {
	need(t)
	t.Parallel()
	server := h.StartConsul(t, h.ConsulOptions{})
	m := clientAgent(t, "client", false, server).WithXDS(binary)
	tr := startTraffic(t, m, h.EnvoyOptions{})
	tr.change(server)("a write")
	reader, _, err := server.Client.Snapshot().Save(nil)
	h.Check(t, err)
	saved, err := io.ReadAll(reader)
	h.Check(t, errors.Join(err, reader.Close()))
	tr.during(func() {
		tr.change(server)("a write")
		h.Check(t, server.Client.Snapshot().Restore(nil, strings.NewReader(string(saved))))
		started := time.Now()
		tr.db.AwaitAdmin("/config_dump?resource=ecds_filters", "/svc/caller-1", true)
		tr.web.AwaitAdmin("/clusters", "127.0.0.1:101::", true)
		t.Logf("the restored state arrives after %s", time.Since(started).Round(10*time.Millisecond))
		// The state from before the restore must not come back with the next change.
		server.Intend("db", "web allow", "last deny")
		tr.db.AwaitAdmin("/config_dump?resource=ecds_filters", "/svc/last", true)
		equal(t, "the newer instance is back", strings.Contains(tr.web.Get("/clusters").Body, "127.0.0.1:102::"), false)
		tr.changes++
		tr.change(server)("a write that follows a restore")
	})
}

func TestProxiesMoveBetweenReplicas(t *testing.T) {
	first := start(t, h.ConsulOptions{ACL: true})
	second := first.WithXDS(binary)
	_, balancer := newLink(t, first.XDS.GRPC, second.XDS.GRPC)
	tr := startTraffic(t, first, h.EnvoyOptions{Server: balancer})
	tr.during(func() {
		first.XDS.Kill()
		awaitMetric(t, second.XDS, `xds_streams{state="serving"}`, 2)
		tr.change(first.Consul)("the move to another replica")
		equal(t, "secrets sent again", second.XDS.Metric(`xds_pushes_total{type="secret"}`), 0)
		first.XDS.Start()
		second.XDS.Signal(syscall.SIGTERM)
		equal(t, "the exit code", second.XDS.ExitCode(t), 0)
		tr.change(first.Consul)("a graceful stop")
	})
	equal(t, "modified listeners and clusters", tr.web.Stat(`(listener|cluster)_modified$`), 0)
}

func TestADenyLandsWhileAPortIsBusyAndThePortIsTriedAgain(t *testing.T) {
	m := startPlain(t)
	m.Sidecar(h.Service{Name: "cache", App: h.TCPApp(t, "cache")})
	p, address := port(t)
	squatter := local.Listen(t, address)
	db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db"), Upstreams: map[string]int{"cache": p}})
	db.MayReject = true
	m.XDS.AwaitOutput(t, "rejected an update", "Address already in use")
	web := leafOf(t, m.Consul, "web")
	h.Check(t, pingAs(h.Local(db.Port), "db", web))
	m.Intend("db", "web deny")
	h.Eventually(t, "the deny", func() error { return h.Closed(pingAs(h.Local(db.Port), "db", web)) })
	h.Check(t, squatter.Close())
	awaitPing(t, local, address, "cache")
}

func TestHealthGraceKeepsTheLastInstancesOfAnAgentThatIsAway(t *testing.T) {
	need(t)
	t.Parallel()
	server := h.StartConsul(t, h.ConsulOptions{Config: map[string]any{"gossip_lan": map[string]any{"probe_interval": "500ms", "suspicion_mult": 2}}})
	far := clientAgent(t, "far", false, server)
	m, brief := server.WithXDS(binary, "--health-grace", "10m"), server.WithXDS(binary, "--health-grace", "1s")
	app, public := h.HTTPApp(t, "api"), h.FreePort(t)
	far.Register(`{Name: api, Port: %d, Check: {HTTP: "http://127.0.0.1:%[1]d/", Interval: 3s},
		Connect: {SidecarService: {Port: %d, Checks: [{Name: app, AliasService: api}]}}}`, app.Port, public)
	(&h.Mesh{Consul: far, XDS: m.XDS}).Proxy("api-sidecar-proxy", h.EnvoyOptions{})
	patient, impatient := h.Request{Address: caller(t, m, "web", "api")}, h.Request{Address: caller(t, brief, "cron", "api")}
	awaitApp(t, patient, "api")
	awaitApp(t, impatient, "api")
	awaitHealth := func(want string) {
		t.Helper()
		h.Eventually(t, "the sidecar to be "+want, func() error {
			instances, _, err := server.Client.Health().Connect("api", "", false, nil)
			if err != nil || len(instances) != 1 || instances[0].Checks.AggregatedStatus() != want {
				return fmt.Errorf("it is not (%w)", err)
			}
			return nil
		})
	}
	underLoad(t, func() error { return patient.Do().From("api") }, func() {
		far.Signal(syscall.SIGSTOP)
		awaitHealth(api.HealthCritical)
		h.Eventually(t, "the short grace to end", func() error { return h.Closed(impatient.Do().Err) })
		far.Kill()
		far.Start()
		awaitHealth(api.HealthPassing)
		awaitApp(t, impatient, "api")
	})
	// A check that the agent has run, and maintenance, get no grace.
	h.Check(t, far.Client.Agent().EnableServiceMaintenance("api-sidecar-proxy", "test"))
	h.Eventually(t, "maintenance to count", func() error { return h.Closed(patient.Do().Err) })
}
