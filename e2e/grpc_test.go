package e2e

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	h "github.com/xds/xds/e2e/harness"
)

func TestGRPCAppSpreadsOverPlainInstancesAndFollowsThem(t *testing.T) {
	onBothLibraries(t, func(t *testing.T, lib library) {
		m := startPlain(t)
		expectNoRejection(t, m)
		register := func(id, fields string) { plainService(t, m.Consul, "api", id, fields) }
		register("api-1", "")
		register("api-2", "Tags: [canary], Meta: {track: canary}")
		// It has nothing of ours but the address.
		const stock = `{"xds_servers": [{"server_uri": %q, "channel_creds": [{"type": "insecure"}]}], "node": {"id": "stock"}}`
		client := lib.run(t, fmt.Sprintf(stock, m.XDS.GRPC), "-listen", "stock")
		call := client.to("api.service.consul")
		h.Check(t, call.Do().Is(200))
		awaitApps(t, call, "api-1", "api-2")
		awaitApps(t, client.to("Canary.API.service.consul:50051"), "api-2")

		underLoad(t, func() error { return call.Do().Is(200) }, func() {
			register("api-3", "")
			awaitApps(t, call, "api-1", "api-2", "api-3")
			h.Check(t, m.Client.Agent().EnableServiceMaintenance("api-1", ""))
			awaitApps(t, call, "api-2", "api-3")
			m.XDS.Restart()
			register("api-4", "Weights: {Passing: 18, Warning: 1}")
			h.Eventually(t, "api-4 to get nine calls in ten", func() error {
				if got := spread(call, 100); got["api-4"] < 75 || got["api-2"] == 0 || got["api-3"] == 0 {
					return fmt.Errorf("got %v", got)
				}
				return nil
			})
			m.Deregister("api-3", "api-4")
			awaitApps(t, call, "api-2")
		})

		for target, cause := range map[string]string{"api": "not the name of a cluster", "api.virtual.consul": "needs a certificate"} {
			// gRPC's own words after 15 s without a listener would be these.
			reply := client.to(target).Do()
			h.Check(t, reply.Is(503))
			equal(t, "the call to "+target+" timed out", strings.Contains(reply.Body, "does not exist"), false)
			m.XDS.AwaitProblem("bad_value", "xds:///"+target+`\"`, cause)
		}
		h.Check(t, client.to("late.service.consul").Do().Is(503))
		plainService(t, m.Consul, "late", "late", "")
		awaitApp(t, client.to("late.service.consul"), "late")

		// Its five streams are one client.
		status := awaitAnswer(t, m, "status", 1, "stock grpc - - - serving synced synced - synced - synced")
		equal(t, "rows of the client", strings.Count(status.stdout, " serving "), 1)
		h.Check(t, ask(t, m, "status", "stock").is(1, "api xds:///api.service.consul grpc", "late xds:///late.service.consul grpc"))
		h.Check(t, ask(t, m, "config", "stock").is(0, "cluster_name: late.service.consul", "cluster_name: api.service.consul"))
		h.Check(t, ask(t, m, "explain", "stock", "api").is(0, "dial xds:///api.service.consul", "1 of 2 instances"))
		h.Check(t, ask(t, m, "explain", "stock", "xds:///api.virtual.consul").is(1, "needs a certificate"))
		h.Check(t, ask(t, m, "explain", "stock", "xds:///api").is(1, "not the name of a cluster"))

		m.Write(`{Kind: service-defaults, Name: api, Protocol: grpc}`)
		m.Write(`{Kind: service-resolver, Name: api, Subsets: {canary: {Filter: Service.Meta.track == canary}, stable: {Filter: Service.Meta.track != canary}},
			LoadBalancer: {Policy: maglev, HashPolicies: [{Field: header, FieldValue: x-user}]}}`)
		m.Write(`{Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /demo.Canary/}}, Destination: {ServiceSubset: canary}}]}`)
		register("api-5", "")
		bootstrap, _ := grpcBootstrap(t, m, "", "--set", "api:discovery_chain=true", "--set", "late:load_balancer=least_request")
		routed := lib.run(t, bootstrap, "-listen", "routed")
		awaitApps(t, routed.method("api.service.consul", "/demo.Canary/Who"), "api-2")
		awaitApps(t, client.method("api.service.consul", "/demo.Canary/Who"), "api-2", "api-5")
		m.XDS.AwaitProblem("unsupported", "maglev", "it uses ring_hash")
		apps := map[string]bool{}
		for user := range 24 {
			got := spread(routed.to("api.service.consul", fmt.Sprint("X-User: ", user)), 4)
			equal(t, "apps for one user", len(got), 1)
			for app := range got {
				apps[app] = true
			}
		}
		equal(t, "apps for all users", fmt.Sprint(apps), "map[api-2:true api-5:true]")
		awaitApp(t, routed.to("late.service.consul"), "late")
		equal(t, "least_request is a Problem", strings.Contains(m.XDS.Output(), "the balancer least_request"), lib == cCore)
	})
}

