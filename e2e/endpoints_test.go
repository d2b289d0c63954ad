package e2e

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/miekg/dns"

	h "github.com/xds/xds/e2e/harness"
)

// testDNS answers for the names that a test sets. "fail" gives SERVFAIL and "slow" gives nothing.
type testDNS struct {
	address string
	records sync.Map
}

func startDNS(t *testing.T) *testDNS {
	conn, err := new(net.ListenConfig).ListenPacket(context.Background(), "udp", "127.0.0.1:0")
	h.Check(t, err)
	d := &testDNS{address: conn.LocalAddr().String()}
	go func() { _ = dns.ActivateAndServe(nil, conn, d) }()
	t.Cleanup(func() { conn.Close() })
	return d
}

func (d *testDNS) set(name string, answers ...string) { d.records.Store(name, answers) }

func (d *testDNS) ServeDNS(w dns.ResponseWriter, request *dns.Msg) {
	question, reply := request.Question[0], new(dns.Msg).SetReply(request)
	reply.RecursionAvailable = true
	found, ok := d.records.Load(question.Name)
	if !ok {
		reply.Rcode, found = dns.RcodeNameError, []string{}
	}
	for _, answer := range found.([]string) {
		header := dns.RR_Header{Name: question.Name, Rrtype: question.Qtype, Class: dns.ClassINET}
		switch ip, _ := netip.ParseAddr(answer); {
		case answer == "slow":
			return
		case answer == "fail":
			reply.Rcode = dns.RcodeServerFailure
		case ip.Is4() && question.Qtype == dns.TypeA:
			reply.Answer = append(reply.Answer, &dns.A{Hdr: header, A: ip.AsSlice()})
		case ip.Is6() && question.Qtype == dns.TypeAAAA:
			reply.Answer = append(reply.Answer, &dns.AAAA{Hdr: header, AAAA: ip.AsSlice()})
		}
	}
	_ = w.WriteMsg(reply)
}

func awaitShares(t *testing.T, r h.Request, want map[string]int) {
	t.Helper()
	total := 0
	for _, n := range want {
		total += n
	}
	h.Eventually(t, fmt.Sprint("the shares ", want), func() error {
		got := spread(r, total)
		for app, n := range want {
			// Weighted round robin is exact, apart from where in its cycle the count starts.
			if got[app] < n-2 || got[app] > n+2 {
				return fmt.Errorf("got %v", got)
			}
		}
		return nil
	})
}

func TestEndpointsFollowHealthMaintenanceAndWeights(t *testing.T) {
	m := startPlain(t)
	m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	m.Sidecar(h.Service{Name: "api", ID: "heavy", App: h.HTTPApp(t, "heavy"), Both: "Weights: {Passing: 4, Warning: 1}"})
	m.Sidecar(h.Service{Name: "api", ID: "light", App: h.HTTPApp(t, "light")})
	p, address := port(t)
	m.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"api": p}})
	call, agent := h.Request{Address: address}, m.Client.Agent()
	awaitShares(t, call, map[string]int{"heavy": 40, "light": 10})
	builds := m.XDS.Metric(`xds_builds_total{kind="proxy"}`)

	h.Check(t, m.Put("/v1/agent/check/register", `{Name: ttl, ServiceID: heavy-sidecar-proxy, TTL: 1h, Status: warning}`))
	awaitShares(t, call, map[string]int{"heavy": 25, "light": 25})
	h.Check(t, agent.UpdateTTL("ttl", "", api.HealthCritical))
	awaitApps(t, call, "light")
	h.Check(t, agent.EnableServiceMaintenance("light-sidecar-proxy", "test"))
	awaitApps(t, call, "503")
	h.Check(t, agent.UpdateTTL("ttl", "", api.HealthPassing))
	awaitApps(t, call, "heavy")
	h.Check(t, agent.EnableNodeMaintenance("test"))
	awaitApps(t, call, "503")
	h.Check(t, agent.DisableNodeMaintenance())
	h.Check(t, agent.DisableServiceMaintenance("light-sidecar-proxy"))
	awaitApps(t, call, "heavy", "light")
	equal(t, "proxy builds after health changes", m.XDS.Metric(`xds_builds_total{kind="proxy"}`), builds)

	// Weights on the app count when its sidecar has none.
	m.Register(`{Name: api, ID: light, Weights: {Passing: 16, Warning: 1}}`)
	awaitShares(t, call, map[string]int{"heavy": 10, "light": 40})
}

