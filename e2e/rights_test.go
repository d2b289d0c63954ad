package e2e

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// serverPolicy is the one policy of a token for xds.
type serverPolicy struct {
	t         *testing.T
	consul    *h.Consul
	id        string
	tokenFile string
}

func newServerPolicy(t *testing.T, consul *h.Consul) serverPolicy {
	t.Helper()
	token := consul.NewToken(h.ReadPolicy)
	return serverPolicy{t: t, consul: consul, id: token.Policies[0].ID, tokenFile: h.WriteFile(t, "token", token.SecretID)}
}

func (p serverPolicy) set(rules string) {
	p.t.Helper()
	_, _, err := p.consul.Client.ACL().PolicyUpdate(&api.ACLPolicy{ID: p.id, Name: "of-xds-" + p.id, Rules: rules}, nil)
	h.Check(p.t, err)
}

func startWithPolicy(t *testing.T, args ...string) (*h.Mesh, serverPolicy) {
	t.Helper()
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{ACL: true})
	policy := newServerPolicy(t, consul)
	return consul.WithXDS(binary, append(args, "--consul-token-file", policy.tokenFile)...), policy
}

func awaitReadiness(t *testing.T, x *h.XDS, status int) {
	t.Helper()
	awaitStatus(t, h.Request{Address: x.Admin, Path: "/readyz"}, status)
}

// awaitMore waits until a counter has grown by n.
func awaitMore(t *testing.T, x *h.XDS, metric string, n float64) {
	t.Helper()
	want := x.Metric(metric) + n
	h.Eventually(t, metric+" to grow", func() error {
		if got := x.Metric(metric); got < want {
			return fmt.Errorf("it is %v, want %v", got, want)
		}
		return nil
	})
}

func TestAnEmptiedPolicyOfTheServersTokenIsAnOutage(t *testing.T) {
	m, policy := startWithPolicy(t)
	tr := startTraffic(t, m, h.EnvoyOptions{})
	m.Write(`{Kind: service-resolver, Name: db, ConnectTimeout: 7s}`)
	tr.web.AwaitAdmin("/config_dump", `"7s"`, true)
	tr.during(func() {
		policy.set("")
		awaitReadiness(t, m.XDS, 503)
		awaitMetric(t, m.XDS, "xds_consul_rights_lost", 1)
		// These changes wake the queries, which then come back empty.
		arrived := tr.change(m.Consul)
		m.Register(`{Name: other}`)
		awaitMore(t, m.XDS, "xds_consul_requests_total", 150)
		h.Check(t, ask(t, m, "status").is(1, "The server is not ready: its token for Consul has lost rights", "service_prefix"))
		tr.web.AwaitAdmin("/config_dump", `"7s"`, true)

		policy.set(h.ReadPolicy)
		repaired := time.Now()
		arrived("the repair")
		awaitReadiness(t, m.XDS, 200)
		t.Logf("ready %s after the repair", time.Since(repaired).Round(10*time.Millisecond))
		equal(t, "xds_consul_rights_lost", m.XDS.Metric("xds_consul_rights_lost"), 0)
	})
}

