package diagnose

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// courseChange is how the requests of one course fare otherwise on the next.
type courseChange struct {
	calls  []CallChange
	shifts []Shift
}

// compareCourses tries requests on both. Row has what its CallChanges have in common.
func compareCourses(row CallChange, before, after course) courseChange {
	var change courseChange
	if before.start == after.start && slices.EqualFunc(before.routes, after.routes, courseRoute.faresLike) {
		return change
	}
	var losses, gains []difference
	routePairs := map[[2]int]bool{}
	probes := probesFor(before, after)
	for _, req := range probes {
		was, is := before.follow(req), after.follow(req)
		// The call to the service that leads there has this request's fate.
		if before.isSideEffect() && after.isSideEffect() && (was.isElsewhere || is.isElsewhere) {
			continue
		}
		// A request that has nothing to lose or to gain is no exception to the rest.
		if was.share(dead) > 0 {
			losses = append(losses, is.lossSince(was, req, dead, down, unseen))
		}
		gain := was.lossSince(is, req, unseen)
		// A fault that stays, and only gets a smaller share, starts nothing.
		if is.hasFault(gain.reason) {
			gain = difference{request: req}
		}
		gains = append(gains, gain)
		pair := [2]int{before.routeFor(req), after.routeFor(req)}
		hasTraffic := min(pair[0], pair[1]) >= 0 && was.share(dead)+is.share(dead) > 0
		if hasTraffic && !routePairs[pair] && !before.indirect && !after.indirect {
			routePairs[pair] = true
			change.addShift(before, after, req)
		}
	}
	if request, reason := sumUp(losses); reason != "" {
		stops := row.as(Stops, reason)
		stops.Request = request
		change.calls = append(change.calls, stops)
	}
	if request, reason := sumUp(gains); reason != "" {
		// The name is no typo, since it would exist.
		reason, _, _ = strings.Cut(reason, suggestionStart)
		starts := row.as(Starts, "until then, "+reason)
		starts.Request = request
		change.calls = append(change.calls, starts)
	}
	foundNothing := len(change.calls)+len(change.shifts) == 0
	mayHaveMissed := len(probes) == maxProbes || !reflect.DeepEqual(before.riddles(), after.riddles())
	if foundNothing && mayHaveMissed && after.judge().conditional {
		const reason = "its regular expressions or JWT rules change, and no request that was tried fares otherwise"
		change.calls = append(change.calls, row.as(Changes, reason))
	}
	return change
}

// difference is the share of a request that fares worse on one course than on another, and why.
type difference struct {
	request request
	share   float64
	reason  string
}

// sumUp returns the reason for the largest difference, or "" if there is none. It names that one's request if others
// differ less.
func sumUp(differences []difference) (request, reason string) {
	if len(differences) == 0 {
		return "", ""
	}
	byShare := func(a, b difference) int { return cmp.Compare(a.share, b.share) }
	most := slices.MaxFunc(differences, byShare)
	reason = most.reason
	if most.share > 0 && most.share < 1 {
		reason = fmt.Sprintf("for %.4g%% of calls, %s", 100*most.share, reason)
	}
	if slices.MinFunc(differences, byShare).share < most.share {
		request = most.request.describe()
	}
	if i := slices.IndexFunc(differences, func(d difference) bool { return d.share > 0 && d.share < most.share }); i >= 0 {
		reason += fmt.Sprintf("; also for %.4g%% of %s", 100*differences[i].share, differences[i].request.describe())
	}
	return request, reason
}

// addShift does nothing if a request's traffic stays where it is.
func (c *courseChange) addShift(before, after course, req request) {
	shift := Shift{Before: before.routes[before.routeFor(req)].shares(), After: after.routes[after.routeFor(req)].shares()}
	if len(before.routes)+len(after.routes) > 2 {
		shift.Request = req.describe()
	}
	if !slices.Equal(shift.Before, shift.After) {
		c.shifts = append(c.shifts, shift)
	}
}

// isSideEffect reports a course that only another service's router, splitter or resolver leads to its destination.
func (c course) isSideEffect() bool { return c.indirect && !c.isShared }

// flow is what becomes of one request, if it is sent many times.
type flow struct {
	parts []flowPart
	// isElsewhere is set if its route has no lane to the destination.
	isElsewhere bool
}

type flowPart struct {
	fate
	// share is of all the lanes to the destination.
	share float64
}

// share returns how much of the flow fares at least so well.
func (f flow) share(least grade) (sum float64) {
	for _, part := range f.parts {
		if part.grade >= least {
			sum += part.share
		}
	}
	// Sums of different parts must compare equal.
	return float64(int(sum*1e6+0.5)) / 1e6
}

