package diagnose

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/xds/xds/internal/resolve"
)

// CallChangeKind is what would become of a call.
type CallChangeKind string

// The values of CallChangeKind.
const (
	Stops  CallChangeKind = "stops"
	Starts CallChangeKind = "starts"
	// StillFails is a call that is new, or that would fail for another reason.
	StillFails CallChangeKind = "still_fails"
	// Changes is a call whose permissions would differ, though no request was found to show it.
	Changes CallChangeKind = "changes"
)

// CallChange is a call that would fare otherwise.
type CallChange struct {
	Source      string         `json:"source"`
	Destination string         `json:"destination"`
	Change      CallChangeKind `json:"change"`
	// Request is an example, if the change concerns only some requests.
	Request string `json:"request,omitempty"`
	Reason  string `json:"reason"`
	// Mapped is set if the Map lists the call now.
	Mapped bool `json:"mapped"`
}

// callComparison collects what differs between the calls of a fork's sides.
type callComparison struct {
	fork          *fork
	before, after *courseFinder

	changes []CallChange
	shifts  []Shift
	// shiftIndexes is by all that a Shift says but its callers.
	shiftIndexes map[string]int
}

func newCallComparison(f *fork) *callComparison {
	return &callComparison{
		fork:         f,
		before:       newCourseFinder(f.before),
		after:        newCourseFinder(f.after),
		changes:      []CallChange{},
		shifts:       []Shift{},
		shiftIndexes: map[string]int{},
	}
}

// compareAll takes calls in any order, and some more than once.
func (c *callComparison) compareAll(calls []resolve.Call) {
	slices.SortFunc(calls, compareCalls)
	for _, call := range slices.Compact(calls) {
		hadProxy, hasProxy := len(c.before.sourcesOf(call.From)) > 0, len(c.after.sourcesOf(call.From)) > 0
		if hadProxy && !hasProxy {
			// The caller is gone, and makes no calls that could fail.
			continue
		}
		before, was := c.before.course(call)
		after, is := c.after.course(call)
		if hasProxy && !hadProxy {
			was = judgement{fate: fate{blocked, fmt.Sprintf("%q has no proxy", call.From.Name)}}
			before = course{start: was.fate}
		}
		_, mapped := slices.BinarySearchFunc(c.fork.callsBefore, call, compareCalls)
		row := CallChange{Source: resolve.DNSName(call.From), Destination: resolve.DNSName(call.To), Mapped: mapped}
		failsAsBefore := mapped && was.grade == is.grade && (is.grade != blocked || was.reason == is.reason)
		if c.compare(row, before, after) || is.works() || failsAsBefore {
			continue
		}
		if _, declared := slices.BinarySearchFunc(c.fork.callsAfter, call, compareCalls); declared {
			row.Change, row.Reason = StillFails, is.reason
			c.changes = append(c.changes, row)
		}
	}
}

func (c *callComparison) sorted() []CallChange {
	order := []CallChangeKind{Stops, Changes, StillFails, Starts}
	slices.SortStableFunc(c.changes, func(a, b CallChange) int {
		return cmp.Or(slices.Index(order, a.Change)-slices.Index(order, b.Change), falseFirst(!a.Mapped, !b.Mapped))
	})
	return c.changes
}

// level makes no difference between the ways of being misconfigured, or of working.
func (f fate) level() grade { return min(max(f.grade, blocked), unseen) }

// compare records how a call changes, and reports whether any of its requests do.
func (c *callComparison) compare(row CallChange, before, after course) bool {
	if before.start == after.start && slices.EqualFunc(before.routes, after.routes, courseRoute.faresLike) {
		return false
	}
	stops, starts := row, row
	someGetThrough, someFail := false, false
	routePairs := map[[2]int]bool{}
	for _, req := range probesFor(before, after) {
		was, is := before.follow(req), after.follow(req)
		someGetThrough = someGetThrough || is.level() > blocked && is.level() >= was.level()
		someFail = someFail || !is.works() || was.works()
		switch {
		case is.level() < was.level() && stops.Change == "":
			stops.Change, stops.Request, stops.Reason = Stops, req.describe(), is.reason
		case is.works() && !was.works() && starts.Change == "":
			// The name is no typo, since it would exist.
			reason, _, _ := strings.Cut(was.reason, suggestionStart)
			starts.Change, starts.Request, starts.Reason = Starts, req.describe(), "it fails now: "+reason
		}
		pair := [2]int{before.routeFor(req), after.routeFor(req)}
		hasTraffic := min(pair[0], pair[1]) >= 0 && max(was.level(), is.level()) > blocked
		if hasTraffic && !routePairs[pair] && !before.indirect && !after.indirect {
			routePairs[pair] = true
			shift := Shift{Before: before.routes[pair[0]].shares(), After: after.routes[pair[1]].shares()}
			if len(before.routes)+len(after.routes) > 2 {
				shift.Request = req.describe()
			}
			c.addShift(row, shift)
		}
	}
	if !someGetThrough {
		stops.Request = ""
	}
	if !someFail {
		starts.Request = ""
	}
	found := filter([]CallChange{stops, starts}, func(change CallChange) bool { return change.Change != "" })
	if len(found) == 0 && after.judge().works() && before.rulesDifferFrom(after) {
		row.Change, row.Reason = Changes, "its permissions or JWT rules change, and no request that was tried fares otherwise"
		found = append(found, row)
	}
	c.changes = append(c.changes, found...)
	return len(found) > 0
}

// faresLike reports whether two routes take the same requests to the same fates and instances.
func (r courseRoute) faresLike(other courseRoute) bool {
	sameLane := func(a, b lane) bool {
		return a.Weight == b.Weight && a.way == b.way && a.target == b.target &&
			slices.EqualFunc(a.guards, b.guards, guard.equal)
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
	return reflect.DeepEqual(g.verdict, other.verdict) &&
		reflect.DeepEqual(g.policy.access.Handshake, other.policy.access.Handshake) &&
		reflect.DeepEqual(g.policy.normalization, other.policy.normalization) &&
		reflect.DeepEqual(g.policy.jwt, other.policy.jwt)
}

// rulesDifferFrom compares the permissions and JWT rules that two courses meet.
func (c course) rulesDifferFrom(other course) bool {
	conditions := func(c course) (guards []guard) {
		for _, route := range c.routes {
			for _, l := range route.lanes {
				guards = append(guards, filter(l.guards, func(g guard) bool { return !g.verdict.IsPlain() })...)
			}
		}
		return slices.CompactFunc(guards, guard.equal)
	}
	return !slices.EqualFunc(conditions(c), conditions(other), guard.equal)
}