func TestWhatTheServerCanStillReadFlowsWhileOtherThingsAreHidden(t *testing.T) {
	m, policy := startWithPolicy(t, "--consul-wait", "1s", "--stale-after", "2s")
	tr := startTraffic(t, m, h.EnvoyOptions{})
	m.Intend("cache", "web allow", "cron allow")
	m.Intend("*", "job deny")
	link, server := newLink(t, m.XDS.GRPC)
	cache := m.Sidecar(h.Service{Name: "cache", App: h.TCPApp(t, "cache"), EnvoyOptions: h.EnvoyOptions{Server: server}})
	callAs := func(name string) error { return pingAs(h.Local(cache.Port), "cache", leafOf(t, m.Consul, name)) }
	h.Check(t, callAs("web"))
	tr.during(func() {
		policy.set(h.ReadPolicy + ` service_prefix "db" { policy = "deny" }`)
		m.Intend("cache", "web deny", "cron allow")
		h.Eventually(t, "the deny", func() error { return h.Closed(callAs("web")) })
		awaitReadiness(t, m.XDS, 503)
		h.Check(t, ask(t, m, "status").is(1, "can no longer read"))

		// An entry that is hidden may have come to deny whom a wider one now allows.
		m.Intend("*", "job allow", "intruder allow")
		link.set(linkCut)
		awaitMetric(t, m.XDS, `xds_streams{state="serving"}`, 2)
		link.set(linkUp)
		m.Intend("cache", "cron deny")
		h.Eventually(t, "a deny on a new stream", func() error { return h.Closed(callAs("cron")) })
		h.Check(t, errors.Join(h.Closed(callAs("job")), h.Closed(callAs("intruder"))))

		// This outlasts --stale-after.
		awaitMore(t, m.XDS, "xds_consul_requests_total", 100)
		m.Intend("queue", "mail allow")
		m.Sidecar(h.Service{Name: "queue", App: h.TCPApp(t, "queue")})
		awaitPing(t, local, caller(t, m, "mail", "queue"), "queue")
		equal(t, "streams that wait", m.XDS.Metric(`xds_streams{state="waiting"}`), 0)

		policy.set(h.ReadPolicy)
		tr.change(m.Consul)("the repair")
		h.Eventually(t, "the allow", func() error { return callAs("intruder") })
		awaitAnswer(t, m, "status", 0)
	})
}

func TestAServerThatCanReadNothingEndsItsStreamsAndHoldsThem(t *testing.T) {
	m, policy := startWithPolicy(t, "--consul-wait", "1s", "--stale-after", "2s")
	tr := startTraffic(t, m, h.EnvoyOptions{})
	tr.during(func() {
		policy.set("")
		awaitMetric(t, m.XDS, `xds_streams{state="waiting"}`, 2)
		policy.set(h.ReadPolicy)
		tr.change(m.Consul)("the repair")
	})
}

// Consul does not tell the anonymous token that an answer is filtered.
func TestAnIntentionDeletedWhileHiddenGoesAfterTheRepair(t *testing.T) {
	m, policy := startWithPolicy(t)
	anonymous := &api.ACLToken{AccessorID: "00000000-0000-0000-0000-000000000002", Policies: []*api.ACLTokenPolicyLink{{ID: policy.id}}}
	_, _, err := m.Client.ACL().TokenUpdate(anonymous, nil)
	h.Check(t, err)
	m.XDS.Restart("--consul-token-file", "", "--consul-wait", "1s")
	m.Intend("cache", "web allow")
	cache := m.Sidecar(h.Service{Name: "cache", App: h.TCPApp(t, "cache")})
	web := leafOf(t, m.Consul, "web")
	policy.set("")
	awaitReadiness(t, m.XDS, 503)
	m.Intend("other", "web allow")
	awaitMore(t, m.XDS, `xds_consul_requests_total{code="403"}`, 20)
	h.Check(t, pingAs(h.Local(cache.Port), "cache", web))

	m.Delete(api.ServiceIntentions, "cache")
	policy.set(h.ReadPolicy)
	h.Eventually(t, "the deletion", func() error { return h.Closed(pingAs(h.Local(cache.Port), "cache", web)) })
	awaitReadiness(t, m.XDS, 200)
}

func TestDeletionsStillLandWhenTheServersTokenHasAlwaysHadBlindSpots(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	m.XDS.Restart("--consul-token-file", h.WriteFile(t, "token", m.NewToken(h.ReadPolicy+` service "secret" { policy = "deny" }`).SecretID))
	m.Register(`{Name: secret}`)
	m.Write(`{Kind: service-resolver, Name: secret, ConnectTimeout: 1s}`)
	tr := startTraffic(t, m, h.EnvoyOptions{})
	m.Write(`{Kind: service-resolver, Name: db, ConnectTimeout: 7s}`)
	tr.web.AwaitAdmin("/config_dump", `"7s"`, true)
	m.Delete(api.ServiceResolver, "db")
	tr.web.AwaitAdmin("/config_dump", `"7s"`, false)
	m.Deregister(tr.db.ID, "db")
	tr.web.AwaitAdmin("/clusters", h.Local(tr.db.Port)+"::", false)
	h.Check(t, h.Get(m.XDS.Admin, "/readyz").Is(200))
}
