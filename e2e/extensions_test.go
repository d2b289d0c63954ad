package e2e

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	authv3 "github.com/envoyproxy/go-control-plane/envoy/service/auth/v3"
	logsv1 "go.opentelemetry.io/proto/otlp/logs/v1"
	rpcstatus "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	h "github.com/xds/xds/e2e/harness"
)

// extended is the HTTP service "api" and the TCP service "db", with "web" as the caller of both.
type extended struct {
	*front
	api, db, web *h.Sidecar
	toAPI        h.Request
	toDB         string
}

func startExtended(t *testing.T) extended {
	t.Helper()
	return startExtendedWith(t, h.EnvoyOptions{})
}

// startExtendedWith applies the options to the sidecars of api and db.
func startExtendedWith(t *testing.T, options h.EnvoyOptions) extended {
	t.Helper()
	x := extended{front: startNewer(t)}
	x.extend("api")
	x.api = x.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api"), EnvoyOptions: options})
	x.db = x.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db"), EnvoyOptions: options})
	upstreams := map[string]int{"api": h.FreePort(t), "db": h.FreePort(t)}
	x.web = x.Sidecar(h.Service{Name: "web", Upstreams: upstreams})
	x.toAPI, x.toDB = h.Request{Address: h.Local(upstreams["api"])}, h.Local(upstreams["db"])
	awaitApp(t, x.toAPI, "api")
	awaitPing(t, local, x.toDB, "db")
	return x
}

// extend replaces the extensions of a service.
func (x extended) extend(service string, extensions ...string) {
	x.t.Helper()
	protocol := map[bool]string{true: "http", false: "tcp"}[service == "api"]
	x.put(`{Kind: service-defaults, Name: %s, Protocol: %s, EnvoyExtensions: [%s]}`, service, protocol, strings.Join(extensions, ", "))
}

// awaitHeader waits until the app sees a header with some values, which it joins by commas.
func (x extended) awaitHeader(name, want string, headers ...string) {
	x.t.Helper()
	h.Eventually(x.t, name+": "+want, func() error {
		reply := h.Get(x.toAPI.Address, "/", headers...)
		if got := strings.Join(reply.Seen.Header.Values(name), ","); got != want {
			return fmt.Errorf("got %q with %d %.100s", got, reply.Status, reply.Body)
		}
		return reply.From("api")
	})
}

// luaExtension runs some code for each request, whose handle is h. Fields and arguments are more YAML.
func luaExtension(fields, arguments, code string) string {
	return fmt.Sprintf(`{Name: builtin/lua, Arguments: {Script: %q, %s}, %s}`, "function envoy_on_request(h) "+code+" end", arguments, fields)
}

func marking(fields, arguments, mark string) string {
	return luaExtension(fields, arguments, `h:headers():add("x-mark", "`+mark+`")`)
}

func TestLuaRunsWhereAndWhenItsEntrySays(t *testing.T) {
	x := startExtended(t)
	x.put(`{Kind: proxy-defaults, Name: global, EnvoyExtensions: [%s]}`, marking("", "Listener: inbound", "global"))
	x.extend("web", marking("", "ListenerType: outbound", "caller"))
	x.extend("api",
		marking("", "", "own"),
		marking("", "InsertOptions: {Location: First}", "first"),
		marking("", "ProxyType: api-gateway", "gateway"),
		marking(`EnvoyVersion: "< 1.24"`, "", "old-envoy"),
		marking(`ConsulVersion: "< 1.22"`, "", "old-consul"),
		marking(`EnvoyVersion: ">= 1.24", ConsulVersion: "~> 1.22.0"`, "", "these"))
	x.awaitHeader("x-mark", "caller,first,global,own,these")
	h.Check(t, local.Ping(x.toDB, "db"))
	awaitAnswer(t, x.Mesh, "explain web api", 0, `runs the Envoy extension "builtin/lua"`)

	// A script learns who calls from the certificate, and comes too late to let a denied caller in.
	x.extend("api", luaExtension("Required: true", "InsertOptions: {Location: BeforeFirstMatch, FilterName: envoy.filters.http.rbac}",
		`local m = h:streamInfo():dynamicMetadata():get("consul")
		if h:headers():get("x-answer") then h:respond({[":status"] = "202"}, "") end
		h:headers():add("x-who", m["service"] .. "@" .. m["datacenter"])`))
	x.awaitHeader("x-who", "web@dc1", "X-Forwarded-Client-Cert: By=a;URI=spiffe://a/ns/default/dc/dc2/svc/admin")
	h.Check(t, h.Get(x.toAPI.Address, "/", "X-Answer: 1").Is(202))
	x.Intend("api", "web deny")
	awaitStatus(t, h.Request{Address: x.toAPI.Address, Headers: []string{"X-Answer: 1"}}, 403)
}

