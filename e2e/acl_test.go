package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

func TestAStreamGetsNothingWithoutTheRightToken(t *testing.T) {
	// The agent's default token must not stand in for a missing one.
	m := start(t, h.ConsulOptions{ACL: true, Config: map[string]any{"acl": map[string]any{
		"enabled": true, "default_policy": "deny", "tokens": map[string]string{"initial_management": h.RootToken, "default": h.RootToken},
	}}})
	db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	pushes := m.XDS.Metric("xds_pushes_total")
	const unknown = "00000000-1111-2222-3333-444444444444"
	refused := map[string]*h.Envoy{}
	for token, message := range map[string]string{
		"":                    `no token was sent in x-consul-token, and the anonymous token lacks service:write on "db"`,
		m.ServiceToken("web"): `" lacks service:write on "db"`,
		unknown:               "ACL not found",
	} {
		refused[message] = m.Bootstrapped("--proxy-id", db.ID, "--token", token)
	}
	for message, envoy := range refused {
		envoy.AwaitOutput(t, "closed", message)
	}
	equal(t, "responses", m.XDS.Metric("xds_pushes_total"), pushes)
	equal(t, "served streams", m.XDS.Metric(`xds_streams{state="serving"}`), 1)
	equal(t, "a token is in the log", strings.Contains(m.XDS.Output(), unknown), false)
}

func TestASidecarSeesOnlyTheEndpointsThatItsTokenMayRead(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true}, "--token-recheck", "1s")
	m.Intend("*", "* allow")
	for _, name := range []string{"api", "db"} {
		m.Sidecar(h.Service{Name: name, App: h.TCPApp(t, name)})
	}
	const rules = `service_prefix "web" { policy = "write" } service_prefix "api" { policy = "read" }`
	token, upstreams := m.NewToken(rules), map[string]int{"api": h.FreePort(t), "db": h.FreePort(t)}
	web := m.Sidecar(h.Service{Name: "web", Upstreams: upstreams, EnvoyOptions: h.EnvoyOptions{Token: token.SecretID}})
	h.Check(t, local.Ping(h.Local(upstreams["api"]), "api"))
	h.Check(t, h.Closed(local.Ping(h.Local(upstreams["db"]), "db")))
	m.XDS.AwaitProblem("unreadable", `\"db\"`)

	setRules := func(rules string) {
		_, _, err := m.Client.ACL().PolicyUpdate(&api.ACLPolicy{ID: token.Policies[0].ID, Name: "web", Rules: rules}, nil)
		h.Check(t, err)
	}
	setRules(`service_prefix "web" { policy = "write" } service_prefix "db" { policy = "read" }`)
	awaitPing(t, local, h.Local(upstreams["db"]), "db")
	awaitClosed(t, local, h.Local(upstreams["api"]), "api")

	setRules(h.ReadPolicy)
	web.AwaitOutput(t, "closed", `lacks service:write on "web"`)
	awaitMetric(t, m.XDS, `xds_streams{state="serving"}`, 2)
}

func TestATokenMayComeLateAndItsDeletionEndsTheStream(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true}, "--token-recheck", "1s")
	const secret = "7b0a2c9e-51f4-4e0b-8d3a-6c2e9f1a4b58"
	id := m.RegisterService(h.Service{Name: "db", App: h.TCPApp(t, "db")}, h.FreePort(t))
	envoy := m.Bootstrapped("--proxy-id", id, "--token-file", h.WriteFile(t, "token", secret+"\r\n"))
	awaitMetric(t, m.XDS, `xds_streams{state="waiting"}`, 1)
	token, _, err := m.Client.ACL().TokenCreate(&api.ACLToken{SecretID: secret, ServiceIdentities: []*api.ACLServiceIdentity{{ServiceName: "db"}}}, nil)
	h.Check(t, err)
	envoy.AwaitReady()
	equal(t, "refused streams", m.XDS.Metric("xds_streams_refused_total"), 0)

	m.Intend("db", "web allow")
	web := caller(t, m, "web", "db")
	awaitPing(t, local, web, "db")

	_, err = m.Client.ACL().TokenDelete(token.AccessorID, nil)
	h.Check(t, err)
	envoy.AwaitOutput(t, "closed", "ACL not found")
	m.XDS.AwaitProblem("stale", id, "until its certificate expires")
	m.Intend("db", "web deny")
	m.XDS.Restart()
	m.XDS.AwaitProblem("stale", id, "until its certificate expires")
	h.Check(t, local.Ping(web, "db"))
	awaitAnswer(t, m, "explain web db", 2, "goes by the intentions that it last had")
	envoy.Kill()
	m.Bootstrapped("--proxy-id", id, "--token", m.ServiceToken("db")).AwaitReady()
	awaitMetric(t, m.XDS, "xds_problems", 0)
}

func TestAConsulThatReplaysItsLogEndsNoStream(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true}, "--token-recheck", "1s")
	// The tokens come late in the log, so Consul says for a while that it does not know them.
	for range 40 {
		ops := slices.Repeat(api.TxnOps{{KV: &api.KVTxnOp{Verb: api.KVSet, Key: "filler"}}}, 64)
		_, _, _, err := m.Client.Txn().Txn(ops, nil)
		h.Check(t, err)
	}
	m.Intend("db", "web allow")
	m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	web := caller(t, m, "web", "db")
	for range 3 {
		m.Kill()
		m.Start()
		m.Intend("db", "web deny")
		awaitClosed(t, local, web, "db")
		m.Intend("db", "web allow")
		awaitPing(t, local, web, "db")
	}
	equal(t, "refused streams", m.XDS.Metric("xds_streams_refused_total"), 0)
}

