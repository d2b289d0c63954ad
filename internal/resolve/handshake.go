package resolve

import (
	"fmt"
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// This file is xds_deny_at_handshake. Envoy's RBAC filter decides at a caller's first byte, by when an app that speaks
// first has spoken.

// maxDeniedBytes bounds the names in the expression for "anyone but these". A start that names share counts once.
const maxDeniedBytes = 4096

// handshakeFor errs towards denial when too many callers are denied by name: it then compares only their starts.
func handshakeFor(to mesh.Callee, access mesh.Access, problems *mesh.Problems) *mesh.Handshake {
	handshake := &mesh.Handshake{}
	if !access.Others.AllowsConnection() {
		return handshake
	}
	denied := access.Exceptions()
	size := 0
	for length := 1; ; length++ {
		starts := countStarts(denied, length)
		size += starts
		if starts == 0 {
			return handshake
		}
		if size > maxDeniedBytes {
			handshake.PrefixBytes = length - 1
			break
		}
	}
	subject := mesh.AboutService.Of(to.Service)
	problems.Report(mesh.TooManyDenials, subject.Worded("xds_deny_at_handshake for %s", subject),
		fmt.Sprintf("too many callers are denied by name, so the handshake also refuses each caller "+
			"whose name shares its first %d bytes with one of them", handshake.PrefixBytes),
		"deny * and allow the callers by name, or remove the key")
	return handshake
}

// countStarts returns how many different starts of a length some sorted names have.
func countStarts(names []string, length int) int {
	var starts []string
	for _, name := range names {
		if len(name) >= length {
			starts = append(starts, name[:length])
		}
	}
	return len(slices.Compact(starts))
}
