package selftest

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/acl"
)

// cleanupTimeout bounds all removals from Consul together. It outlasts the election of a leader.
const cleanupTimeout = 15 * time.Second

// artifact is something that a run made. One of its functions is set.
type artifact struct {
	name string
	// command is how a user removes it.
	command          string
	remove           func() error
	removeFromConsul func(*api.WriteOptions) error
}

// onCleanup notes an artifact, once.
func (r *run) onCleanup(made artifact) {
	if !slices.ContainsFunc(r.made, func(a artifact) bool { return a.name == made.name }) {
		r.made = append(r.made, made)
	}
}

// makeNewest has an artifact removed before all that exist so far.
func (r *run) makeNewest(name string) {
	if i := slices.IndexFunc(r.made, func(a artifact) bool { return a.name == name }); i >= 0 {
		r.made = slices.Concat(r.made[:i], r.made[i+1:], r.made[i:i+1])
	}
}

// cleanUp removes the newest first. Consul insists on that: it keeps a service's protocol while a router needs it.
// It goes on past errors, to leave as little behind as it can.
func (r *run) cleanUp() {
	if len(r.made) == 0 {
		return
	}
	r.progress("removing %s*", r.report.Prefix)
	ctx, cancel := context.WithTimeout(context.Background(), cleanupTimeout)
	defer cancel()
	var commands []string
	var first error
	for _, made := range slices.Backward(r.made) {
		if err := made.discard(ctx); err != nil {
			first = cmp.Or(first, err)
			r.report.LeftBehind = append(r.report.LeftBehind, made.name)
			commands = append(commands, made.command)
		}
	}
	if first != nil {
		r.record(stepCleanup, broken(strings.Join(commands, "; "),
			"these may be left: %s; the first error: %.300v", strings.Join(r.report.LeftBehind, ", "), first))
		return
	}
	r.record(stepCleanup, ok("all that the test made is removed"))
}

// discard tries Consul again after a fault, but not after a verdict on the token.
func (a artifact) discard(ctx context.Context) error {
	if a.remove != nil {
		return a.remove()
	}
	const (
		attempts = 3
		pause    = time.Second
	)
	for attempt := 1; ; attempt++ {
		err := a.removeFromConsul(new(api.WriteOptions).WithContext(ctx))
		if err == nil || acl.IsRefusal(err) || attempt == attempts {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}
