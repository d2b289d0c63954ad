package expose

import (
	"cmp"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// grpcHealthPath is the method that Consul's gRPC checks call.
const grpcHealthPath = "/grpc.health.v1.Health/Check"

// pathOfCheck returns the path that a check calls. For a check that has yet to run, both results are nil.
func pathOfCheck(check mesh.CheckToExpose, exposure mesh.Exposure) (*mesh.PathToExpose, *refusal) {
	last := parseTarget(check.LastTarget, check.GRPC)
	defined := parseTarget(check.DefinedTarget, check.GRPC)
	// The agent reports no port when the sidecar was registered before the service, but the output shows it.
	listenerPort := cmp.Or(check.ExposedPort, last.port)
	var atAgent mesh.AgentPath
	for _, candidate := range exposure.AgentPaths {
		if candidate.ListenerPort == listenerPort {
			atAgent = candidate
		}
	}
	path := &mesh.PathToExpose{
		ListenerPort: listenerPort,
		LocalPort: cmp.Or(
			exposure.CheckPorts[strings.ToLower(check.ID)],
			exposure.CheckPorts[strings.ToLower(check.Name)],
			atAgent.LocalPort,
			defined.port,
		),
		Path:      cmp.Or(defined.path, last.path, atAgent.Path),
		AgentOnly: true,
	}
	if check.GRPC {
		path.Path = grpcHealthPath
		path.Protocol = string(mesh.HTTP2)
	}
	nothingKnown := path.ListenerPort == 0 && check.DefinedTarget == "" && check.LastTarget == ""
	callsAppDirectly := check.ExposedPort == 0 && path.ListenerPort == cmp.Or(path.LocalPort, exposure.ServicePort)
	switch {
	case last.tls || defined.tls:
		return nil, &refusal{
			reason: mesh.CheckUsesTLS,
			cause:  "it uses HTTPS, and an exposed port speaks plain HTTP",
			fix:    "check an http:// URL",
		}
	case check.NoOutput && (path.Path == "" || path.ListenerPort == 0):
		return nil, &refusal{
			reason: mesh.CheckPathUnknown,
			cause:  "Consul shows its path only in its output and over its own xDS, and neither has come",
			fix: "turn off discard_check_output on the agent, open its gRPC port, or list the path in Expose.Paths; " +
				"a check with a long interval only needs its first run",
		}
	case nothingKnown || path.Path == "":
		return nil, nil
	case path.ListenerPort == 0 || callsAppDirectly:
		return nil, &refusal{
			reason: mesh.CheckPortUnknown,
			cause:  "no agent has given it a port on the proxy",
			fix:    "register the service and its sidecar with the node's agent, or list the path in Expose.Paths",
		}
	}
	return path, nil
}

// target is what a check calls. Whatever is not known is zero.
type target struct {
	port int
	path string
	tls  bool
}

// parseTarget reads a URL, or for a gRPC check HOST:PORT[/SERVICE].
func parseTarget(text string, grpc bool) target {
	if grpc {
		address, _, _ := strings.Cut(text, "/")
		_, portText, _ := net.SplitHostPort(address)
		port, _ := strconv.Atoi(portText)
		return target{port: port}
	}
	u, err := url.Parse(text)
	if err != nil || text == "" {
		return target{}
	}
	port, _ := strconv.Atoi(u.Port())
	return target{
		port: port,
		path: cmp.Or(u.EscapedPath(), "/"),
		tls:  u.Scheme == "https",
	}
}
