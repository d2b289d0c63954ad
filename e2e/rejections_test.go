package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	h "github.com/xds/xds/e2e/harness"
)

const envoyType = `"@type": type.googleapis.com/envoy.`

// asOverride turns YAML into the quoted JSON that a config key takes.
func asOverride(t *testing.T, format string, args ...any) string {
	t.Helper()
	encoded, err := yaml.YAMLToJSON([]byte(strings.ReplaceAll(fmt.Sprintf(format, args...), "\t", " ")))
	h.Check(t, err)
	return strconv.Quote(string(encoded))
}

// httpOverride is a listener with one HTTP chain. Routes is a field, and filters may end in a comma.
func httpOverride(t *testing.T, name, routes, filters string) string {
	t.Helper()
	return asOverride(t, `{name: %[2]s, filter_chains: [{filters: [{name: http, typed_config: {
		%[1]sextensions.filters.network.http_connection_manager.v3.HttpConnectionManager, stat_prefix: mine, %[3]s,
		http_filters: [%[4]s {name: router, typed_config: {%[1]sextensions.filters.http.router.v3.Router}}]}}]}]}`,
		envoyType, name, routes, filters)
}

func routesTo(cluster string) string {
	return `route_config: {virtual_hosts: [{name: all, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: ` + cluster + `}}]}]}`
}

// Go compiles hugeExpression, and Envoy finds it too large.
var hugeExpression = "/" + strings.Repeat(`\pL{1000}`, 200)

const jwtKey = "a key that only this test knows."

func jwtFilter(keyFile string) string {
	return fmt.Sprintf(`{name: jwt, typed_config: {%sextensions.filters.http.jwt_authn.v3.JwtAuthentication,
		providers: {p: {local_jwks: {filename: %s}}}, rules: [{match: {prefix: /}, requires: {provider_name: p}}]}},`, envoyType, keyFile)
}

// writeJWTKey also returns the header of a request that the key admits.
func writeJWTKey(t *testing.T, path string) string {
	encode := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
	keys := h.WriteFile(t, "keys", `{"keys": [{"kty": "oct", "alg": "HS256", "k": "`+encode(jwtKey)+`"}]}`)
	h.Check(t, os.Rename(keys, path))
	signed := encode(`{"alg": "HS256"}`) + "." + encode(`{"iss": "test"}`)
	mac := hmac.New(sha256.New, []byte(jwtKey))
	mac.Write([]byte(signed))
	return "Authorization: Bearer " + signed + "." + encode(string(mac.Sum(nil)))
}

func TestAPublicListenerDeniesUntilItsOverrideCanBeApplied(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := startPlain(t)
		m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
		app, public := h.HTTPApp(t, "api"), h.FreePort(t)
		register := func(config string, args ...any) string {
			return m.RegisterService(h.Service{Name: "api", App: app, Proxy: "Config: {" + fmt.Sprintf(config, args...) + "}"}, public)
		}
		m.Bootstrapped("--proxy-id", register(""), "--protocol", variant).MayReject = true
		web := h.Request{Address: caller(t, m, "web", "api")}
		expectDenied := func(code string, cause ...string) {
			t.Helper()
			m.XDS.AwaitProblem(code, append(cause, "all calls through it are denied")...)
			h.Eventually(t, "the listener to close its connections", func() error {
				return h.Closed(pingAs(h.Local(public), "api", leafOf(t, m.Consul, "probe")))
			})
			awaitStatus(t, web, 503)
			awaitAnswer(t, m, "explain web api", 1, append(cause, "all calls through it are denied")...)
		}
		// Envoy takes a cluster that does not exist yet, and fails its calls. It does not take this.
		badAuthorizer := fmt.Sprintf(`{name: authz, typed_config: {%sextensions.filters.http.ext_authz.v3.ExtAuthz,
			grpc_service: {envoy_grpc: {cluster_name: authorizer}}, allowed_headers: {patterns: [{safe_regex: {regex: "(unclosed"}}]}}},`, envoyType)
		for _, c := range []struct{ override, code, cause string }{
			{`'{"filter_chains": ['`, "unenforceable", "is not a JSON object"},
			{`'{"filter_chainz": []}'`, "unenforceable", "filter_chainz"},
			{httpOverride(t, "mine", routesTo("local_app"), badAuthorizer), "rejected", "unclosed"},
		} {
			awaitApp(t, web, "api")
			register("envoy_public_listener_json: %s", c.override)
			expectDenied(c.code, c.cause)
			register("")
		}

		// The tracer stays broken, and must not keep the rest from healing.
		keyFile := filepath.Join(t.TempDir(), "jwks.json")
		register(`envoy_public_listener_json: %s, envoy_listener_tracing_json: '{"provider": {"name": "nosuch"}}'`,
			httpOverride(t, "mine", routesTo("local_app"), jwtFilter(keyFile)))
		expectDenied("rejected", "jwks.json")
		reached, rejections := app.Requests.Load(), m.XDS.Metric("xds_rejections_total")
		var withJWT h.Request
		underLoad(t, func() error {
			if reply := web.Do(); reply.Status != 503 && reply.Status != 401 {
				return fmt.Errorf("a request with no JWT got %+.100v", reply)
			}
			return nil
		}, func() {
			h.Eventually(t, "another try", func() error {
				if m.XDS.Metric("xds_rejections_total") == rejections {
					return errors.New("there was none")
				}
				return nil
			})
			withJWT = h.Request{Address: web.Address, Headers: []string{writeJWTKey(t, keyFile)}}
			awaitStatus(t, web, 401)
		})
		equal(t, "requests that reached the app", app.Requests.Load(), reached)
		awaitApp(t, withJWT, "api")
		m.XDS.AwaitProblem("rejected", "served without its tracing")
		awaitMetric(t, m.XDS, "xds_problems", 1)
		equal(t, "times that the missing file was logged as a denial", strings.Count(m.XDS.Output(), "denied: mine: Invalid path"), 1)
	})
}

