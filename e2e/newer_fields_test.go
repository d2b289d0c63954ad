package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

func TestANewerFieldInAnIntentionDeniesTheSourcesConcerned(t *testing.T) {
	f := startPosing(t, h.ConsulOptions{}, pose{version: "2.2.0"})
	db := f.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	web := caller(t, f.Mesh, "web", "db")
	callAs := func(name string) error { return pingAs(h.Local(db.Port), "db", leafOf(t, f.Consul, name)) }
	const plain = "Sources: [{Name: web, Action: allow}]"
	awaitPing(t, local, web, "db")

	f.writeNewer(plain, `{Kind: service-intentions, Name: db, Hash: 7, Schedule: {Days: []}, Sources: [
		{Name: web, Action: allow, Hours: 9-17}, {Name: cron, Action: allow, CreatedAt: "2026-01-01T00:00:00Z", Hours: ""}]}`)
	awaitClosed(t, local, web, "db")
	h.Check(t, callAs("cron"))
	f.XDS.AwaitProblem("unenforceable", "Hours", "newer than xds")
	awaitAnswer(t, f.Mesh, "explain web db", 1, `"Hours" is newer than xds`)

	f.writeNewer(plain, `{Kind: service-intentions, Name: db, Schedule: {Days: [monday]},
		Sources: [{Name: web, Action: allow}, {Name: cron, Action: allow}]}`)
	h.Eventually(t, "the entry's sources to be denied", func() error { return h.Closed(callAs("cron")) })
	h.Check(t, errors.Join(h.Closed(callAs("web")), callAs("unnamed")))

	f.writeNewer(plain, `{Kind: service-intentions, Name: db, `+plain+`}`)
	awaitPing(t, local, web, "db")
}

func TestANewerFieldKeepsDenyingWhileACLsHideItsEntry(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{ACL: true})
	policy := newServerPolicy(t, consul)
	f := newPosingFront(t, consul, pose{}, "--consul-token-file", policy.tokenFile)
	f.writeNewer("Sources: [{Name: web, Action: allow}]",
		`{Kind: service-intentions, Name: db, Sources: [{Name: web, Action: allow, Hours: 9-17}]}`)
	everything := func(cron string) {
		f.newer.Store("service-intentions/*", object{"Kind": "service-intentions", "Name": "*", "Sources": []object{
			{"Name": "job", "Action": "allow", "Hours": "9-17"}, {"Name": "cron", "Action": cron},
		}})
		f.Intend("*", "cron "+cron)
	}
	everything("allow")
	db := f.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	callAs := func(name string) error { return pingAs(h.Local(db.Port), "db", leafOf(t, consul, name)) }
	h.Eventually(t, "the allow", func() error { return callAs("cron") })

	policy.set(h.ReadPolicy + ` service_prefix "db" { policy = "deny" }`)
	everything("deny")
	h.Eventually(t, "the deny", func() error { return h.Closed(callAs("cron")) })
	awaitReadiness(t, f.XDS, 503)
	h.Check(t, errors.Join(h.Closed(callAs("web")), h.Closed(callAs("job"))))
}

func TestANewerFieldRelaysOnlyTheProxiesConcerned(t *testing.T) {
	f := startPosing(t, h.ConsulOptions{}, pose{version: "2.2.0"})
	f.XDS.Restart("--fallback", f.GRPC)
	f.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	web := caller(t, f.Mesh, "web", "db")
	awaitPing(t, local, web, "db")
	f.writeNewer("ConnectTimeout: 3s", `{Kind: service-resolver, Name: db, ConnectTimeout: 3s, SlowStart: {Window: 10s}}`)
	awaitAnswer(t, f.Mesh, "status", 0, "web-sidecar-proxy is relayed", `"SlowStart" is newer than xds`)
	awaitPing(t, local, web, "db")
	equal(t, "streams relayed", f.XDS.Metric(`xds_streams{state="relayed"}`), 1)
}

