// Package expose decides which paths of an app bypass mTLS. A sidecar's exposed paths and its service's checks go in;
// a list of mesh.ExposedPath comes out. It is pure.
package expose

import (
	"cmp"
	"fmt"
	"math"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// grpcHealthPath is the method that Consul's gRPC checks call.
const grpcHealthPath = "/grpc.health.v1.Health/Check"

// Sidecar is what a registration says about exposure.
type Sidecar struct {
	// ServicePort is the app's port, and the default for every local port.
	ServicePort int
	Paths       []Path
	// Checks is empty unless Expose.Checks is on.
	Checks []Check
	// CheckPorts gives the local port of checks, by lower-case ID or name. Consul does not show it.
	CheckPorts map[string]int
}

// Path is an exposed path as a user wrote it.
type Path struct {
	ListenerPort, LocalPort int
	Path, Protocol          string
	Prefix                  bool
	// AgentOnly is set for a path that stands for a check.
	AgentOnly bool
}

// Check is an HTTP or gRPC check of the service.
type Check struct {
	ID, Name    string
	GRPC        bool
	ExposedPort int
	// Dialled is the URL or host:port that the check last called, and Defined the one that it was registered with.
	// Either may be unknown.
	Dialled, Defined string
	// Mute is set when Dialled has been unknown for long.
	Mute bool
}

// Paths returns the paths to expose, ordered by port. Those on one port can share a listener.
func Paths(sidecar Sidecar) ([]mesh.ExposedPath, []mesh.Problem) {
	var paths []mesh.ExposedPath
	var problems []mesh.Problem
	add := func(subject string, path mesh.ExposedPath, problem *mesh.Problem) {
		if problem == nil && path.Path != "" {
			problem = clash(paths, path)
		}
		switch {
		case problem != nil:
			problem.Subject = subject
			problems = append(problems, *problem)
		case path.Path != "" && !slices.Contains(paths, path):
			paths = append(paths, path)
		}
	}
	for _, p := range sidecar.Paths {
		path, problem := fromPath(p, sidecar.ServicePort)
		add(fmt.Sprintf("exposed path %q", p.Path), path, problem)
	}
	for _, c := range sidecar.Checks {
		path, problem := fromCheck(c, sidecar)
		add(fmt.Sprintf("exposed check %q", c.ID), path, problem)
	}
	slices.SortStableFunc(paths, func(a, b mesh.ExposedPath) int {
		// Within a port the most specific path must come first.
		return cmp.Or(cmp.Compare(a.ListenerPort, b.ListenerPort), cmp.Compare(len(b.Path), len(a.Path)))
	})
	return paths, problems
}

func fromPath(p Path, servicePort int) (mesh.ExposedPath, *mesh.Problem) {
	protocol, _ := mesh.ParseProtocol(cmp.Or(strings.TrimSpace(p.Protocol), "http"))
	// A query string is no part of what Envoy matches.
	path, _, _ := strings.Cut(strings.TrimSpace(p.Path), "?")
	localPort := cmp.Or(p.LocalPort, servicePort)
	fail := func(cause, fix string) (mesh.ExposedPath, *mesh.Problem) {
		return mesh.ExposedPath{}, &mesh.Problem{Code: mesh.NoListener, Cause: cause, Fix: fix}
	}
	switch {
	case !strings.HasPrefix(path, "/") || strings.ContainsFunc(path, func(r rune) bool { return r <= ' ' || r == '#' }):
		return fail("it is not a URL path", "start it with / and percent-encode spaces and #")
	case !protocol.IsHTTP():
		return fail(fmt.Sprintf("its protocol %q has no paths", p.Protocol), "use http or http2")
	case !isPort(p.ListenerPort):
		return fail(fmt.Sprintf("its listener port is %d", p.ListenerPort), "set listener_port to a free port")
	case !isPort(localPort):
		return fail(fmt.Sprintf("its local port is %d", localPort), "set local_path_port to the port on which the app serves it")
	}
	return mesh.ExposedPath{
		ListenerPort: uint16(p.ListenerPort), LocalPort: uint16(localPort), Path: path, Prefix: p.Prefix, Protocol: protocol,
		AgentOnly: p.AgentOnly,
	}, nil
}

// fromCheck returns neither a path nor a problem for a check that has yet to run.
func fromCheck(c Check, sidecar Sidecar) (mesh.ExposedPath, *mesh.Problem) {
	dialled, defined := parseTarget(c.Dialled, c.GRPC), parseTarget(c.Defined, c.GRPC)
	p := Path{
		// The agent reports no port when the sidecar was registered before the service, but the output shows it.
		ListenerPort: cmp.Or(c.ExposedPort, dialled.port),
		LocalPort:    cmp.Or(sidecar.CheckPorts[strings.ToLower(c.ID)], sidecar.CheckPorts[strings.ToLower(c.Name)], defined.port),
		Path:         cmp.Or(defined.path, dialled.path),
		AgentOnly:    true,
	}
	if c.GRPC {
		p.Path, p.Protocol = grpcHealthPath, string(mesh.HTTP2)
	}
	switch {
	case dialled.tls || defined.tls:
		return mesh.ExposedPath{}, &mesh.Problem{
			Code: mesh.NoListener, Cause: "it uses HTTPS, and an exposed port speaks plain HTTP", Fix: "check an http:// URL",
		}
	case c.Mute && (p.Path == "" || p.ListenerPort == 0):
		return mesh.ExposedPath{}, &mesh.Problem{
			Code: mesh.NoListener, Cause: "Consul shows its path only in its output, and there has been none",
			Fix: "turn off discard_check_output on the agent, or list the path in Expose.Paths; a check with a long interval only needs its first run",
		}
	case p.ListenerPort == 0 && c.Defined == "" && c.Dialled == "", p.Path == "":
		return mesh.ExposedPath{}, nil
	case p.ListenerPort == 0 || c.ExposedPort == 0 && p.ListenerPort == cmp.Or(p.LocalPort, sidecar.ServicePort):
		return mesh.ExposedPath{}, &mesh.Problem{
			Code:  mesh.NoListener,
			Cause: "no agent has given it a port on the proxy",
			Fix:   "register the service and its sidecar with the node's agent, or list the path in Expose.Paths",
		}
	}
	return fromPath(p, sidecar.ServicePort)
}

type target struct {
	port int
	path string
	tls  bool
}

func parseTarget(text string, grpc bool) (t target) {
	if grpc {
		address, _, _ := strings.Cut(text, "/")
		_, port, _ := net.SplitHostPort(address)
		t.port, _ = strconv.Atoi(port)
		return t
	}
	if u, err := url.Parse(text); err == nil && text != "" {
		t.port, _ = strconv.Atoi(u.Port())
		t.path, t.tls = cmp.Or(u.EscapedPath(), "/"), u.Scheme == "https"
	}
	return t
}

func clash(paths []mesh.ExposedPath, path mesh.ExposedPath) *mesh.Problem {
	for _, other := range paths {
		samePath := other.Path == path.Path && other.Prefix == path.Prefix
		if other.ListenerPort == path.ListenerPort && other != path && (samePath || other.AgentOnly != path.AgentOnly) {
			return &mesh.Problem{
				Code:  mesh.Conflict,
				Cause: fmt.Sprintf("port %d already exposes %q in another way", path.ListenerPort, other.Path),
				Fix:   "give one of them another listener port",
			}
		}
	}
	return nil
}

func isPort(n int) bool { return n > 0 && n <= math.MaxUint16 }