func TestABadOverrideCostsOnlyItself(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := startPlain(t)
		m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
		m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
		noRoutes := `rds: {route_config_name: nosuch, config_source: {ads: {}}}`
		noFilter := `{name: nosuch},`
		marking := fmt.Sprintf(`{name: mark, typed_config: {%sextensions.filters.http.header_mutation.v3.HeaderMutation,
			mutations: {request_mutations: [{append: {header: {key: x-mark, value: kept}}}]}}},`, envoyType)
		toAPI := routesTo("api.default.dc1.internal." + trustDomainOf(t, m))
		ports := map[string]int{}
		var upstreams []string
		for name, override := range map[string]string{
			"waits":    httpOverride(t, "waits", noRoutes, ""),
			"rejected": httpOverride(t, "my-api", toAPI, noFilter),
			// Its name is the end of the rejected one's.
			"innocent":   httpOverride(t, "api", toAPI, marking),
			"restricted": httpOverride(t, "restricted", toAPI, jwtFilter("/no/such/file")),
		} {
			ports[name] = h.FreePort(t)
			upstreams = append(upstreams, fmt.Sprintf(`{DestinationName: api, LocalBindPort: %d, Datacenter: %q, Config: {envoy_listener_json: %s}}`,
				ports[name], "dc1"+strings.Repeat(" ", len(upstreams)), override))
		}
		id := m.RegisterService(h.Service{Name: "web", Proxy: "Upstreams: [" + strings.Join(upstreams, ",") + "]"}, h.FreePort(t))
		envoy := m.Bootstrapped("--proxy-id", id, "--protocol", variant)
		envoy.MayReject = true
		envoy.AwaitReady()
		call := func(name string) h.Request { return h.Request{Address: h.Local(ports[name])} }
		awaitApp(t, call("waits"), "api")
		awaitApp(t, call("rejected"), "api")
		h.Eventually(t, "the denial", func() error { return h.Closed(call("restricted").Do().Err) })
		m.XDS.AwaitProblem("bad_value", "envoy_listener_json", `route \"nosuch\"`)
		m.XDS.AwaitProblem("rejected", "without its override", "my-api")
		equal(t, "the innocent listener's mark", awaitApp(t, call("innocent"), "api").Seen.Header.Get("X-Mark"), "kept")

		// Trying the override again must not cut the connections of its substitute.
		held, rejections := hold(t, local, call("rejected").Address), m.XDS.Metric("xds_rejections_total")
		underLoad(t, func() error { return held.Do(h.Request{}).From("api") }, func() {
			h.Eventually(t, "more tries", func() error {
				if m.XDS.Metric("xds_rejections_total") < rejections+2 {
					return errors.New("there were none")
				}
				return nil
			})
		})
		awaitMetric(t, m.XDS, "xds_problems", 3)
	})
}

func trustDomainOf(t *testing.T, m *h.Mesh) string {
	roots, _, err := m.Client.Connect().CARoots(nil)
	h.Check(t, err)
	return roots.TrustDomain
}

