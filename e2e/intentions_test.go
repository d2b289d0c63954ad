package e2e

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

func TestIntentionsFollowPrecedenceAndTheDefaultPolicy(t *testing.T) {
	for name, acl := range map[string]bool{"default allow": false, "default deny": true} {
		t.Run(name, func(t *testing.T) {
			m := start(t, h.ConsulOptions{ACL: acl})
			m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
			m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
			m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
			upstreams := map[string]int{"api": h.FreePort(t), "db": h.FreePort(t)}
			m.Sidecar(h.Service{Name: "web", Upstreams: upstreams})
			expect := func(allowed bool) {
				t.Helper()
				if call := (h.Request{Address: h.Local(upstreams["api"])}); allowed {
					awaitApp(t, call, "api")
					awaitPing(t, local, h.Local(upstreams["db"]), "db")
				} else {
					awaitStatus(t, call, 403)
					awaitClosed(t, local, h.Local(upstreams["db"]), "db")
				}
			}
			// Each step is stronger than the one before and says the opposite, so each must turn the verdict.
			same, opposite := "allow", "deny"
			if acl {
				same, opposite = opposite, same
			}
			both := func(sources ...string) {
				m.Intend("api", sources...)
				m.Intend("db", sources...)
			}
			expect(!acl)
			m.Intend("*", "* "+opposite)
			expect(acl)
			m.Intend("*", "* "+opposite, "web "+same)
			expect(!acl)
			both("* "+opposite, "we "+same, "web2 "+same, "w.b "+same)
			expect(acl)
			both("* "+opposite, "web "+same)
			expect(!acl)
			both("web " + opposite)
			expect(acl)
			for _, name := range []string{"*", "api", "db"} {
				m.Delete(api.ServiceIntentions, name)
			}
			expect(!acl)
		})
	}
}

func TestADenyEndsOnlyThatCallersConnections(t *testing.T) {
	keepsConnections(t)
	for name, acl := range map[string]bool{"default allow": false, "default deny": true} {
		t.Run(name, func(t *testing.T) {
			m := start(t, h.ConsulOptions{ACL: acl})
			m.Intend("db", "web allow", "cron allow")
			db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
			held := map[string]*h.Conn{}
			for _, caller := range []string{"web", "cron"} {
				p, address := port(t)
				m.Sidecar(h.Service{Name: caller, Upstreams: map[string]int{"db": p}})
				held[caller] = hold(t, local, address)
				h.Check(t, held[caller].Ping("db"))
			}
			underLoad(t, func() error { return held["cron"].Ping("db") }, func() {
				m.Intend("db", "web deny", "cron allow")
				h.Eventually(t, "the denied connection to end", func() error { return h.Closed(held["web"].Ping("db")) })
			})
			h.Check(t, held["cron"].Ping("db"))
			equal(t, "listener changes", db.Stat(`listener_(modified|in_place_updated)$`), 0)
		})
	}
}

// Envoy replaces a cluster that is edited, and the endpoints of the old one hear of no later deny.
func TestADenyEndsConnectionsFromBeforeAnEditToTheAppsCluster(t *testing.T) {
	m := startPlain(t)
	db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	m.Register(`{Name: legacy, Port: %d}`, h.TCPApp(t, "legacy").Port)
	m.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: legacy}]}`)
	egress := terminating(t, m, "egress", h.EnvoyOptions{})
	for name, edit := range map[string]struct {
		entry  string
		callee *h.Envoy
	}{
		"db":     {`{Kind: service-defaults, Name: db, LocalConnectTimeoutMs: 1234}`, db.Envoy},
		"legacy": {`{Kind: service-resolver, Name: legacy, ConnectTimeout: 1234ms}`, egress},
	} {
		address := caller(t, m, "to-"+name, name)
		awaitPing(t, local, address, name)
		held := hold(t, local, address)
		h.Check(t, held.Ping(name))
		m.Write("%s", edit.entry)
		edit.callee.AwaitAdmin("/config_dump?resource=dynamic_active_clusters", "1.234s", true)
		m.Intend(name, "* deny")
		h.Eventually(t, "the connection to "+name+" to end", func() error { return h.Closed(held.Ping(name)) })
	}
}

func TestADeregisteredSidecarStillGetsADeny(t *testing.T) {
	m := startPlain(t)
	db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	web := leafOf(t, m.Consul, "web")
	m.Deregister(db.ID)
	m.XDS.AwaitProblem("deregistered", db.ID)
	h.Check(t, pingAs(h.Local(db.Port), "db", web))
	m.Intend("db", "web deny")
	h.Eventually(t, "the deny", func() error { return h.Closed(pingAs(h.Local(db.Port), "db", web)) })
	h.Check(t, pingAs(h.Local(db.Port), "db", leafOf(t, m.Consul, "cron")))
	m.XDS.Restart()
	awaitAnswer(t, m, "status", 1, "it keeps its last intentions, and no deny reaches it")
}

// The filter that closes a denied caller's connections reads metadata that each change replaces, on another thread.
func TestIntentionsChangeWhileConnectionsAreBusy(t *testing.T) {
	keepsConnections(t)
	m := start(t, h.ConsulOptions{ACL: true})
	m.Intend("db", "web allow")
	db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	web := leafOf(t, m.Consul, "web")
	const changes, mostPings = 300, 2_000_000
	var stop atomic.Bool
	var busy sync.WaitGroup
	defer busy.Wait()
	defer stop.Store(true)
	for range 8 {
		conn, _, err := dialMesh(h.Local(db.Port), web)
		h.Check(t, err)
		busy.Go(func() {
			defer conn.Close()
			for n := 0; n < mostPings && !stop.Load(); n++ {
				if err := conn.Ping("db"); err != nil && !stop.Swap(true) {
					t.Errorf("a busy connection failed: %v", err)
				}
			}
		})
	}
	for n := 0; n < changes && !stop.Load(); n++ {
		// The default flips too, which turns the list of exceptions inside out.
		m.Intend("db", "web allow", fmt.Sprintf("other-%d allow", n), []string{"* allow", "* deny"}[n%2])
	}
	if !stop.Load() {
		db.AwaitAdmin("/config_dump?resource=ecds_filters", fmt.Sprint("/svc/other-", changes-1), true)
	}
}

func TestEditsThatConcernOthersRebuildNoProxy(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	m.Intend("api", "web allow")
	m.RegisterService(h.Service{Name: "stock"}, h.FreePort(t))
	m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	p, egress := port(t)
	m.Sidecar(h.Service{Name: "web", Proxy: fmt.Sprintf("Config: {xds_egress_port: %d}", p)})
	cron := h.Request{Address: caller(t, m, "cron", "api")}
	awaitApp(t, h.Request{Address: egress, Authority: "api"}, "api")
	awaitStatus(t, cron, 403)

	const proxies, rechecks = `xds_builds_total{kind="proxy"}`, `xds_builds_total{kind="recheck"}`
	built, rechecked := m.XDS.Metric(proxies), m.XDS.Metric(rechecks)
	m.Intend("stock", "shop allow")
	m.Write(`{Kind: service-resolver, Name: stock, ConnectTimeout: 1s}`)
	h.Eventually(t, "the resolver to be looked at", func() error {
		if m.XDS.Metric(rechecks) == rechecked {
			return errors.New("it was not")
		}
		return nil
	})
	m.Intend("api", "web allow", "cron allow")
	awaitApp(t, cron, "api")
	equal(t, "builds of proxies", m.XDS.Metric(proxies), built)
}