func TestGRPCAppLosesNoCallWhenAResolverRetiresItsCluster(t *testing.T) {
	onBothLibraries(t, func(t *testing.T, lib library) {
		m := start(t, h.ConsulOptions{ACL: true})
		expectNoRejection(t, m)
		plainService(t, m.Consul, "api", "v1", "Meta: {version: v1}")
		plainService(t, m.Consul, "api", "v2", "Meta: {version: v2}")
		plainApps(t, m, "backup", "backup")
		subset := func(name string) {
			m.Write(`{Kind: service-resolver, Name: api, DefaultSubset: %s, Subsets: {%[1]s: {Filter: Service.Meta.version == %[1]s}}}`, name)
		}
		const failover = `{Kind: service-resolver, Name: dead, Failover: {"*": {Targets: [{Service: backup}]}}}`
		subset("v1")
		m.Write(failover)
		token := m.NewToken(h.ReadPolicy).SecretID
		bootstrap, _ := grpcBootstrap(t, m, "", "--set", "discovery_chain=true", "--token", token)
		client := lib.run(t, bootstrap, "-listen", "client")
		api, dead := client.to("api.service.consul"), client.to("dead.service.consul")
		awaitApp(t, api, "v1")
		awaitApp(t, dead, "backup")
		awaitAggregate := func(is func(text, part string) error) {
			h.Eventually(t, "the aggregate to come or go", func() error { return is(ask(t, m, "config", "grpc").stdout, "failover~") })
		}
		// The window is a few milliseconds, so several callers try it.
		inBursts := func(request h.Request) func() error {
			return func() error {
				var calls errgroup.Group
				for range 4 {
					calls.Go(func() error { return request.Do().Is(200) })
				}
				return calls.Wait()
			}
		}
		underLoad(t, inBursts(api), func() {
			for _, name := range []string{"v2", "v1", "v2", "v1"} {
				subset(name)
				awaitApps(t, api, name)
			}
		})
		underLoad(t, inBursts(dead), func() {
			for range 3 {
				m.Write(`{Kind: service-resolver, Name: dead, Redirect: {Service: backup}}`)
				awaitAggregate(lacks)
				m.Write(failover)
				awaitAggregate(holds)
			}
		})
		h.Check(t, lacks(m.XDS.Output(), "has no subset"))

		// One channel has a service both as a destination and as two others' failover.
		m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: grpc}}`)
		m.Write(`{Kind: service-resolver, Name: gone, Failover: {"*": {Targets: [{Service: backup}]}}}`)
		m.Write(`{Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /backup}}, Destination: {Service: backup}},
			{Match: {HTTP: {PathPrefix: /dead}}, Destination: {Service: dead}}, {Match: {HTTP: {PathPrefix: /gone}}, Destination: {Service: gone}}]}`)
		for _, service := range []string{"backup", "dead", "gone"} {
			awaitApp(t, client.method("api.service.consul", "/"+service+"/Who"), "backup")
		}

		lib.run(t, strings.NewReplacer(`"`+token+`"`, `["`+token+`"]`, `"id": "grpc"`, `"id": "listed"`).Replace(bootstrap), "-listen", "listed").
			to("api.service.consul").Do()
		awaitAnswer(t, m, "status listed", 1, "it is not a string")
		h.Check(t, lacks(ask(t, m, "status", "--json").stdout+m.XDS.Output(), token))
	})
}

func TestGRPCAppCallsServicesBehindSidecars(t *testing.T) {
	onBothLibraries(t, func(t *testing.T, lib library) {
		m := start(t, h.ConsulOptions{ACL: true}, "--log-level", "debug")
		expectNoRejection(t, m)
		m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: grpc}}`)
		v1, v2 := h.HTTPApp(t, "v1"), h.HTTPApp(t, "v2")
		first := m.Sidecar(h.Service{Name: "api", ID: "api-1", App: v1, Both: "Meta: {version: v1}"})
		second := m.Sidecar(h.Service{Name: "api", ID: "api-2", App: v2, Both: "Meta: {version: v2}"})
		m.Sidecar(h.Service{Name: "backup", App: h.HTTPApp(t, "backup")})
		bootstrap, token := grpcBootstrap(t, m, "web")
		client := lib.run(t, bootstrap, "-listen", "web")
		call := client.to("api.virtual.consul")
		h.Check(t, call.Do().Is(403))
		h.Check(t, ask(t, m, "explain", "web", "api").is(1, "dial xds:///api.virtual.consul with xDS credentials", "the default denies"))
		m.Intend("*", "web allow")
		awaitApps(t, call, "v1", "v2")
		// It has yet to dial this one.
		awaitAnswer(t, m, "explain web backup", 0, "dial xds:///backup.virtual.consul")
		awaitAnswer(t, m, "status", 0, "web grpc web", "web-certs certs web")

		const subsets = `Kind: service-resolver, Name: api, Subsets: {v1: {Filter: Service.Meta.version == v1}, v2: {Filter: Service.Meta.version == v2}}`
		underLoad(t, func() error { return call.Do().Is(200) }, func() {
			m.Write(`{%s, DefaultSubset: v1}`, subsets)
			awaitApps(t, call, "v1")
			m.Write(`{Kind: service-splitter, Name: api, Splits: [{Weight: 50, ServiceSubset: v2}, {Weight: 50, Service: backup}]}`)
			awaitApps(t, call, "backup", "v2")
			m.Write(`{Kind: service-router, Name: api, Routes: [
				{Match: {HTTP: {Header: [{Name: x-version, Exact: one}], Methods: [GET, POST]}}, Destination: {ServiceSubset: v1}},
				{Match: {HTTP: {PathExact: /demo.App/Hang}}, Destination: {RequestTimeout: 200ms}},
				{Match: {HTTP: {PathRegex: ".*/Old"}}, Destination: {Service: backup, RetryOnStatusCodes: [503], RequestHeaders: {Add: {x-a: b}}}},
				{Match: {HTTP: {Header: [{Name: grpc-timeout, Present: true}]}}, Destination: {ServiceSubset: v1}}]}`)
			awaitApps(t, client.to("api.virtual.consul", "X-Version: one"), "v1")
			awaitApps(t, client.method("api.virtual.consul", "/demo.App/Old"), "backup")
			h.Check(t, client.method("api.virtual.consul", "/demo.App/Hang").Do().Is(504))
			for _, what := range []string{"retriable-status-codes", "header changes", "grpc-timeout"} {
				m.XDS.AwaitProblem("unsupported", "gRPC cannot apply", what)
			}
			h.Check(t, ask(t, m, "explain", "web", "api", "--header", "x-version: one").is(0, "POST / takes the route for header x-version to api.virtual.v1.subset.consul", "cannot apply header changes"))
			m.Delete("service-router", "api")
			m.Delete("service-splitter", "api")
			awaitApps(t, call, "v1")
			m.Write(`{Kind: service-resolver, Name: api, Redirect: {Service: backup}}`)
			awaitApps(t, call, "backup")

			m.Write(`{Kind: service-resolver, Name: api, Failover: {"*": {Targets: [{Service: backup}]}}}`)
			awaitApps(t, call, "v1", "v2")
			for _, id := range []string{first.ID, second.ID} {
				h.Check(t, m.Client.Agent().EnableServiceMaintenance(id, ""))
			}
			awaitApps(t, call, "backup")
			h.Check(t, ask(t, m, "explain", "web", "api").is(0, "by failover"))
			for _, id := range []string{first.ID, second.ID} {
				h.Check(t, m.Client.Agent().DisableServiceMaintenance(id))
			}
			awaitApps(t, call, "v1", "v2")
			m.Delete("service-resolver", "api")
			h.Eventually(t, "the aggregate to go", func() error { return lacks(ask(t, m, "config", "web").stdout, "failover~") })
		})

		v1.Unwell.Store(true)
		awaitApps(t, call, "503", "v2")
		m.Write(`{Kind: service-router, Name: api, Routes: [{Destination: {NumRetries: 2, RetryOn: [unavailable]}}]}`)
		awaitApps(t, call, "v2")
		expectNoToken(t, m, token, "web")

		// A service of the mesh stands where another should be.
		config := &tls.Config{Certificates: []tls.Certificate{leafOf(t, m.Consul, "other")}, NextProtos: []string{"h2"}}
		impostor := h.ServeHTTP(t, "impostor", tls.NewListener(local.Listen(t, h.Local(h.FreePort(t))), config))
		m.Register(`{Name: other, Port: %d, Connect: {Native: true}}`, impostor.Port)
		m.Register(`{Name: bank, Port: %d, Connect: {Native: true}}`, impostor.Port)
		awaitApp(t, client.to("other.virtual.consul"), "impostor")
		requests := impostor.Requests.Load()
		refusal := map[library]string{grpcGo: "do not match any of the accepted SANs", cCore: "did not match SANs"}[lib]
		h.Eventually(t, "the impostor to be refused", func() error { return holds(client.to("bank.virtual.consul").Do().Body, refusal) })
		equal(t, "requests at the impostor", impostor.Requests.Load(), requests)

		// A refusal shows no token either.
		weak := m.ServiceToken("other")
		client = lib.run(t, strings.NewReplacer(token, weak, `"id": "web"`, `"id": "weak"`).Replace(bootstrap), "-listen", "weak")
		h.Check(t, client.to("api.virtual.consul").Do().Is(503))
		awaitAnswer(t, m, "status weak", 1, "weak is refused", `lacks service:write on "web"`)
		h.Check(t, lacks(ask(t, m, "status", "--json").stdout+m.XDS.Output(), weak))
		// It has not shown that it is web.
		awaitAnswer(t, m, "explain web backup", 0)
	})
}

