package e2e

import (
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestAnExtensionDeniesOnlyWhatItWouldGuard(t *testing.T) {
	f := startPosing(t, h.ConsulOptions{}, pose{version: "1.22.0"})
	p, toDB := port(t)
	f.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	f.Sidecar(h.Service{Name: "api", App: h.TCPApp(t, "api"), Upstreams: map[string]int{"db": p}})
	toAPI := caller(t, f.Mesh, "web", "api")
	authorize := func(arguments string) {
		f.writeNewer("", `{Kind: service-defaults, Name: api, EnvoyExtensions: [{Name: builtin/ext-authz, Arguments: {`+arguments+`}}]}`)
	}

	authorize("ProxyType: connect-proxy")
	awaitClosed(t, local, toAPI, "api")
	awaitPing(t, local, toDB, "db")

	authorize("listener_type: outbound")
	awaitClosed(t, local, toDB, "db")
	awaitPing(t, local, toAPI, "api")
	awaitAnswer(t, f.Mesh, "explain api db", 1, "ext-authz", "own calls")

	authorize("ProxyType: api-gateway")
	awaitPing(t, local, toDB, "db")
	h.Check(t, local.Ping(toAPI, "api"))
	awaitAnswer(t, f.Mesh, "status", 0)
}

func TestTheCallerOfALambdaFunctionHasAProblemAndIsRelayed(t *testing.T) {
	f := startPosing(t, h.ConsulOptions{}, pose{version: "1.22.0"})
	f.writeNewer("Protocol: http", `{Kind: service-defaults, Name: resize, Protocol: http,
		EnvoyExtensions: [{Name: builtin/aws/lambda, Arguments: {ARN: "arn:aws:lambda:eu-west-1:1:function:resize"}}]}`)
	f.Register("{Name: resize}")
	p, toDB := port(t)
	f.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	f.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"resize": h.FreePort(t), "db": p}})
	f.XDS.AwaitProblem("unsupported", "resize", "Lambda")
	awaitAnswer(t, f.Mesh, "explain web resize", 1, "Lambda", "--fallback")

	f.XDS.Restart("--fallback", f.GRPC)
	awaitAnswer(t, f.Mesh, "status", 0, "web-sidecar-proxy is relayed", "Lambda")
	awaitPing(t, local, toDB, "db")
	equal(t, "streams relayed", f.XDS.Metric(`xds_streams{state="relayed"}`), 1)
}