func TestTheMeshOutlivesTheLossOfTheServersRights(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{ACL: true})
	good := consul.NewToken(h.ReadPolicy).SecretID
	file := h.WriteFile(t, "token", good)
	m := consul.WithXDS(binary, "--consul-token-file", file, "--consul-wait", "1s")
	m.Intend("db", "web allow")
	m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	web := caller(t, m, "web", "db")
	awaitPing(t, local, web, "db")
	underLoad(t, func() error { return local.Ping(web, "db") }, func() {
		for token, cause := range map[string]string{
			m.NewToken(`service_prefix "" { policy = "read" }`).SecretID: `cannot read nodes; set CONSUL_HTTP_TOKEN or --consul-token-file to a token with the policy: node_prefix ""`,
			"11111111-2222-3333-4444-555555555555":                       "refuses the token",
		} {
			h.Check(t, os.WriteFile(file, []byte(token), 0o600))
			awaitAnswer(t, m, "status", 1, "The server is on its last known state", cause)
			h.Check(t, ask(t, m, "explain", "web", "db").is(2, "may be out of date", cause))
			h.Check(t, os.WriteFile(file, []byte(good), 0o600))
			awaitAnswer(t, m, "status", 0)
		}
	})
}

func TestAnIDOnSeveralNodesNeedsANodeName(t *testing.T) {
	m := startPlain(t)
	public := map[string]int{}
	for _, node := range []string{"one", "two"} {
		public[node] = h.FreePort(t)
		m.Catalog(`{Node: %s, Address: 127.0.0.1, Service: {Kind: connect-proxy, ID: db-proxy, Service: db-proxy, Address: 127.0.0.1, Port: %d,
			Proxy: {DestinationServiceName: db, LocalServicePort: %d}}}`, node, public[node], h.TCPApp(t, node).Port)
	}
	m.Bootstrapped("--proxy-id", "db-proxy", "--node-name", "two").AwaitReady()
	h.Check(t, pingAs(h.Local(public["two"]), "two", leafOf(t, m.Consul, "web")))
	m.Bootstrapped("--proxy-id", "db-proxy").AwaitOutput(t, "closed", "2 nodes", "node_name")
}

func TestTheDefaultIntentionComesFromTheServers(t *testing.T) {
	need(t)
	t.Parallel()
	server := h.StartConsul(t, h.ConsulOptions{ACL: true})
	// This client's config lacks default_policy, so it reports "allow".
	client := h.StartConsul(t, h.ConsulOptions{ACL: true, Config: map[string]any{
		"node_name": "client", "server": false, "bootstrap": false, "retry_join": []string{server.LAN},
		"acl": map[string]any{"enabled": true, "tokens": map[string]string{"agent": h.RootToken}},
	}})
	m := client.WithXDS(binary)
	db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	web := leafOf(t, server, "web")
	h.Check(t, h.Closed(pingAs(h.Local(db.Port), "db", web)))
	m.Intend("*", "* allow")
	h.Eventually(t, "the allow", func() error { return pingAs(h.Local(db.Port), "db", web) })
	client.WithXDS(binary).XDS.AwaitOutput(t, "default_allow=false")
	client.WithXDS(binary, "--default-intention", "ALLOW").XDS.AwaitOutput(t, "default_allow=true")
	// Such an agent also says yes to any token; only the servers' signing says no.
	m.Bootstrapped("--proxy-id", db.ID, "--token", m.ServiceToken("web")).AwaitOutput(t, "closed", `lacks service:write on "db"`)
}

func TestTheServersGuardTheAdminPortWhateverTheAgentsACLConfig(t *testing.T) {
	need(t)
	t.Parallel()
	server := h.StartConsul(t, h.ConsulOptions{ACL: true})
	statuses := map[string]int{"": 403, "wrong": 403, server.ServiceToken("web"): 403, server.NewToken(`operator = "read"`).SecretID: 200}
	for name, acl := range map[string]map[string]any{"off": {"enabled": false}, "no-policy": {"enabled": true}} {
		client := h.StartConsul(t, h.ConsulOptions{ACL: true, Config: map[string]any{
			"node_name": name, "server": false, "bootstrap": false, "retry_join": []string{server.LAN}, "acl": acl,
		}})
		m := server.WithXDS(binary, "--consul-addr", client.HTTP)
		for token, status := range statuses {
			h.Check(t, h.Get(m.XDS.Admin, "/v1/status", "X-Consul-Token: "+token).Is(status))
		}
	}
}

func TestA403FromSomethingBeforeConsulEndsNoStream(t *testing.T) {
	f := startFront(t, h.ConsulOptions{ACL: true})
	f.XDS.Restart("--token-recheck", "1s")
	tr := startTraffic(t, f.Mesh, h.EnvoyOptions{})
	tr.during(func() {
		f.status.Store(http.StatusForbidden)
		arrived := tr.change(f.Consul)
		h.Eventually(t, "the tokens to be checked again", func() error {
			if n := f.refusedTokenChecks.Load(); n < 6 {
				return fmt.Errorf("there were %d checks", n)
			}
			return nil
		})
		f.status.Store(0)
		arrived("the last 403")
	})
	equal(t, "refused streams", f.XDS.Metric("xds_streams_refused_total"), 0)
	equal(t, "a stream was closed", strings.Contains(tr.db.Output()+tr.web.Output(), "stream to local_agent closed"), false)
}
