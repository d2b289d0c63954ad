package e2e

import (
	"fmt"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestEnterpriseIntentionsToAllNamespacesHold(t *testing.T) {
	f := startPosing(t, h.ConsulOptions{}, pose{enterprise: true})
	db := f.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	web, cron := leafOf(t, f.Consul, "web"), leafOf(t, f.Consul, "cron")
	h.Check(t, pingAs(h.Local(db.Port), "db", web))
	f.XDS.AwaitProblem("unsupported", "other namespaces")

	f.Intend(allNamespaces, "* deny", "cron allow")
	h.Eventually(t, "the deny", func() error { return h.Closed(pingAs(h.Local(db.Port), "db", web)) })
	h.Check(t, pingAs(h.Local(db.Port), "db", cron))

	// The default namespace's own wildcard outranks it.
	f.Intend("*", "web allow", "cron deny")
	h.Eventually(t, "the allow", func() error { return pingAs(h.Local(db.Port), "db", web) })
	h.Check(t, h.Closed(pingAs(h.Local(db.Port), "db", cron)))
	h.Check(t, command(t, "doctor", "--consul-addr", f.address).is(1, "Consul Enterprise", "other namespaces"))
}

func TestAnEnterpriseProxyOfAnotherNamespaceNeverGetsItsNamesakesConfig(t *testing.T) {
	f := startPosing(t, h.ConsulOptions{ACL: true}, pose{enterprise: true})
	f.Intend("db", "web allow")
	db := f.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db"), EnvoyOptions: h.EnvoyOptions{Metadata: "namespace: Default, partition: ''"}})
	awaitPing(t, local, caller(t, f.Mesh, "web", "db"), "db")
	h.Check(t, ask(t, f.Mesh, "status").is(0))

	for _, tenancy := range []string{"namespace", "partition"} {
		options := h.EnvoyOptions{Metadata: tenancy + ": team"}
		options.Token = f.ServiceToken("db")
		namesake := f.Proxy(db.ID, options)
		namesake.AwaitOutput(t, "closed", fmt.Sprintf(`the %s "team"`, tenancy), "--fallback")
		equal(t, "it has a listener", strings.Contains(namesake.Get("/listeners").Body, "public_listener"), false)
		namesake.Kill()
	}

	f.XDS.Restart("--fallback", f.GRPC)
	options := h.EnvoyOptions{Metadata: "namespace: team"}
	options.Token = f.ServiceToken("cron")
	f.Proxy(f.RegisterService(h.Service{Name: "cron"}, h.FreePort(t)), options)
	awaitAnswer(t, f.Mesh, "status", 0, `cron-sidecar-proxy is relayed: it is in the namespace "team"`)
}

func TestAnEnterpriseServiceThatOtherNamespacesMayCallIsRelayed(t *testing.T) {
	f := startPosing(t, h.ConsulOptions{ACL: true}, pose{enterprise: true})
	f.XDS.Restart("--fallback", f.GRPC)
	f.Intend("db", "web allow")
	db := f.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	equal(t, "streams relayed", f.XDS.Metric(`xds_streams{state="relayed"}`), 0)
	f.writeNewer("Sources: [{Name: web, Action: allow}]", `{Kind: service-intentions, Name: db,
		Sources: [{Name: web, Action: allow}, {Name: web, Namespace: team, Action: allow}]}`)
	awaitAnswer(t, f.Mesh, "status", 0, "db-sidecar-proxy is relayed", "namespaces")
	web := leafOf(t, f.Consul, "web")
	h.Eventually(t, "Consul to serve it", func() error { return pingAs(h.Local(db.Port), "db", web) })
}

func TestAnOverrideInASpellingThatConsulDoesNotCheck(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{})
	web := leafOf(t, consul, "web")
	for i, c := range []struct {
		version, key string
		applied      bool
	}{
		{"2.0.3", "EnvoyPublicListenerJSON", true},
		{"2.0.4", "ENVOY_public_listener_json", true},
		{"2.0.4", "EnvoyPublicListenerJSON", false},
	} {
		f := newPosingFront(t, consul, pose{version: c.version})
		name, public := fmt.Sprint("db", i), h.FreePort(t)
		listener := fmt.Sprintf(`{"@type": "type.googleapis.com/envoy.config.listener.v3.Listener", "name": "mine",
			"address": {"socket_address": {"address": "127.0.0.1", "port_value": %d}},
			"filter_chains": [{"filters": [{"name": "envoy.filters.network.tcp_proxy", "typed_config": {"cluster": "local_app",
			"@type": "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy", "stat_prefix": "mine"}}]}]}`, public)
		service := h.Service{Name: name, App: h.TCPApp(t, name), Proxy: fmt.Sprintf("Config: {%s: %q}", c.key, listener)}
		envoy := f.Proxy(f.RegisterService(service, public), h.EnvoyOptions{})
		envoy.AwaitReady()
		err := pingAs(h.Local(public), name, web)
		equal(t, c.key+" is applied on "+c.version, envoy.Stat(`tcp\.mine\.downstream_cx_total`) > 0, c.applied)
		if !c.applied {
			err = h.Closed(err)
			f.XDS.AwaitProblem("unenforceable", "envoy_public_listener_json")
		}
		h.Check(t, err)
	}
}

func TestOneAgentsDefaultAllowIsServedAndReported(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{ACL: true})
	token := h.WriteFile(t, "token", consul.NewToken(h.ReadPolicy+` agent_prefix "" { policy = "read" }`).SecretID)
	f := newPosingFront(t, consul, pose{version: "1.21.0", defaultIntention: "allow"}, "--consul-token-file", token)
	f.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	awaitPing(t, local, caller(t, f.Mesh, "web", "db"), "db")
	awaitAnswer(t, f.Mesh, "status", 1, "default_intention_policy", "--default-intention")
	doctor := []string{"doctor", "--consul-addr", f.address, "--consul-token-file", token}
	h.Check(t, command(t, doctor...).is(1, "default_intention_policy", "--default-intention"))

	h.Check(t, command(t, append(doctor, "--default-intention", "allow")...).is(0))
	f.XDS.Restart("--default-intention", "allow")
	awaitAnswer(t, f.Mesh, "status", 0, "db-sidecar-proxy")
}

func TestTheEditionIsDetectedBehindAProxyThatForbidsTheListOfNamespaces(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{})
	for _, enterprise := range []bool{false, true} {
		f := newPosingFront(t, consul, pose{enterprise: enterprise, forbidden: "/v1/namespaces"})
		output := local.Run(t, h.Command(binary, "doctor", "--consul-addr", f.address))
		equal(t, "it is taken for Enterprise", strings.Contains(output, "Consul Enterprise"), enterprise)
	}
}
