package ads

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/xds/xds/internal/resource"
)

// A NACK has no field for what was refused or why, so these functions read Envoy's message. For listeners and clusters
// that is a list: "Error adding/updating listener(s) NAME: why", and more of "NAME: why" after a line break or a comma.

// nackIndex returns where the message's item about a name starts, or -1. A name that is only a part of another, or that
// comes up in the reason for another, has no item.
func nackIndex(message, name string) int {
	if strings.HasPrefix(message, name+": ") {
		return 0
	}
	for _, before := range []string{"(s) ", "\n", ", "} {
		if i := strings.Index(message, before+name+": "); i >= 0 {
			return i + len(before)
		}
	}
	return -1
}

// culprit is a resource that the client has rejected.
type culprit struct {
	*resource.Resource
	reason string
}

// namedIn returns the resources that a message names, each with its own item as the reason.
func namedIn(message string, sent []*resource.Resource) (named []culprit) {
	byStart := map[int]*resource.Resource{}
	for _, r := range sent {
		if start := nackIndex(message, r.Name); start >= 0 {
			byStart[start] = r
		}
	}
	starts := append(slices.Sorted(maps.Keys(byStart)), len(message))
	for i, start := range starts[:len(byStart)] {
		item := strings.TrimSuffix(message[start:starts[i+1]], ", ")
		named = append(named, culprit{Resource: byStart[start], reason: shortReason(item)})
	}
	return named
}

// Refuses reports whether the client has rejected one listener or cluster by name.
func (s Sync) Refuses(name string) bool {
	// Of a relayed client, only the message is known.
	named := s.rejected == nil && name != "" && nackIndex(s.Message, name) >= 0
	return s.State == Rejected && (named || slices.Contains(s.rejected, name))
}

// nackIsCutShort reports whether Envoy has left out the end of its list, as it does past 4 KB.
func nackIsCutShort(message string) bool { return strings.HasSuffix(message, "(truncated)") }

// nackSaysCannotBind reports whether Envoy could not bind a listener's address, in its own words or the kernel's.
func nackSaysCannotBind(reason string) bool {
	return strings.Contains(reason, "cannot bind") || strings.Contains(reason, "Address already in use")
}

// shortReason cuts the message to a length that is safe to keep and to log.
func shortReason(reason string) string { return fmt.Sprintf("%.2000s", strings.TrimSpace(reason)) }
