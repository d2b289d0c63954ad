package state

import (
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
)

func TestACheckOutputShowsWhatWasDialled(t *testing.T) {
	for _, c := range []struct{ kind, output, want string }{
		{"http", "HTTP GET http://10.0.0.1:21500/live?a=b: 200 OK Output: ok", "http://10.0.0.1:21500/live?a=b"},
		{"http", "HTTP HEAD http://[::1]:21500: 503 Service Unavailable Output: ", "http://[::1]:21500"},
		{
			"http",
			`Get "http://10.0.0.1:21500/live": dial tcp 10.0.0.1:21500: connect: connection refused`,
			"http://10.0.0.1:21500/live",
		},
		{"http", "", ""},
		// The app's own answer must not be able to name a path.
		{"http", "HTTP GET http://h:1/a: 200 OK Output: HTTP GET http://h:1/secret: 200 OK", "http://h:1/a"},
		{"http", "unknown\nHTTP GET http://h:1/secret: 200 OK", ""},
		{"grpc", "gRPC check 10.0.0.1:21500/api: success", "10.0.0.1:21500"},
		{"grpc", "gRPC check [::1]:21500: success", "[::1]:21500"},
		{
			"grpc",
			`rpc error: code = Unavailable desc = "transport: Error while dialing ` +
				`dial tcp 10.0.0.1:21500: connect: connection refused"`,
			"10.0.0.1:21500",
		},
	} {
		probe, ok := newProbe(&api.HealthCheck{ServiceID: "web", Type: c.kind, Output: c.output})
		if !ok || probe.LastTarget != c.want {
			t.Errorf("%q: got %q (%t), want %q", c.output, probe.LastTarget, ok, c.want)
		}
	}
}

func TestOnlyAServicesHTTPAndGRPCChecksAreProbes(t *testing.T) {
	found := ProbesOf([]*api.HealthCheck{
		{CheckID: "node", Type: "http"},
		{CheckID: "ttl", ServiceID: "web", Type: "ttl", Output: "HTTP GET http://h:1/a: 200 OK"},
		{CheckID: "external", ServiceID: "web", Definition: api.HealthCheckDefinition{GRPC: "h:1"}},
	})
	if len(found) != 1 || found[0] != (Probe{ID: "external", ServiceID: "web", GRPC: true, DefinedTarget: "h:1"}) {
		t.Errorf("got %+v", found)
	}
}

func TestARedirectDoesNotChooseTheExposedPath(t *testing.T) {
	var last []Probe
	for _, step := range [][2]string{
		{`Get "http://:9/admin": refused`, ""},
		{`Get "http://:21500/live": refused`, "/live"},
		{`Get "http://:21500/admin": timeout`, "/live"},
		{"", "/live"},
		{"HTTP GET http://:21500/ready: 404 Not Found Output: ", "/ready"},
	} {
		check := &api.HealthCheck{CheckID: "c", ServiceID: "a", Type: "http", ExposedPort: 21500, Output: step[0]}
		last = KeepKnownURLs(ProbesOf([]*api.HealthCheck{check}), last)
		got := strings.TrimPrefix(last[0].LastTarget, "http://:21500")
		if got != step[1] {
			t.Errorf("after %q the path is %q, want %q", step[0], got, step[1])
		}
	}
}