func TestGRPCAppIsToldWhatStandsBetweenItAndAService(t *testing.T) {
	onBothLibraries(t, func(t *testing.T, lib library) {
		m := startPlain(t)
		expectNoRejection(t, m)
		for name, protocol := range map[string]string{"legacy": "grpc", "pages": "http"} {
			m.Write(`{Kind: service-defaults, Name: %s, Protocol: %s}`, name, protocol)
		}
		m.Sidecar(h.Service{Name: "bytes", App: h.HTTPApp(t, "bytes")})
		m.Sidecar(h.Service{Name: "pages", App: h.HTTPApp(t, "pages")})
		plainService(t, m.Consul, "legacy", "legacy", "")
		m.Write(`{Kind: terminating-gateway, Name: exit, Services: [{Name: legacy}]}`)
		m.Register(`{Kind: terminating-gateway, Name: exit, Address: 127.0.0.1, Port: %d}`, h.FreePort(t))
		m.Bootstrapped("--proxy-id", "exit").AwaitReady()
		bootstrap, _ := grpcBootstrap(t, m, "web")
		client := lib.run(t, bootstrap, "-listen", "web")

		// Each library fails where the other does not, and explain knows which.
		for service, c := range map[string]struct {
			works bool
			cause string
		}{
			"bytes":  {lib == grpcGo, "offers no HTTP/2"},
			"pages":  {false, "offers no HTTP/2"},
			"legacy": {lib == cCore, "GRPC_EXPERIMENTAL_XDS_SNI"},
		} {
			reply := client.to(service + ".virtual.consul").Do()
			if c.works {
				h.Check(t, reply.From(service))
				awaitAnswer(t, m, "explain web "+service, 0)
			} else {
				h.Check(t, reply.Is(503))
				awaitAnswer(t, m, "explain web "+service, 1, c.cause)
			}
		}
		h.Check(t, client.to("db.virtual.east.peer.consul").Do().Is(503))
		awaitAnswer(t, m, "explain web db.virtual.east.peer.consul", 1, "a peer's roots")

		bootstrap, _ = grpcBootstrap(t, m, "cron", "--set", "sends_sni=true")
		client = lib.run(t, bootstrap, "-listen", "cron", "GRPC_EXPERIMENTAL_XDS_SNI=true")
		h.Check(t, client.to("legacy.virtual.consul").Do().From("legacy"))
		awaitAnswer(t, m, "explain cron legacy", 0)
	})
}