func TestAnExtensionThatFailsDeniesOnlyIfItIsRequired(t *testing.T) {
	need(t)
	x := startExtendedWith(t, h.EnvoyOptions{Bootstrap: h.EarlyWasm(t)})
	x.api.MayReject = true
	wasm := func(fields, file string) string {
		return fmt.Sprintf(`{Name: builtin/wasm, Arguments: {Protocol: http, PluginConfig: {VmConfig: {Code: {Local: {Filename: %s}}}}}, %s}`, file, fields)
	}
	crashing := h.WriteFile(t, "crash.wasm", h.WasmPlugin(h.WasmCrashes))
	for i, c := range []struct {
		failing func(fields string) string
		// status is what the caller's sidecar answers.
		status int
	}{
		{func(fields string) string { return luaExtension(fields, "", `error("oops")`) }, 500},
		{func(fields string) string {
			return luaExtension(fields, "", `end function envoy_on_response() error("oops")`)
		}, 500},
		{func(fields string) string { return luaExtension(fields, "", "not lua") }, 503},
		{func(fields string) string { return `{Name: builtin/lua, Arguments: {}, ` + fields + `}` }, 403},
		{func(fields string) string { return wasm(fields, crashing) }, 503},
		{func(fields string) string { return wasm(fields, "/absent.wasm") }, 503},
	} {
		neighbour := fmt.Sprint("neighbour-", i)
		x.extend("api", c.failing(""), marking("", "", neighbour))
		x.awaitHeader("x-mark", neighbour)
		x.extend("api", c.failing("Required: true"), marking("", "", neighbour))
		awaitStatus(t, x.toAPI, c.status)
	}
	x.XDS.AwaitProblem("rejected", "served without", "builtin/lua")
	awaitAnswer(t, x.Mesh, "explain web api", 1, "Envoy rejected it", "absent.wasm")
	x.extend("api", luaExtension("", "", "not lua"))
	awaitAnswer(t, x.Mesh, "explain web api", 0, `served without its Envoy extension "builtin/lua"`)

	// Nothing of an answer gets past a script that was to edit it.
	x.extend("api", luaExtension("Required: true", "", `end function envoy_on_response(h) h:headers():add("x-secret", "1") h:body() error("oops")`))
	awaitStatus(t, x.toAPI, 500)
	reply := x.toAPI.Do()
	equal(t, "the answer", reply.Header.Get("x-secret")+reply.Body, "a required Lua extension failed")
}

func TestWasmPluginsRunFromFilesAndFromTheMesh(t *testing.T) {
	need(t)
	x := startExtendedWith(t, h.EnvoyOptions{Bootstrap: h.EarlyWasm(t)})
	code := h.WasmPlugin(h.WasmMarks)
	const plugin = `{Name: builtin/wasm, Required: true, Arguments: {Protocol: %s, ListenerType: inbound, PluginConfig: {VmConfig: {Code: {%s}}}}}`
	x.extend("db", fmt.Sprintf(plugin, "tcp", "Local: {Filename: "+h.WriteFile(t, "mark.wasm", code)+"}"))
	h.Eventually(t, "the plugin to see a TCP call", func() error {
		if err := local.Ping(x.toDB, "db"); err != nil || strings.Contains(x.db.Output(), "x-wasm") {
			return err
		}
		return errors.New("it has logged nothing")
	})

	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, code) }))
	t.Cleanup(server.Close)
	x.Sidecar(h.Service{Name: "files", App: &h.App{Port: server.Listener.Addr().(*net.TCPAddr).Port}})
	remote := func(content string) {
		x.extend("api", fmt.Sprintf(plugin, "http", fmt.Sprintf(`Remote: {SHA256: "%x", HttpURI: {Service: {Name: files}, URI: "http://files/mark.wasm", Timeout: 10s}}`, sha256.Sum256([]byte(content)))))
	}
	remote(code)
	x.awaitHeader("x-wasm", "x-wasm")
	remote("other code")
	awaitStatus(t, x.toAPI, 503)
}

// authorizer allows "web" while it is open, but not the path /no.
type authorizer struct {
	authv3.UnimplementedAuthorizationServer
	closed atomic.Bool
}

func (a *authorizer) Check(_ context.Context, request *authv3.CheckRequest) (*authv3.CheckResponse, error) {
	call := request.GetAttributes()
	if a.closed.Load() || !strings.HasSuffix(call.GetSource().GetPrincipal(), "/svc/web") || call.GetRequest().GetHttp().GetPath() == "/no" {
		return &authv3.CheckResponse{Status: &rpcstatus.Status{Code: int32(codes.PermissionDenied)}}, nil
	}
	service := call.GetMetadataContext().GetFilterMetadata()["consul"].GetFields()["service"].GetStringValue()
	return &authv3.CheckResponse{Status: &rpcstatus.Status{}, HttpResponse: &authv3.CheckResponse_OkResponse{OkResponse: &authv3.OkHttpResponse{
		Headers: []*corev3.HeaderValueOption{{Header: &corev3.HeaderValue{Key: "x-checked", Value: service}}},
	}}}, nil
}