func TestNothingThatThisConsulSendsCountsAsNewer(t *testing.T) {
	m := startFront(t, h.ConsulOptions{})
	const headers = "RequestHeaders: {Add: {a: b}, Set: {c: d}, Remove: [e]}, ResponseHeaders: {Add: {a: b}}"
	for _, entry := range []string{
		`{Kind: mesh, TransparentProxy: {MeshDestinationsOnly: true}, TLS: {Incoming: {TLSMinVersion: TLSv1_2}, Outgoing: {TLSMaxVersion: TLSv1_3}},
			HTTP: {SanitizeXForwardedClientCert: true}, Peering: {PeerThroughMeshGateways: true}, Meta: {a: b}}`,
		`{Kind: proxy-defaults, Name: global, Config: {protocol: http}, Mode: direct, MeshGateway: {Mode: none},
			TransparentProxy: {OutboundListenerPort: 15002}}`,
		`{Kind: service-defaults, Name: web, Protocol: http, MaxInboundConnections: 9, LocalConnectTimeoutMs: 900, BalanceInboundConnections: exact_balance,
			Expose: {Paths: [{Path: /a, ListenerPort: 21500, LocalPathPort: 80, Protocol: http}]},
			UpstreamConfig: {Defaults: {Limits: {MaxConnections: 5}}, Overrides: [{Name: api, ConnectTimeoutMs: 900,
			PassiveHealthCheck: {Interval: 2s, MaxFailures: 2, EnforcingConsecutive5xx: 50}, BalanceOutboundConnections: exact_balance}]}}`,
		`{Kind: service-defaults, Name: outside, Destination: {Addresses: [example.test], Port: 443}}`,
		`{Kind: service-resolver, Name: api, ConnectTimeout: 3s, DefaultSubset: v1, Subsets: {v1: {Filter: "Service.Port != 1", OnlyPassing: true}},
			Failover: {"*": {Targets: [{Service: next}]}}, LoadBalancer: {Policy: ring_hash, RingHashConfig: {MinimumRingSize: 8},
			HashPolicies: [{Field: cookie, FieldValue: a, CookieConfig: {TTL: 5s, Path: /}, Terminal: true}]}}`,
		`{Kind: service-resolver, Name: next, Redirect: {Service: last}}`,
		`{Kind: service-splitter, Name: api, Splits: [{Weight: 50, ` + headers + `}, {Weight: 50, Service: next}]}`,
		`{Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /a, Methods: [GET], Header: [{Name: a, Exact: b, Invert: true}],
			QueryParam: [{Name: a, Present: true}]}}, Destination: {Service: next, PrefixRewrite: /, RequestTimeout: 2s, IdleTimeout: 3s,
			NumRetries: 2, RetryOnConnectFailure: true, RetryOn: [reset], RetryOnStatusCodes: [503], ` + headers + `}}]}`,
		`{Kind: ingress-gateway, Name: edge, TLS: {Enabled: true}, Defaults: {MaxConnections: 5},
			Listeners: [{Port: 8080, Protocol: http, Services: [{Name: api, Hosts: [a.test], Meta: {a: b}, MaxPendingRequests: 5, ` + headers + `}]}]}`,
		`{Kind: terminating-gateway, Name: egress, Services: [{Name: outside, CAFile: /ca.pem, SNI: example.test}]}`,
		`{Kind: service-intentions, Name: web, Sources: [{Name: edge, Action: allow, Description: a},
			{Name: api, Permissions: [{Action: allow, HTTP: {PathPrefix: /, Methods: [GET], Header: [{Name: a, Present: true}]}}]}]}`,
	} {
		m.Write("%s", entry)
	}
	// The old API adds an ID and times to a source.
	legacy := &api.Intention{SourceName: "web", DestinationName: "api", Action: api.IntentionActionAllow, Meta: map[string]string{"a": "b"}}
	_, _, err := m.Client.Connect().IntentionCreate(legacy, nil) //nolint:staticcheck // Consul still takes it
	h.Check(t, err)

	// Between them, these proxies depend on every entry.
	m.RegisterService(h.Service{Name: "web", Upstreams: map[string]int{"api": 9001, "moved": 9002}}, 21000)
	m.RegisterService(h.Service{Name: "api"}, 21001)
	m.Register("{Kind: ingress-gateway, Name: edge}")
	m.Register("{Kind: terminating-gateway, Name: egress, Port: 8443}")
	reported := func() int {
		return strings.Count(command(t, "doctor", "--consul-addr", m.address).stdout, "newer than xds")
	}
	m.writeNewer("Redirect: {Service: api}", `{Kind: service-resolver, Name: moved, Redirect: {Service: api}, Sticky: true}`)
	h.Eventually(t, "the one newer field alone to be reported", func() error {
		if n := reported(); n != 1 {
			return fmt.Errorf("%d are", n)
		}
		return nil
	})
}
