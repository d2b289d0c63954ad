// Package expose decides which paths of an app bypass mTLS. A sidecar's exposed paths and its service's checks go in;
// the paths to serve come out. It is pure.
package expose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// Paths returns the paths to expose, ordered by port. Those on one port can share a listener.
func Paths(exposure mesh.Exposure) ([]mesh.ExposedPath, []mesh.Problem) {
	var accepted pathList
	var problems []mesh.Problem
	for _, path := range exposure.Paths {
		if refused := accepted.add(path, exposure); refused != nil {
			problems = append(problems, refused.about(mesh.AboutExposedPath.Named(path.Path)))
		}
	}
	for _, check := range exposure.Checks {
		path, refused := pathOfCheck(check, exposure)
		if path != nil {
			refused = accepted.add(*path, exposure)
		}
		if refused != nil {
			problems = append(problems, refused.about(mesh.AboutExposedCheck.Named(check.ID)))
		}
	}
	slices.SortStableFunc(accepted, func(a, b mesh.ExposedPath) int {
		// Within a port the most specific path must come first.
		return cmp.Or(cmp.Compare(a.ListenerPort, b.ListenerPort), cmp.Compare(len(b.Path), len(a.Path)))
	})
	return accepted, problems
}

// refusal is why a path or a check is not exposed: a Problem that lacks its subject.
type refusal struct {
	reason mesh.Reason
	cause  string
	fix    string
}

func (r *refusal) about(subject mesh.Subject) mesh.Problem {
	return mesh.NewProblem(r.reason, subject, r.cause, r.fix)
}

type pathList []mesh.ExposedPath

// add appends a path, unless it is there already, is invalid, or clashes with an earlier one.
func (l *pathList) add(wanted mesh.PathToExpose, exposure mesh.Exposure) *refusal {
	path, refused := validate(wanted, exposure)
	if refused != nil || slices.Contains(*l, path) {
		return refused
	}
	for _, earlier := range *l {
		if clash(earlier, path) {
			return &refusal{
				reason: mesh.PathExposedTwice,
				cause:  fmt.Sprintf("port %d already exposes %q in another way", path.ListenerPort, earlier.Path),
				fix:    "give one of them another listener port",
			}
		}
	}
	*l = append(*l, path)
	return nil
}

// clash reports whether two different paths cannot share a listener, which admits the same sources to all its paths.
func clash(a, b mesh.ExposedPath) bool {
	samePath := a.Path == b.Path && a.Prefix == b.Prefix
	return a.ListenerPort == b.ListenerPort && (samePath || a.AgentOnly != b.AgentOnly)
}

func validate(wanted mesh.PathToExpose, exposure mesh.Exposure) (mesh.ExposedPath, *refusal) {
	protocol, _ := mesh.ParseProtocol(cmp.Or(strings.TrimSpace(wanted.Protocol), "http"))
	// A query string is no part of what Envoy matches.
	path, _, _ := strings.Cut(strings.TrimSpace(wanted.Path), "?")
	localPort := cmp.Or(wanted.LocalPort, exposure.ServicePort)
	invalid := func(cause, fix string) (mesh.ExposedPath, *refusal) {
		return mesh.ExposedPath{}, &refusal{reason: mesh.InvalidExposedPath, cause: cause, fix: fix}
	}
	switch {
	case !isURLPath(path):
		return invalid("it is not a URL path", "start it with / and percent-encode spaces and #")
	case !protocol.IsHTTP():
		return invalid(fmt.Sprintf("its protocol %q has no paths", wanted.Protocol), "use http or http2")
	case !mesh.IsPort(wanted.ListenerPort):
		return invalid(fmt.Sprintf("its listener port is %d", wanted.ListenerPort), "set listener_port to a free port")
	case !mesh.IsPort(localPort) && (localPort != 0 || !exposure.OnSocket):
		return invalid(fmt.Sprintf("its local port is %d", localPort),
			"set local_path_port to the port on which the app serves it")
	}
	return mesh.ExposedPath{
		ListenerPort: uint16(wanted.ListenerPort),
		LocalPort:    uint16(localPort),
		Path:         path,
		Prefix:       wanted.Prefix,
		Protocol:     protocol,
		AgentOnly:    wanted.AgentOnly,
	}, nil
}

func isURLPath(path string) bool {
	needsEscape := func(r rune) bool { return r <= ' ' || r == '#' }
	return strings.HasPrefix(path, "/") && !strings.ContainsFunc(path, needsEscape)
}
