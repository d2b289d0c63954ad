package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/xds/xds/internal/edit"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// PlanQuestion holds edits that have not been written.
type PlanQuestion struct {
	edit.Request
	// Diff asks for the Plan's Diffs.
	Diff bool `json:"diff"`
}

// Plan is what some edits would do.
type Plan struct {
	// Result is Broken if Consul would refuse an edit, a call of the Map would stop, or a Problem would appear.
	Result  Result      `json:"result"`
	Summary string      `json:"summary"`
	Edits   []edit.Edit `json:"edits"`
	// Calls has those that stop first.
	Calls          []CallChange   `json:"calls"`
	Shifts         []Shift        `json:"shifts"`
	NewProblems    []mesh.Finding `json:"new_problems"`
	SolvedProblems []mesh.Finding `json:"solved_problems"`
	Proxies        []ProxyChange  `json:"proxies"`
	// Diffs are unified diffs of Envoy's resources in YAML, without secrets.
	Diffs []string `json:"diffs,omitempty"`
	// Notes say what the Plan could not see.
	Notes Steps `json:"notes,omitempty"`
}

const (
	stepPlan = "plan"
	// lookupPatience is how long a plan waits for hostnames and other sites that only its edits name.
	lookupPatience = 3 * time.Second
	// lookupRounds allows for a lookup whose answer leads to another.
	lookupRounds = 2
)

// Plan applies edits to a fork of the state. It holds no lock that serving needs, and plans take turns, so that they
// never use more than one core.
func (in *Inspector) Plan(ctx context.Context, question PlanQuestion) (Plan, error) {
	select {
	case <-in.Store.Synced():
	default:
		return Plan{}, errors.New("the server has yet to read Consul; ask again when it is ready")
	}
	rest := in.others(ctx)
	in.setUp()
	select {
	case in.planning <- struct{}{}:
		defer func() { <-in.planning }()
	case <-ctx.Done():
		return Plan{}, errors.New("other plans keep the server busy; ask again")
	}
	patience, cancel := context.WithTimeout(ctx, lookupPatience)
	defer cancel()
	for round := 0; ; round++ {
		f, err := in.fork(ctx, question.Request, rest)
		if err != nil {
			return Plan{}, err
		}
		plan, err := f.plan(ctx, question.Diff)
		if err != nil {
			return Plan{}, err
		}
		missing := f.missing()
		if len(missing) > 0 && round < lookupRounds && patience.Err() == nil {
			defer in.Store.Load(patience, missing)()
			continue
		}
		plan.Notes = slices.Concat(in.checkServer(), rest.checkSilent(), checkMissing(missing), plan.Notes)
		return plan.summedUp(), nil
	}
}

func checkMissing(keys []state.Key) Steps {
	if len(keys) == 0 {
		return nil
	}
	var names []string
	for _, key := range keys {
		names = append(names, strings.TrimSpace(key.Name()+" "+key.Scope()))
	}
	return Steps{unknownStep(stepPlan, "some lookups have no answer yet: %s", summarize(names)).withFix("ask again")}
}

// summedUp fills in the Result and the Summary.
func (p Plan) summedUp() Plan {
	count := func(change CallChangeKind, mapped bool) int {
		return len(filter(p.Calls, func(call CallChange) bool { return call.Change == change && call.Mapped == mapped }))
	}
	refused := len(filter(p.Edits, func(e edit.Edit) bool { return e.Effect == edit.Refused }))
	p.Result = p.Notes.Result()
	if count(Changes, true) > 0 {
		p.Result = Unknown
	}
	if refused+count(Stops, true)+len(p.NewProblems) > 0 {
		p.Result = Broken
	}
	var parts []string
	say := func(n int, one, many, what string) {
		if n == 1 {
			parts = append(parts, fmt.Sprintf("1 %s would %s", one, what))
		} else if n > 1 {
			parts = append(parts, fmt.Sprintf("%d %s would %s", n, many, what))
		}
	}
	say(refused, "edit", "edits", "be refused")
	say(count(Stops, true), "call", "calls", "stop")
	say(count(Stops, false), "call that is not on the map", "calls that are not on the map", "stop")
	say(count(Changes, true)+count(Changes, false), "call", "calls", "need checking by hand")
	say(count(Starts, true)+count(Starts, false), "call", "calls", "start")
	say(count(StillFails, true)+count(StillFails, false), "call", "calls", "fail in any case")
	say(len(p.Shifts), "route", "routes", "shift")
	say(len(p.NewProblems), "Problem", "Problems", "appear")
	say(len(p.SolvedProblems), "Problem", "Problems", "go")
	say(len(p.Proxies), "proxy", "proxies", "change")
	draining := filter(p.Proxies, func(c ProxyChange) bool { return len(c.Drains) > 0 })
	say(len(draining), "proxy", "proxies", "close connections")
	p.Summary = cmp.Or(strings.Join(parts, ", "), "No call, Problem or proxy would change") + "."
	return p
}