func TestAnUnusableAddressCostsOnlyItself(t *testing.T) {
	dns := startDNS(t)
	dns.set("named.test.", "127.0.0.1")
	m := startPlain(t, "--dns-server", dns.address)
	plainService(t, m.Consul, "shop", "ipv4", "Address: 127.0.0.1")
	plainService(t, m.Consul, "shop", "named", "Address: NAMED.test")
	want := []string{"ipv4", "named"}
	if probe, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "[::1]:0"); err == nil {
		m.Register(`{Name: shop, ID: ipv6, Address: "::1", Port: %d}`, h.ServeHTTP(t, "ipv6", probe).Port)
		want = []string{"ipv4", "ipv6", "named"}
	} else {
		t.Logf("this host has no IPv6 loopback: %v", err)
	}
	for id, address := range map[string]string{"url": "http://shop:80", "gone": "gone.test", "typo": "127.0.0.999"} {
		plainService(t, m.Consul, "shop", id, fmt.Sprintf("Address: %q", address))
	}
	m.Register(`{Name: shop, ID: portless}`)
	m.Register(`{Name: "a//b", ID: unlistable, Port: 1}`)
	_, call := gateway(t, m, "delta", "--services", "shop.service.consul")
	awaitApps(t, call("shop"), want...)
	for _, id := range []string{"url", "typo", "portless"} {
		m.XDS.AwaitProblem("bad_address", id)
	}
	m.XDS.AwaitProblem("lookup_failed", "gone.test", "no such host")
}

func TestHostnamesAreRefreshedAndOutliveTheirDNS(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		dns := startDNS(t)
		dns.set("moving.test.", "::1", "127.0.0.1")
		dns.set("slow.test.", "slow")
		m := startPlain(t, "--dns-server", dns.address)
		before := h.HTTPApp(t, "before")
		h.ServeHTTP(t, "after", local.Listen(t, fmt.Sprintf("127.0.0.2:%d", before.Port)))
		m.Register(`{Name: shop, ID: moving, Address: moving.test, Port: %d}`, before.Port)
		m.Register(`{Name: shop, ID: slow, Address: slow.test, Port: 1}`)
		envoy, call := gateway(t, m, variant, "--services", "shop.service.consul")
		// The slow lookup is still open: its failure would have been a Problem.
		h.Check(t, call("shop").Do().From("before"))
		equal(t, "the slow lookup has ended", strings.Contains(m.XDS.Output(), "slow.test"), false)
		equal(t, "endpoints for two address families", envoy.Stat(`shop.*membership_total$`), 1)

		dns.set("moving.test.", "127.0.0.2")
		awaitApp(t, call("shop"), "after")
		dns.set("moving.test.", "fail")
		m.XDS.AwaitProblem("lookup_failed", "moving.test")
		plainService(t, m.Consul, "shop", "added", "")
		awaitApps(t, call("shop"), "added", "after")
	})
}

func TestNamesPastTheWatchBudgetStayCurrent(t *testing.T) {
	m := startPlain(t, "--consul-watches", "1")
	names := []string{"a", "b", "c", "d"}
	for _, name := range names {
		plainService(t, m.Consul, name, name+"1", "")
	}
	// The instance at a wrong address must show.
	_, call := gateway(t, m, "delta", "--services", "*.service.consul", "--set", "retries=0,passive_health_check.max_ejection_percent=0")
	for _, name := range names {
		plainService(t, m.Consul, name, name+"2", "")
		awaitApps(t, call(name), name+"1", name+"2")
		h.Check(t, m.Client.Agent().EnableServiceMaintenance(name+"1", "test"))
		awaitApps(t, call(name), name+"2")
		m.Catalog(`{Node: far-%s, Address: 127.0.0.9, Service: {Service: %[1]s, Port: %d}}`, name, h.HTTPApp(t, name+"3").Port)
		awaitApps(t, call(name), "503", name+"2")
		m.Catalog(`{Node: far-%s, Address: 127.0.0.1}`, name)
		awaitApps(t, call(name), name+"2", name+"3")
	}
	// Consul does not move the old name's index for this.
	plainService(t, m.Consul, "b", "a2", "")
	awaitApps(t, call("b"), "a2", "b2", "b3")
	awaitApps(t, call("a"), "a3")
	db := m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	h.Check(t, pingAs(h.Local(db.Port), "db", leafOf(t, m.Consul, "web")))
}
