package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	h "github.com/xds/xds/e2e/harness"
)

// grpcCaller makes calls over one connection, with pairs of metadata, and returns how each ends.
type grpcCaller func(method string, pairs ...string) codes.Code

func newGRPCCaller(t *testing.T, address string, security credentials.TransportCredentials) grpcCaller {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(security))
	h.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	return func(method string, pairs ...string) codes.Code {
		ctx, cancel := context.WithTimeout(metadata.AppendToOutgoingContext(t.Context(), pairs...), h.Patience)
		defer cancel()
		return status.Code(conn.Invoke(ctx, method, &emptypb.Empty{}, &emptypb.Empty{}))
	}
}

func presenting(certificates ...tls.Certificate) credentials.TransportCredentials {
	return credentials.NewTLS(&tls.Config{InsecureSkipVerify: true, Certificates: certificates})
}

func (call grpcCaller) await(t *testing.T, want codes.Code, method string, pairs ...string) {
	t.Helper()
	h.Eventually(t, fmt.Sprint(want, " for ", method, pairs), func() error {
		if got := call(method, pairs...); got != want {
			return fmt.Errorf("got %s", got)
		}
		return nil
	})
}

func TestGRPCAppServesWithMutualTLSAndIntentions(t *testing.T) {
	onBothLibraries(t, func(t *testing.T, lib library) {
		const who = "/demo.App/Who"
		key := h.NewCertificate(t)
		ca := map[string]any{"enabled": true, "ca_config": map[string]any{"private_key": key.KeyPEM}}
		m := start(t, h.ConsulOptions{ACL: true, Config: map[string]any{"connect": ca}}, "--log-level", "debug")
		expectNoRejection(t, m)
		m.Write(`{Kind: service-defaults, Name: api, Protocol: grpc}`)
		m.Intend("api", "web allow", "proxied allow")
		bootstrap, token := grpcBootstrap(t, m, "api")
		server := lib.run(t, bootstrap, "-native", "api")
		m.Register(`{Name: api, Port: %d, Connect: {Native: true}}`, server.port)
		as := func(name string) grpcCaller {
			return newGRPCCaller(t, server.address, presenting(leafOf(t, m.Consul, name)))
		}
		web, other, web2 := as("web"), as("other"), as("web2")
		web.await(t, codes.OK, who)
		equal(t, "a caller with no intention", other(who), codes.PermissionDenied)
		equal(t, "a caller with a longer name", web2(who), codes.PermissionDenied)

		// The other library calls it with no proxy, and a sidecar does.
		bootstrap, _ = grpcBootstrap(t, m, "web")
		client := map[library]library{grpcGo: cCore, cCore: grpcGo}[lib].run(t, bootstrap, "-listen", "web")
		h.Check(t, client.to("api.virtual.consul").Do().From("api"))
		newGRPCCaller(t, caller(t, m, "proxied", "api"), insecure.NewCredentials()).await(t, codes.OK, who)
		awaitAnswer(t, m, "explain proxied api", 0, `the gRPC app "api" is connected`, "applies the intentions itself")
		awaitAnswer(t, m, "status api", 0, "xds/server/"+server.address+" "+server.address)

		h.Check(t, client.to("api.service.consul").Do().Is(503))
		awaitAnswer(t, m, "explain web api.service.consul", 1, "demands mTLS")

		signer := authority{t: t, site: &site{Mesh: m, t: t}, key: key.Pair.PrivateKey}
		forged := func(id string) grpcCaller {
			return newGRPCCaller(t, server.address, presenting(signer.sign(x509.Certificate{DNSNames: []string{signer.id("web")}}, id)))
		}
		equal(t, "web with a DNS name", forged(signer.id("web"))(who), codes.OK)
		for _, id := range []string{signer.id("other"), signer.id("we"), signer.id("web2"), signer.id("other?/svc/web"), signer.gatewayID()} {
			equal(t, id+" with web's ID as a DNS name", forged(id)(who), codes.PermissionDenied)
		}
		for what, security := range map[string]credentials.TransportCredentials{
			"no TLS": insecure.NewCredentials(), "no certificate": presenting(), "a foreign certificate": presenting(h.NewCertificate(t).Pair),
		} {
			equal(t, "a caller with "+what, newGRPCCaller(t, server.address, security)(who), codes.Unavailable)
		}

		// The first call after the server's ACK is denied, on the connection that was allowed.
		m.Intend("api", "web deny", "* allow")
		h.Eventually(t, "the rules to be sent", func() error { return lacks(ask(t, m, "config", "api").stdout, "/svc/proxied") })
		awaitAnswer(t, m, "status api", 0, "serving - - - synced - synced")
		equal(t, "the next call", web(who), codes.PermissionDenied)
		h.Check(t, client.to("api.virtual.consul").Do().Is(403))
		equal(t, "a caller that * allows", other(who), codes.OK)
		equal(t, "a gateway's ID with a service's as a DNS name",
			newGRPCCaller(t, server.address, presenting(signer.sign(x509.Certificate{DNSNames: []string{signer.id("other")}}, signer.gatewayID())))(who),
			codes.PermissionDenied)
		h.Check(t, ask(t, m, "explain", "web", "api").is(1, `the intention from "web" to "api" denies`))

		m.Write(`{Kind: service-intentions, Name: api, Sources: [
			{Name: other, Permissions: [{Action: allow, HTTP: {Header: [{Name: grpc-timeout, Present: true}]}}]},
			{Name: web, Permissions: [
				{Action: allow, HTTP: {PathExact: /demo.Admin/Ping}},
				{Action: deny, HTTP: {PathPrefix: /demo.Admin/}},
				{Action: deny, HTTP: {Header: [{Name: x-debug, Present: true}]}},
				{Action: deny, HTTP: {PathRegex: ".*/Pay", Header: [{Name: x-tier, Exact: gold, Invert: true}]}},
				{Action: deny, HTTP: {Methods: [GET]}},
				{Action: allow, HTTP: {PathPrefix: /demo., Methods: [POST]}}]}]}`)
		web.await(t, codes.OK, who)
		for _, c := range []struct {
			method string
			pairs  []string
			want   codes.Code
		}{
			{"/demo.Admin/Ping", nil, codes.OK},
			{"/demo.Admin/Drop", nil, codes.PermissionDenied},
			{who, []string{"x-debug", "1"}, codes.PermissionDenied},
			{who, []string{"x-debug", ""}, codes.PermissionDenied},
			{"/demo.App/Pay", nil, codes.PermissionDenied},
			{"/demo.App/Pay", []string{"x-tier", "tin"}, codes.PermissionDenied},
			{"/demo.App/Pay", []string{"x-tier", "gold"}, codes.OK},
			{"/other.App/Who", nil, codes.PermissionDenied},
		} {
			equal(t, fmt.Sprint(c.method, c.pairs), web(c.method, c.pairs...), c.want)
			question := []string{"explain", "web", "api", "--path", c.method}
			if c.pairs != nil {
				question = append(question, "--header", c.pairs[0]+": "+c.pairs[1])
			}
			h.Check(t, ask(t, m, question...).is(map[codes.Code]int{codes.PermissionDenied: 1}[c.want]))
		}
		equal(t, "a query on a denied method", web("/demo.App/Pay?a"), codes.PermissionDenied)
		// gRPC's own client sends no such value.
		request, _ := http.NewRequest(http.MethodPost, "https://"+server.address+who, bytes.NewReader(make([]byte, 5)))
		request.Header = http.Header{"Content-Type": {"application/grpc"}, "Te": {"trailers"}, "X-Debug": {"caf\xe9"}}
		config := &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{leafOf(t, m.Consul, "web")}}
		response, err := (&http.Transport{ForceAttemptHTTP2: true, TLSClientConfig: config}).RoundTrip(request)
		h.Check(t, err)
		response.Body.Close()
		equal(t, "a denied header that is not UTF-8", response.Header.Get("Grpc-Status"), fmt.Sprint(int(codes.PermissionDenied)))
		equal(t, "a caller whose rule gRPC cannot judge", other(who), codes.PermissionDenied)
		m.XDS.AwaitProblem("unenforceable", "grpc-timeout", "that caller is denied")
		expectNoToken(t, m, token, "api")
	})
}