// Envoy's list of what it rejects ends after 4 KB.
func TestManyRejectedListenersAllGetTheirSubstitutes(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		f := startFront(t, h.ConsulOptions{})
		log := filepath.Join(t.TempDir(), "access.log")
		f.writeNewer("", `{Kind: proxy-defaults, Name: global, AccessLogs: {Enabled: true, Type: file, Path: `+log+`},
			Config: {protocol: http, envoy_listener_tracing_json: '{"provider": {"name": "nosuch"}}'}}`)
		upstreams := map[string]int{}
		for i := range 80 {
			upstreams[fmt.Sprint("service-", i)] = h.FreePort(t)
		}
		envoy := f.Bootstrapped("--proxy-id", f.RegisterService(h.Service{Name: "web", Upstreams: upstreams}, h.FreePort(t)), "--protocol", variant)
		envoy.MayReject = true
		for _, p := range upstreams {
			awaitStatus(t, h.Request{Address: h.Local(p), Path: "/logged"}, 503)
		}
		h.Eventually(t, "the access log, which is not at fault", func() error {
			if text, err := os.ReadFile(log); !strings.Contains(string(text), "/logged") {
				return errors.Join(errors.New("it lacks the requests"), err)
			}
			return nil
		})
	})
}

func TestARejectedRouteTableTakesNoOtherWithIt(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := startPlain(t)
		m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
		m.Write(`{Kind: service-router, Name: bad, Routes: [{Match: {HTTP: {PathRegex: '%s'}}}]}`, hugeExpression)
		upstreams := map[string]int{"bad": h.FreePort(t)}
		for _, name := range []string{"api", "shop"} {
			m.Sidecar(h.Service{Name: name, App: h.HTTPApp(t, name)})
			upstreams[name] = h.FreePort(t)
		}
		id := m.RegisterService(h.Service{Name: "web", Upstreams: upstreams}, h.FreePort(t))
		m.Bootstrapped("--proxy-id", id, "--protocol", variant).MayReject = true
		for _, name := range []string{"api", "shop"} {
			awaitApp(t, h.Request{Address: h.Local(upstreams[name])}, name)
		}
		awaitAnswer(t, m, "status "+id, 1, "has rejected routes")
	})
}

// Envoy keeps the last version of what it rejects, which here is the one without TLS.
func TestTLSThatEnvoyRejectsLeavesNothingInTheClear(t *testing.T) {
	m := startPlain(t)
	server := h.NewCertificate(t, "db.example.com")
	plain := h.TCPApp(t, "plain")
	secure := h.ServeTCP("secure", tls.NewListener(local.Listen(t, h.Local(h.FreePort(t))), &tls.Config{Certificates: []tls.Certificate{server.Pair}}))
	m.Register(`{Name: db, Port: %d}`, plain.Port)
	m.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: db}]}`)
	terminating(t, m, "egress", h.EnvoyOptions{}).MayReject = true
	web := caller(t, m, "web", "db")
	awaitPing(t, local, web, "plain")

	caFile := filepath.Join(t.TempDir(), "ca.pem")
	m.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: db, CAFile: %s}]}`, caFile)
	m.XDS.AwaitProblem("rejected", "ca.pem", "denied")
	awaitClosed(t, local, web, "plain")
	awaitAnswer(t, m, "explain web db", 1, "ca.pem")
	m.Register(`{Name: db, Port: %d}`, secure.Port)
	h.Check(t, os.Rename(h.WriteFile(t, "ca.pem", server.CertPEM), caFile))
	awaitPing(t, local, web, "secure")
}

func TestRejectedRoutesOfAPublicListenerDeny(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := startPlain(t)
		m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
		app, public := h.HTTPApp(t, "api"), h.FreePort(t)
		register := func(routes string) string {
			config := "Config: {envoy_public_listener_json: " + httpOverride(t, "mine", routes, "") + "}"
			return m.RegisterService(h.Service{Name: "api", App: app, Proxy: config}, public)
		}
		m.Bootstrapped("--proxy-id", register(routesTo("local_app")), "--protocol", variant).MayReject = true
		admin := h.Request{Address: caller(t, m, "web", "api"), Path: "/admin"}
		awaitApp(t, admin, "api")

		register(`route_config: {virtual_hosts: [
			{name: a, domains: ["*"], routes: [{match: {prefix: /admin}, direct_response: {status: 401}}]},
			{name: twice, domains: ["*"], routes: [{match: {prefix: /}, route: {cluster: local_app}}]}]}`)
		m.XDS.AwaitProblem("rejected", "every caller is denied")
		awaitStatus(t, admin, 403)
		register(routesTo("local_app"))
		awaitApp(t, admin, "api")
	})
}
