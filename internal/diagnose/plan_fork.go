package diagnose

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"runtime"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/edit"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

const (
	// implicitBudget is how many implicit upstreams a plan resolves in all, besides those that the edits concern.
	implicitBudget = 10_000
	// fewestImplicit is more than a proxy gets unasked, so that a narrowed one still loads its clusters at first use.
	fewestImplicit = 20
	// maxTouchedImplicit bounds those that the edits concern, for each proxy.
	maxTouchedImplicit = 100
)

var errSlowPlan = errors.New("the plan takes too long; ask for fewer edits at once")

// fork is the mesh before and after some edits, with the same streams.
type fork struct {
	edits []edit.Edit
	// The Hits of before's state count what the edits change.
	before, after meshView
	// callsBefore and callsAfter are those of each side's Map. AllCalls has both, and some perhaps twice.
	callsBefore, callsAfter, allCalls []resolve.Call
	// touched holds the lower-case names whose calls may lead to a service with other entries or instances.
	touched map[string]bool
	// touchesAll is set if the edits may concern services that they do not name.
	touchesAll bool
}

func (in *Inspector) fork(ctx context.Context, request edit.Request, rest others) (*fork, error) {
	live := in.Store.View()
	connected, rights := in.forkedProxies(live.Survey(), rest)
	before, _ := live.With(state.Changes{Rights: rights})
	outcome, err := edit.Apply(ctx, before, request)
	if ctx.Err() != nil {
		return nil, errSlowPlan
	}
	if err != nil {
		return nil, &QuestionError{Message: err.Error()}
	}
	f := &fork{
		edits:      outcome.Edits,
		before:     newMeshView(before.Survey(outcome.Changed...), connected, rest),
		after:      newMeshView(outcome.After.Survey(), connected, rest),
		touchesAll: slices.ContainsFunc(outcome.Edits, concernsOthers),
	}
	for _, view := range []meshView{f.before, f.after} {
		for i, proxy := range view.proxies {
			if proxy.State == Absent {
				view.proxies[i].stream = in.Server.Expected(proxy.stream)
			}
		}
	}
	f.callsBefore = f.before.declaredCalls()
	f.callsAfter = f.after.declaredCalls()
	f.allCalls = f.callsBefore
	if !slices.Equal(f.callsBefore, f.callsAfter) {
		f.allCalls = slices.Concat(f.callsBefore, f.callsAfter)
	}
	touched := f.touchedServices(outcome.Changed)
	f.touched = f.after.resolved.NamesLeadingTo(touched)
	touched = filter(touched, func(name string) bool {
		return f.before.resolved.Callable(mesh.Local(name)) || f.after.resolved.Callable(mesh.Local(name))
	})
	if len(touched) > maxTouchedImplicit {
		touched, f.touchesAll = nil, true
	}
	// Both sides have the same, so that it makes no difference between them.
	others := max(implicitBudget/max(len(f.after.proxies), 1), fewestImplicit)
	f.before.narrowing = newNarrowing(f.allCalls, touched, others)
	f.after.narrowing = f.before.narrowing
	return f, nil
}

// forkedProxies returns the connected proxies as a fork needs them, and the rights of their scopes.
func (in *Inspector) forkedProxies(r *state.Reader, rest others) ([]Proxy, map[string]state.Rights) {
	connected := in.connectedProxies(r, rest)
	rights := map[string]state.Rights{}
	maps.Copy(rights, rest.rights)
	scopes := map[string]string{}
	for i, proxy := range connected {
		node := proxy.stream.Node
		if proxy.server == nil && node.Scope != "" {
			if scopes[node.Scope] == "" {
				scopes[node.Scope] = summarizeRights(r.Rights(node.Scope)).addTo(rights)
			}
			node.Scope = scopes[node.Scope]
		}
		// A proxy that an edit deregisters keeps its registration for as long as it stays connected.
		connected[i].stream.Node = node.After(&nodes.Snapshot{Registration: r.Registration(proxy.Node, proxy.ID)})
	}
	return connected, rights
}