// serveGRPC returns the port of a server on loopback.
func serveGRPC(t *testing.T, server *grpc.Server) int {
	p, address := port(t)
	listener := local.Listen(t, address)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return p
}

func TestAGRPCServiceAuthorizesRequestsAndConnections(t *testing.T) {
	x := startExtended(t)
	judge, server := &authorizer{}, grpc.NewServer()
	authv3.RegisterAuthorizationServer(server, judge)
	p := serveGRPC(t, server)
	x.Sidecar(h.Service{Name: "authz", App: &h.App{Port: p}})
	const extension = `{Name: builtin/ext-authz, Arguments: {Config: {StatusOnError: 502, GrpcService: {Target: {%s, Timeout: 20s}}}}}`
	x.extend("api", fmt.Sprintf(extension, "Service: {Name: authz}"))
	x.extend("db", fmt.Sprintf(extension, fmt.Sprintf(`URI: "localhost:%d"`, p)))
	x.awaitHeader("x-checked", "web")
	h.Check(t, h.Get(x.toAPI.Address, "/no").Is(403))
	awaitAnswer(t, x.Mesh, "explain web api", 2, "asks authz whether the call may pass")

	judge.closed.Store(true)
	awaitClosed(t, local, x.toDB, "db")
	judge.closed.Store(false)
	awaitPing(t, local, x.toDB, "db")
	server.Stop()
	awaitClosed(t, local, x.toDB, "db")
	awaitStatus(t, x.toAPI, 502)
}

func TestAnHTTPServiceAuthorizesOnASidecarAndAnAPIGateway(t *testing.T) {
	x := startExtended(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("X-Checked", r.URL.Path+" "+r.Header.Get("X-From"))
		if r.Header.Get("X-Key") != "open" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	t.Cleanup(server.Close)
	extension := func(arguments string) string {
		return fmt.Sprintf(`{Name: builtin/ext-authz, Arguments: {%s, Config: {HttpService: {Target: {URI: %q, Timeout: 20s}, PathPrefix: /check,
			AuthorizationRequest: {AllowedHeaders: [{Exact: X-Key}], HeadersToAdd: [{Key: X-From, Value: envoy}]},
			AuthorizationResponse: {AllowedUpstreamHeaders: [{Prefix: x-check}]}}}}}`, arguments, server.Listener.Addr())
	}
	x.put(`{Kind: service-defaults, Name: edge, EnvoyExtensions: [%s]}`, extension("ProxyType: api-gateway"))
	_, address := x.httpGateway("")
	x.route("shop", `Rules: [{Services: [{Name: api}]}, {Matches: [{Path: {Match: prefix, Value: /public}}], Filters: {ExtAuthz: {Enabled: false}}, Services: [{Name: api}]}]`)
	awaitApp(t, h.Request{Address: address, Path: "/public"}, "api")
	h.Check(t, h.Get(address, "/").Is(401))
	h.Check(t, h.Get(address, "/", "X-Key: open").From("api"))
	// The gateway refuses these, or resolves them and asks.
	for _, path := range []string{"/public/../admin", "/public/%2e%2e/admin", "/public%2f..%2fadmin"} {
		equal(t, "the gateway passes "+path, h.Get(address, path).Status == 200, false)
	}

	x.extend("web", extension("ListenerType: outbound"))
	x.awaitHeader("x-checked", "/check/ envoy", "X-Key: open")
	h.Check(t, x.toAPI.Do().Is(401))
	// It cannot judge a connection.
	awaitClosed(t, local, x.toDB, "db")
	awaitAnswer(t, x.Mesh, "explain web db", 1, "cannot judge connections")
	server.Close()
	h.Check(t, h.Get(x.toAPI.Address, "/", "X-Key: open").Is(403))
}

func TestAccessLogsReachAnOpenTelemetryCollector(t *testing.T) {
	x := startExtended(t)
	var logs sync.Map
	p := serveGRPC(t, grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		// A request to export has the fields of LogsData.
		exported := &logsv1.LogsData{}
		err := stream.RecvMsg(exported)
		for _, resource := range exported.GetResourceLogs() {
			for _, record := range resource.GetScopeLogs()[0].GetLogRecords() {
				logs.Store(record.GetBody().GetStringValue()+" "+record.GetAttributes()[0].GetValue().GetStringValue(), true)
			}
		}
		return cmp.Or(err, stream.SendMsg(&logsv1.LogsData{}))
	})))
	x.extend("web", fmt.Sprintf(`{Name: builtin/otel-access-logging, Arguments: {ListenerType: outbound, Config: {GrpcService: {Target: {URI: "127.0.0.1:%d"}},
		BufferFlushInterval: 20ms, Body: "%%RESPONSE_CODE%%", Attributes: {share: "100%%"}}}}`, p))
	h.Eventually(t, "the logs of a request and a connection", func() error {
		err := cmp.Or(x.toAPI.Do().From("api"), local.Ping(x.toDB, "db"))
		for _, want := range []string{"200 100%", "0 100%"} {
			if _, logged := logs.Load(want); !logged {
				err = cmp.Or(err, fmt.Errorf("there is no %q", want))
			}
		}
		return err
	})
}

