// Package edit does to a copy of Consul's state what consul config write, consul config delete and consul services
// register would do to Consul. It reads their files, refuses what Consul would refuse, and writes nothing.
package edit

import (
	"context"
	"errors"
	"fmt"

	"github.com/xds/xds/internal/state"
)

// File is a config entry or a definition of services, in HCL or JSON.
type File struct {
	Name string `json:"name"`
	Text string `json:"text"`
}

// Request holds all that is to be written.
type Request struct {
	Files []File `json:"files"`
	// Deletes are each KIND/NAME.
	Deletes []string `json:"delete"`
	// Node is the one whose agent would take the services.
	Node string `json:"node"`
}

// MistakeError is a fault of a Request that no state of Consul would cure.
type MistakeError struct {
	// File and Line are set if it is in a file.
	File    string
	Line    int
	Message string
}

func (e *MistakeError) Error() string {
	if e.File == "" {
		return e.Message
	}
	return fmt.Sprintf("%s:%d: %s", e.File, e.Line, e.Message)
}

// Effect is what Consul would do with one edit.
type Effect string

// The values of Effect.
const (
	Create    Effect = "create"
	Update    Effect = "update"
	Delete    Effect = "delete"
	Unchanged Effect = "unchanged"
	Refused   Effect = "refused"
)

// Edit is the write or the deletion of one config entry, or of one service with its sidecar.
type Edit struct {
	// Kind is that of a config entry, or "service". Name is the entry's, or the service's ID.
	Kind string `json:"kind"`
	Name string `json:"name"`
	// File and Line are empty for a deletion.
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
	Effect Effect `json:"effect"`
	// Refusal is why Consul would refuse it.
	Refusal string `json:"refusal,omitempty"`
	// Notes say what had to be assumed.
	Notes []string `json:"notes,omitempty"`
}

// Outcome is what a Request would do.
type Outcome struct {
	// Edits are in an order in which Consul takes them. The refused ones come last, and are not part of After.
	Edits []Edit
	After state.View
	// Changed holds the keys in which After differs, perhaps more than once.
	Changed []state.Key
}

// Apply returns a *MistakeError, or several of them joined, if a Request cannot be read.
func Apply(ctx context.Context, before state.View, request Request) (Outcome, error) {
	writes, mistakes := readRequest(request)
	var entries, services []*write
	for _, w := range writes {
		if w.Kind == kindService {
			services = append(services, w)
		} else {
			entries = append(entries, w)
		}
	}
	agents := newAgents(before.Reader())
	mistakes = append(mistakes, agents.place(services, request.Node)...)
	if len(mistakes) > 0 {
		return Outcome{}, errors.Join(mistakes...)
	}

	// No entry is refused for a service's sake, and the agents merge the last state of the entries into their proxies.
	f := &fork{view: before}
	entries = f.writeEntries(ctx, entries)
	if ctx.Err() != nil {
		return Outcome{}, ctx.Err()
	}
	agents.after = newCentral(f.view.Reader())
	for _, w := range services {
		agents.write(w)
	}
	agents.remerge(entries)
	agents.linkGateways(entries)
	f.commit(state.Changes{Instances: agents.catalog.changes()})
	return Outcome{Edits: refusedLast(append(entries, services...)), After: f.view, Changed: f.changed}, nil
}

func refusedLast(writes []*write) []Edit {
	var taken, refused []Edit
	for _, w := range writes {
		if w.Effect == Refused {
			refused = append(refused, w.Edit)
		} else {
			taken = append(taken, w.Edit)
		}
	}
	return append(taken, refused...)
}