// concernsOthers reports whether an edit may change how services that it does not name take calls.
func concernsOthers(e edit.Edit) bool {
	isOfOneService := slices.Contains(state.ChainKinds(), e.Kind) ||
		slices.Contains([]string{"service", api.ServiceDefaults, api.ServiceIntentions, api.IngressGateway}, e.Kind)
	return e.Effect != edit.Unchanged && e.Effect != edit.Refused && (!isOfOneService || e.Name == "*")
}

// touchedServices returns the lower-case names of the services whose entries or instances differ. It sets touchesAll
// for a gateway that stands before other services.
func (f *fork) touchedServices(changed []state.Key) (names []string) {
	for _, key := range distinct(filter(changed, state.Key.IsAboutItsName), state.Key.Name) {
		names = append(names, key.Name())
		for _, instance := range slices.Concat(f.before.state.Instances(key.Name()), f.after.state.Instances(key.Name())) {
			names = append(names, state.Fold(state.Destination(instance.Service)))
			kind := instance.Service.Kind
			f.touchesAll = f.touchesAll || kind == api.ServiceKindTerminatingGateway || kind == api.ServiceKindMeshGateway
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// leavesAlone reports a sidecar that the edits cannot affect. It does not resolve the upstreams, which are most of the
// cost: what one of those reads is about its service, or about one that its service leads to.
func (f *fork) leavesAlone(i int) bool {
	proxy := f.before.proxies[i]
	isSidecar := proxy.isKind(api.ServiceKindConnectProxy) && proxy.registered != nil
	if f.touchesAll || !isSidecar || proxy.State == ads.Relayed {
		return false
	}
	isTouched := func(u api.Upstream) bool {
		return u.DestinationType == api.UpstreamDestTypePreparedQuery || f.touched[state.Fold(u.DestinationName)]
	}
	spec := cmp.Or(proxy.registered.Proxy, &api.AgentServiceConnectProxyConfig{})
	if f.touched[state.Fold(proxy.Service)] || slices.ContainsFunc(spec.Upstreams, isTouched) {
		return false
	}
	hits := f.before.state.Hits()
	config := f.before.resolveCallee(i).config
	for _, inbound := range config.Inbounds {
		resolve.Access(f.before.state, inbound.Callee)
	}
	// An extension or a JWT provider has clusters too.
	return f.before.state.Hits() == hits && !config.Implicit && len(config.Assignments) == 0
}

// plan takes one caller at a time, so that only that one's configurations are in memory.
func (f *fork) plan(ctx context.Context, withDiffs bool) (Plan, error) {
	proxies, calls := newProxyComparison(f, withDiffs), newCallComparison(f)
	callsFrom := map[string][]resolve.Call{}
	for _, call := range f.allCalls {
		name := state.Fold(call.From.Name)
		callsFrom[name] = append(callsFrom[name], call)
	}
	names := slices.Collect(maps.Keys(callsFrom))
	names = slices.AppendSeq(slices.AppendSeq(names, maps.Keys(f.before.byService)), maps.Keys(f.after.byService))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		if ctx.Err() != nil {
			break
		}
		// A deny that has just been woken may be queued behind this goroutine.
		runtime.Gosched()
		pairs := f.pairsOf(name)
		isAffected, implicitCalls := proxies.compareAll(pairs)
		mayChange := func(call resolve.Call) bool {
			hasProxy := call.From.IsLocal() && len(pairs) > 0
			return isAffected || f.touchesAll || !hasProxy || f.touched[state.Fold(call.To.Name)]
		}
		calls.compareAll(slices.Concat(filter(callsFrom[name], mayChange), implicitCalls, f.queryCalls(pairs)), pairs)
		clear(f.before.configs)
		clear(f.after.configs)
	}
	coming, going := proxies.problems.result(ctx, proxies.before)
	if ctx.Err() != nil {
		return Plan{}, errSlowPlan
	}
	return Plan{
		Edits:          append([]edit.Edit{}, f.edits...),
		Calls:          calls.sorted(),
		Shifts:         calls.shifts,
		NewProblems:    coming,
		SolvedProblems: going,
		Proxies:        proxies.sorted(),
		Diffs:          proxies.diffs.texts,
		Notes:          slices.Concat(proxies.notes, proxies.diffs.notes),
	}, nil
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