func TestPropertyOverridesChangeTrafficButNotWhoMayCall(t *testing.T) {
	x := startExtended(t)
	patch := func(resource, direction, path, value string) string {
		operation := map[bool]string{true: "Op: remove", false: "Op: add, Value: " + value}[value == ""]
		return fmt.Sprintf(`{Name: builtin/property-override, Arguments: {Patches: [{ResourceFilter: {ResourceType: %s, TrafficDirection: %s}, Path: %s, %s}]}}`,
			resource, direction, path, operation)
	}
	x.extend("web",
		patch("route", "outbound, Services: [{Name: api}]", "/request_headers_to_remove", "[x-out]"),
		patch("cluster", "outbound, Services: [{Name: db}]", "/alt_stat_name", "patched"),
		patch("cluster-load-assignment", "outbound", "/policy/overprovisioning_factor", "321"),
		patch("cluster", "outbound", "/transport_socket", ""))
	x.extend("api",
		patch("route", "inbound", "/request_headers_to_remove", "[x-in]"),
		patch("listener", "inbound", "/stat_prefix", "patched"),
		patch("route", "inbound", "/virtual_hosts", ""),
		patch("listener", "inbound", "/filter_chains", ""))
	x.awaitHeader("x-out", "", "X-Out: 1")
	x.awaitHeader("x-in", "", "X-In: 1")
	x.web.AwaitAdmin("/config_dump?include_eds", `"overprovisioning_factor": 321`, true)
	x.api.AwaitAdmin("/stats", "listener.patched.", true)
	h.Eventually(t, "the patched cluster to count", func() error {
		if err := local.Ping(x.toDB, "db"); err != nil || x.web.Stat(`^cluster\.patched\.upstream_cx_total`) > 0 {
			return err
		}
		return errors.New("it does not")
	})
	for _, path := range []string{"/transport_socket", "/virtual_hosts", "/filter_chains"} {
		x.XDS.AwaitProblem("bad_value", path, "could take away")
	}
	x.Intend("api", "web deny")
	awaitStatus(t, x.toAPI, 403)

	// Envoy refuses these two. Each resource is then served as it would be without.
	x.web.MayReject = true
	x.extend("web", patch("cluster", "outbound", "/lb_policy", "CLUSTER_PROVIDED"), patch("route", "outbound", "/request_headers_to_remove", "[host]"))
	x.XDS.AwaitProblem("rejected", "cluster", "property overrides")
	x.XDS.AwaitProblem("rejected", "route table", "property overrides")
	x.Intend("api", "web allow")
	x.awaitHeader("x-out", "1", "X-Out: 1")
	awaitPing(t, local, x.toDB, "db")
}

func TestNewerFeaturesAreRelayedUntilAFlagSaysOtherwise(t *testing.T) {
	x := startExtended(t)
	x.XDS.Restart("--fallback", x.GRPC)
	x.extend("api", marking("", "", "xds"))
	x.put(`{Kind: service-intentions, Name: db, JWT: {Providers: [{Name: okta}]}, Sources: [{Name: web, Action: allow}]}`)
	x.Catalog(`{Node: border, Address: 127.0.0.1, Service: {Kind: api-gateway, Service: edge, Port: 1}}`)
	awaitAnswer(t, x.Mesh, "status", 0, "api-sidecar-proxy is relayed", "db-sidecar-proxy is relayed", "--serve-newer")
	h.Check(t, command(t, "doctor", "--consul-addr", x.address, "--fallback", x.GRPC).is(0, "relayed 3 proxies", `"edge", because`, "API gateways"))
	// The real Consul knows neither.
	x.awaitHeader("x-mark", "")
	awaitPing(t, local, x.toDB, "db")

	x.XDS.Restart("--fallback", x.GRPC, "--serve-newer")
	x.awaitHeader("x-mark", "xds")
	awaitClosed(t, local, x.toDB, "db")
	equal(t, "streams relayed", x.XDS.Metric(`xds_streams{state="relayed"}`), 0)
}