func TestGRPCAppIsToldWhatKeepsCallersFromItsServer(t *testing.T) {
	onBothLibraries(t, func(t *testing.T, lib library) {
		const who = "/demo.App/Who"
		f := startNewer(t)
		m := f.Mesh
		expectNoRejection(t, m)
		bootstrap, _ := grpcBootstrap(t, m, "api")
		server := lib.run(t, bootstrap, "-native", "api")
		proxied := newGRPCCaller(t, caller(t, m, "proxied", "api"), insecure.NewCredentials())
		m.Register(`{Name: api, Port: %d}`, server.port)
		awaitAnswer(t, m, "explain proxied api", 1, "native = true")
		m.Register(`{Name: api, Port: %d, Connect: {Native: true}}`, server.port)
		if lib == cCore {
			awaitAnswer(t, m, "explain proxied api", 1, "the protocol tcp")
			equal(t, "a call through a TCP sidecar", proxied(who), codes.Unavailable)
		} else {
			proxied.await(t, codes.OK, who)
			awaitAnswer(t, m, "explain proxied api", 0)
		}
		m.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
		awaitAnswer(t, m, "explain proxied api", 1, "the protocol http")
		m.Write(`{Kind: service-defaults, Name: api, Protocol: grpc}`)
		awaitAnswer(t, m, "explain proxied api", 0)
		m.Register(`{Name: api, Port: %d, Connect: {Native: true}}`, h.FreePort(t))
		awaitAnswer(t, m, "explain proxied api", 2, "listens on no port that an instance")

		web := newGRPCCaller(t, server.address, presenting(leafOf(t, m.Consul, "web")))
		okta := newIssuer(t, "okta")
		f.provider(okta, "")
		f.put(`{Kind: service-intentions, Name: api, Sources: [{Name: web, Permissions: [
			{Action: allow, HTTP: {PathPrefix: /demo.Admin/}, JWT: {Providers: [{Name: okta}]}}, {Action: allow, HTTP: {PathPrefix: /}}]}]}`)
		web.await(t, codes.PermissionDenied, "/demo.Admin/Ping", "authorization", "Bearer "+okta.token(object{}))
		equal(t, "a call that needs no token", web(who), codes.OK)
		f.put(`{Kind: service-defaults, Name: api, Protocol: grpc, EnvoyExtensions: [%s]}`, luaExtension("Required: true", "", ""))
		web.await(t, codes.PermissionDenied, who)
		m.XDS.AwaitProblem("unenforceable", "every caller is denied")
	})
}