func (f flow) hasFault(reason string) bool {
	return slices.ContainsFunc(f.parts, func(part flowPart) bool { return !part.works() && part.reason == reason })
}

// lossSince returns how much less of the flow reaches one of some grades. So a call that is down can still be lost, by
// a fault that outlasts the outage.
func (f flow) lossSince(earlier flow, req request, grades ...grade) difference {
	loss := difference{request: req}
	for _, least := range grades {
		if share := earlier.share(least) - f.share(least); share > loss.share {
			failing := filter(f.parts, func(part flowPart) bool { return part.grade < least })
			isNew := func(part flowPart) bool { return !earlier.hasFault(part.reason) }
			loss.share, loss.reason = share, failing[max(slices.IndexFunc(failing, isNew), 0)].reason
		}
	}
	return loss
}

// follow returns the flow of one request.
func (c course) follow(req request) flow {
	i := c.routeFor(req)
	switch {
	case len(c.routes) == 0:
		return flow{parts: []flowPart{{c.start, 1}}}
	case i < 0 || len(c.routes[i].lanes) == 0:
		lost := c.start.worse(fate{blocked, "it takes no route to " + describeService(c.to)})
		return flow{parts: []flowPart{{lost, 1}}, isElsewhere: true}
	}
	route := c.routes[i]
	var total float64
	for _, l := range route.lanes {
		total += float64(max(l.Weight, 1))
	}
	var f flow
	for _, l := range route.lanes {
		for _, part := range c.followLane(l, req.forwarded(*route.Route, l.Split)) {
			part.share *= float64(max(l.Weight, 1)) / total
			f.parts = append(f.parts, part)
		}
	}
	return f
}

// followLane returns a part for each kind of callee. The shares are of the lane.
func (c course) followLane(l lane, req request) (parts []flowPart) {
	callees := l.callees
	if len(callees) == 0 {
		callees = []calleeShare{{share: 1, way: l.way}}
	}
	for i, callee := range callees {
		f := callee.way.worse(cmp.Or(l.afterRecovery, passing))
		for _, g := range l.guards {
			if g.callee == i || g.callee == none || len(l.callees) == 0 {
				f = f.worse(c.admit(l, g.policy, req))
			}
		}
		parts = append(parts, flowPart{c.start.worse(f), callee.share})
	}
	return parts
}

// faresLike reports whether two routes take the same requests to the same fates and instances.
func (r courseRoute) faresLike(other courseRoute) bool {
	sameLane := func(a, b lane) bool {
		return a.Weight == b.Weight && a.way == b.way && a.target == b.target && a.afterRecovery == b.afterRecovery &&
			slices.Equal(a.callees, b.callees) && slices.EqualFunc(a.guards, b.guards, guard.equal)
	}
	if !slices.EqualFunc(r.lanes, other.lanes, sameLane) || r.PrefixRewrite != other.PrefixRewrite {
		return false
	}
	isPlain := func(route courseRoute) bool {
		isGuarded := func(l lane) bool { return len(l.guards) > 0 }
		return matchesEverything(route.Match) && !slices.ContainsFunc(route.lanes, isGuarded)
	}
	// Permissions may look at the headers that a route sets.
	return isPlain(r) && isPlain(other) || reflect.DeepEqual(r.Route, other.Route)
}

func (g guard) equal(other guard) bool {
	return g.callee == other.callee &&
		reflect.DeepEqual(g.verdict, other.verdict) &&
		reflect.DeepEqual(g.policy.access.Handshake, other.policy.access.Handshake) &&
		reflect.DeepEqual(g.policy.normalization, other.policy.normalization) &&
		reflect.DeepEqual(g.policy.jwt, other.policy.jwt)
}

// riddles returns the conditions of a course that examples cannot cover: regular expressions, and JWTs.
func (c course) riddles() (found []any) {
	add := func(condition any) {
		if !slices.ContainsFunc(found, func(other any) bool { return reflect.DeepEqual(other, condition) }) {
			found = append(found, condition)
		}
	}
	for _, match := range c.matchesOf() {
		for _, value := range slices.Concat(match.Headers, match.Query, []mesh.ValueMatch{{Regex: match.PathRegex}}) {
			if value.Regex != "" {
				add(value)
			}
		}
	}
	for _, g := range c.guards() {
		required := []mesh.JWTRequirement{g.verdict.JWT}
		for _, rule := range g.verdict.Rules {
			required = append(required, rule.JWT)
		}
		for _, requirement := range filter(required, func(r mesh.JWTRequirement) bool { return len(r) > 0 }) {
			add(requirement)
			add(g.policy.jwt.Providers)
		}
	}
	return found
}

func (c course) guards() (all []guard) {
	for _, route := range c.routes {
		for _, l := range route.lanes {
			all = append(all, l.guards...)
		}
	}
	return all
}
