package expose

import (
	"fmt"
	"strings"
	"testing"

	"github.com/xds/xds/internal/mesh"
)

func TestPaths(t *testing.T) {
	// The service's port is 8080. A result lists "listener>local path protocol" for each path, then the Problems' codes.
	for name, c := range map[string]struct {
		paths  []mesh.PathToExpose
		checks []mesh.CheckToExpose
		want   string
	}{
		"defaults":          {paths: []mesh.PathToExpose{{ListenerPort: 1, Path: "/a"}}, want: "1>8080 /a http"},
		"as people type it": {paths: []mesh.PathToExpose{{ListenerPort: 1, LocalPort: 2, Path: " /a?b=c ", Protocol: " HTTP2 "}}, want: "1>2 /a http2"},
		"by port, then the longest path": {
			paths: []mesh.PathToExpose{{ListenerPort: 2, Path: "/c"}, {ListenerPort: 1, Path: "/a", Prefix: true}, {ListenerPort: 1, Path: "/a/b", Prefix: true}},
			want:  "1>8080 /a/b* http, 1>8080 /a* http, 2>8080 /c http",
		},
		"a repeat counts once": {paths: []mesh.PathToExpose{{ListenerPort: 1, Path: "/a"}, {ListenerPort: 1, Path: "/a?x"}}, want: "1>8080 /a http"},
		"one path to two ports": {
			paths: []mesh.PathToExpose{{ListenerPort: 1, Path: "/a"}, {ListenerPort: 1, LocalPort: 2, Path: "/a"}}, want: "1>8080 /a http, conflict",
		},
		"no path":         {paths: []mesh.PathToExpose{{ListenerPort: 1}}, want: "no_listener"},
		"a space":         {paths: []mesh.PathToExpose{{ListenerPort: 1, Path: "/a b"}}, want: "no_listener"},
		"tcp":             {paths: []mesh.PathToExpose{{ListenerPort: 1, Path: "/a", Protocol: "tcp"}}, want: "no_listener"},
		"ports too large": {paths: []mesh.PathToExpose{{ListenerPort: 65537, Path: "/a"}, {ListenerPort: 1, LocalPort: 65537, Path: "/a"}}, want: "no_listener, no_listener"},

		"a check's output gives port and path": {checks: []mesh.CheckToExpose{{LastTarget: "http://10.0.0.1:21500/a%20b?x"}}, want: "21500>8080 /a%20b http agent"},
		"the agent's port wins over an old output": {
			checks: []mesh.CheckToExpose{{ExposedPort: 21502, LastTarget: "http://[::1]:21500"}}, want: "21502>8080 / http agent",
		},
		"a definition gives the local port": {checks: []mesh.CheckToExpose{{ExposedPort: 21500, DefinedTarget: "http://app:9090/a"}}, want: "21500>9090 /a http agent"},
		"a local port by name":              {checks: []mesh.CheckToExpose{{Name: "Admin", LastTarget: "http://h:21500/a"}}, want: "21500>9999 /a http agent"},
		"gRPC": {
			checks: []mesh.CheckToExpose{{GRPC: true, LastTarget: "10.0.0.1:21500/api"}}, want: "21500>8080 /grpc.health.v1.Health/Check http2 agent",
		},
		"a check that has yet to run":      {checks: []mesh.CheckToExpose{{}, {ExposedPort: 21500}, {GRPC: true}}},
		"a check that still dials the app": {checks: []mesh.CheckToExpose{{LastTarget: "http://h:8080/a"}}, want: "no_listener"},
		"HTTPS":                            {checks: []mesh.CheckToExpose{{LastTarget: "https://h:21500/a"}}, want: "no_listener"},
		"a check shares no port with paths": {
			paths: []mesh.PathToExpose{{ListenerPort: 21500, Path: "/a"}}, checks: []mesh.CheckToExpose{{LastTarget: "http://h:21500/b"}}, want: "21500>8080 /a http, conflict",
		},
	} {
		t.Run(name, func(t *testing.T) {
			paths, problems := Paths(mesh.Exposure{ServicePort: 8080, Paths: c.paths, Checks: c.checks, CheckPorts: map[string]int{"admin": 9999}})
			var found []string
			for _, p := range paths {
				prefix, agent := map[bool]string{true: "*"}[p.Prefix], map[bool]string{true: " agent"}[p.AgentOnly]
				found = append(found, fmt.Sprintf("%d>%d %s%s %s%s", p.ListenerPort, p.LocalPort, p.Path, prefix, p.Protocol, agent))
			}
			for _, p := range problems {
				if p.Subject.Text == "" || p.Cause == "" || p.Fix == "" {
					t.Errorf("incomplete: %+v", p)
				}
				found = append(found, string(p.Code))
			}
			if got := strings.Join(found, ", "); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
