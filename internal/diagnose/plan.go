package diagnose

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/edit"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resolve"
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
	// implicitBudget is how many implicit upstreams a plan resolves in all, besides those that the edits concern.
	implicitBudget = 10_000
	// fewestImplicit is more than a proxy gets unasked, so that a narrowed one still loads its clusters at first use.
	fewestImplicit = 20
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
		f, err := in.fork(question.Request, rest)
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

// fork is the mesh before and after some edits, with the same streams.
type fork struct {
	edits         []edit.Edit
	before, after meshView
	// touched holds the lower-case names of the mesh's services whose entries or instances differ.
	touched []string
	// isPartial is set if the edits may concern implicit upstreams that the narrowing leaves out.
	isPartial bool
	// callsBefore and callsAfter are those of each side's Map.
	callsBefore, callsAfter []resolve.Call
}

func (in *Inspector) fork(request edit.Request, rest others) (*fork, error) {
	live := in.Store.View()
	r := live.Survey()
	connected := in.connectedProxies(r, rest)
	rights := map[string]state.Rights{}
	maps.Copy(rights, rest.rights)
	scopes := map[string]string{}
	for i := range connected {
		node := &connected[i].stream.Node
		if connected[i].server == nil && node.Scope != "" {
			if scopes[node.Scope] == "" {
				scopes[node.Scope] = summarizeRights(r.Rights(node.Scope)).addTo(rights)
			}
			node.Scope = scopes[node.Scope]
		}
		// A proxy that an edit deregisters keeps its registration for as long as it stays connected.
		*node = node.After(&nodes.Snapshot{Registration: r.Registration(connected[i].Node, connected[i].ID)})
	}
	before, _ := live.With(state.Changes{Rights: rights})
	outcome, err := edit.Apply(before, request)
	if err != nil {
		return nil, &QuestionError{Message: err.Error()}
	}
	f := &fork{
		edits:  outcome.Edits,
		before: newMeshView(before.Survey(), connected, rest),
		after:  newMeshView(outcome.After.Survey(), connected, rest),
	}
	for _, view := range []meshView{f.before, f.after} {
		for i, proxy := range view.proxies {
			if proxy.State == Absent {
				view.proxies[i].stream = in.Server.Expected(proxy.stream)
			}
		}
	}
	f.narrow(outcome.Changed)
	return f, nil
}

// narrow gives both sides the same narrowing, so that it makes no difference between them.
func (f *fork) narrow(changed []state.Key) {
	for _, key := range distinct(changed, state.Key.Name) {
		// A sidecar's name is not among the implicit upstreams, but its service is.
		instances := slices.Concat(f.before.state.Instances(key.Name()), f.after.state.Instances(key.Name()))
		for _, instance := range instances {
			f.touched = append(f.touched, state.Fold(state.Destination(instance.Service)))
		}
		f.touched = append(f.touched, key.Name())
	}
	slices.Sort(f.touched)
	isCalled := func(name string) bool {
		return f.before.resolved.Callable(mesh.Local(name)) || f.after.resolved.Callable(mesh.Local(name))
	}
	f.touched = filter(slices.Compact(f.touched), isCalled)
	f.callsBefore, f.callsAfter = f.before.declaredCalls(), f.after.declaredCalls()
	others := max(implicitBudget/max(len(f.after.proxies), 1), fewestImplicit)
	// An edit of proxy-defaults makes the agents register every sidecar again.
	wanted := f.touched[:min(len(f.touched), 4*others)]
	concernsAll := func(e edit.Edit) bool {
		return e.Effect != edit.Unchanged && (e.Name == "*" || e.Kind == api.ProxyDefaults || e.Kind == api.MeshConfig)
	}
	f.isPartial = len(wanted) < len(f.touched) || slices.ContainsFunc(f.edits, concernsAll)
	f.before.narrowing = newNarrowing(slices.Concat(f.callsBefore, f.callsAfter), wanted, others)
	f.after.narrowing = f.before.narrowing
}

func (f *fork) plan(ctx context.Context, withDiffs bool) (Plan, error) {
	proxies, err := f.compareProxies(ctx, withDiffs)
	if err != nil {
		return Plan{}, err
	}
	calls, err := f.compareCalls(ctx, proxies.implicitCalls)
	if err != nil {
		return Plan{}, err
	}
	return Plan{
		Edits:          append([]edit.Edit{}, f.edits...),
		Calls:          calls.changes,
		Shifts:         calls.shifts,
		NewProblems:    proxies.after.problems.without(proxies.before.problems),
		SolvedProblems: proxies.before.problems.without(proxies.after.problems),
		Proxies:        proxies.changes,
		Diffs:          proxies.diffs.texts,
		Notes:          slices.Concat(proxies.notes, calls.notes),
	}, nil
}

// checkTime returns an error once a plan has run out of time.
func checkTime(ctx context.Context) error {
	if ctx.Err() != nil {
		return errors.New("the plan takes too long; ask for fewer edits at once")
	}
	return nil
}

// missing returns the lookups that the edits have come to need. Those that both sides lack make no difference.
func (f *fork) missing() (keys []state.Key) {
	seen := map[state.Key]bool{}
	for _, key := range f.before.state.Missing() {
		seen[key] = true
	}
	for _, key := range f.after.state.Missing() {
		// Consul cannot know the virtual IP of a chain that it does not have yet.
		if !seen[key] && key.Topic() != state.TopicChainIP {
			keys = append(keys, key)
		}
		seen[key] = true
	}
	return keys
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
	say(count(Stops, false), "call that nothing declares", "calls that nothing declares", "stop")
	say(count(Starts, true)+count(Starts, false), "call", "calls", "start")
	say(count(StillFails, true)+count(StillFails, false), "call", "calls", "still fail")
	say(len(p.Shifts), "route", "routes", "shift")
	say(len(p.NewProblems), "Problem", "Problems", "appear")
	say(len(p.SolvedProblems), "Problem", "Problems", "go")
	say(len(p.Proxies), "proxy", "proxies", "change")
	say(len(filter(p.Proxies, func(c ProxyChange) bool { return len(c.Drains) > 0 })), "proxy", "proxies", "close connections")
	p.Summary = cmp.Or(strings.Join(parts, ", "), "No call, Problem or proxy would change") + "."
	return p
}