func TestGRPCAppCallsAnotherDatacenterThroughGateways(t *testing.T) {
	onBothLibraries(t, func(t *testing.T, lib library) {
		if !isolated(t) {
			return
		}
		sites := federate(t, byXDS, byXDS)
		near, far := sites[0], sites[1]
		near.Intend("api", "web allow")
		near.Write("{Kind: proxy-defaults, Name: global, Config: {protocol: grpc}, MeshGateway: {Mode: local}}")
		far.awaitEntry("proxy-defaults", "global")
		near.startGateway()
		far.startGateway()
		far.httpService("api")
		near.leaveOnlyByGateway()

		dir, address := filepath.Join(t.TempDir(), "certs"), h.Local(h.FreePort(t))
		as := []string{"--server", near.XDS.GRPC, "--identity", "web", "--token", near.serviceToken("web")}
		near.Run(t, h.Command(binary, append([]string{"certs", "--once", "--dir", dir}, as...)...))
		bootstrap := local.Run(t, h.Command(binary, append([]string{"bootstrap", "--grpc", "--certs-dir", dir, "--set", "sends_sni=true"}, as...)...))
		app := lib.command(t, "-name", "web", "-listen", address)
		app.Env = append(app.Env, "GRPC_EXPERIMENTAL_XDS_SNI=true", "GRPC_XDS_BOOTSTRAP="+h.WriteFile(t, "grpc.json", bootstrap))
		near.Host.Start(t, "web on gRPC", app)
		awaitApp(t, h.Request{Host: near.Host, Address: address, Authority: "api.virtual.dc2.consul"}, far.app("api"))
	})
}
