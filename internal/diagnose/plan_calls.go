package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/xds/xds/internal/mesh"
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
	// Changes is a call whose conditions would differ in a way that no example can settle.
	Changes CallChangeKind = "changes"
)

// CallChange is a call that would fare otherwise.
type CallChange struct {
	Source      string         `json:"source"`
	Destination string         `json:"destination"`
	Change      CallChangeKind `json:"change"`
	// Request is an example, if the change concerns only some requests.
	Request string `json:"request,omitempty"`
	// Proxy is the ID of an example, if the change concerns only some of the caller's proxies.
	Proxy  string `json:"proxy,omitempty"`
	Reason string `json:"reason"`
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

// sourcePair is one caller's proxy on both sides. A new one has no before, and may have a model that it is held to.
type sourcePair struct{ before, after, model *courseSource }

// compareAll takes the calls of a service with these proxies, in any order, and some more than once.
func (c *callComparison) compareAll(calls []resolve.Call, proxies []proxyPair) {
	if len(calls) == 0 {
		return
	}
	var sources []sourcePair
	for _, pair := range c.fork.withoutTwinPairs(proxies) {
		source := sourcePair{before: c.before.sourceOf(pair.before), after: c.after.sourceOf(pair.after)}
		if pair.before == none {
			source.model = c.before.sourceOf(c.fork.modelOf(pair.after, proxies))
		}
		if source.after != nil {
			sources = append(sources, source)
		}
	}
	isGone := len(proxies) > 0 && !slices.ContainsFunc(proxies, func(pair proxyPair) bool { return pair.after != none })
	slices.SortFunc(calls, compareCalls)
	for _, call := range slices.Compact(calls) {
		switch {
		case call.From.IsLocal() && isGone:
			// It makes no calls that could fail.
		case call.From.IsLocal() && len(sources) > 0:
			c.compare(call, sources)
		default:
			c.compare(call, []sourcePair{{before: c.before.standIn(call), after: c.after.standIn(call)}})
		}
	}
}

// compare records a call once for each kind of change, however many of its proxies and upstreams show that.
func (c *callComparison) compare(call resolve.Call, sources []sourcePair) {
	_, mapped := slices.BinarySearchFunc(c.fork.callsBefore, call, compareCalls)
	row := CallChange{Source: resolve.DNSName(call.From), Destination: resolve.DNSName(call.To), Mapped: mapped}
	var found []CallChange
	var was, is []judgement
	proxiesWith := map[CallChangeKind]int{}
	for _, source := range sources {
		var own []CallChange
		for _, pair := range c.coursePairs(call, source) {
			// A query may have the name of a service.
			way := row
			way.Mapped = mapped && !pair.before.isQuery && !pair.after.isQuery
			change := compareCourses(way, pair.before, pair.after)
			own = append(own, change.calls...)
			for _, shift := range change.shifts {
				c.addShift(row, shift)
			}
			was, is = append(was, pair.before.judge()), append(is, pair.after.judge())
		}
		for _, change := range oneOfEachKind(own) {
			proxiesWith[change.Change]++
			change.Proxy = source.after.source.ID
			found = append(found, change)
		}
	}
	for _, change := range oneOfEachKind(found) {
		if proxiesWith[change.Change] == len(sources) {
			change.Proxy = ""
		} else {
			change.Reason = fmt.Sprintf("only from some of its proxies, such as %q: %s", change.Proxy, change.Reason)
		}
		c.changes = append(c.changes, change)
	}
	if len(found) > 0 || len(is) == 0 {
		return
	}
	before, after := slices.MaxFunc(was, judgement.compare), slices.MaxFunc(is, judgement.compare)
	failsAsBefore := mapped && before.grade == after.grade && (after.grade != blocked || before.reason == after.reason)
	if after.works() || failsAsBefore {
		return
	}
	if _, declared := slices.BinarySearchFunc(c.fork.callsAfter, call, compareCalls); declared {
		c.changes = append(c.changes, row.as(StillFails, after.reason))
	}
}

// oneOfEachKind prefers those of the map.
func oneOfEachKind(changes []CallChange) []CallChange {
	slices.SortStableFunc(changes, func(a, b CallChange) int { return falseFirst(!a.Mapped, !b.Mapped) })
	return distinct(changes, func(change CallChange) string { return string(change.Change) })
}

func (c CallChange) as(change CallChangeKind, reason string) CallChange {
	c.Change, c.Reason = change, reason
	return c
}

type coursePair struct{ before, after course }

// coursePairs matches a proxy's ways to a service by the address that the app dials.
func (c *callComparison) coursePairs(call resolve.Call, source sourcePair) (pairs []coursePair) {
	nexts := c.after.courses(source.after, call)
	if source.before == nil {
		old := course{start: fate{blocked, fmt.Sprintf("%q has no proxy", call.From.Name)}}
		if source.model != nil {
			old = bestOf(c.before.courses(source.model, call))
		}
		return []coursePair{{old, bestOf(nexts)}}
	}
	olds := c.before.courses(source.before, call)
	if len(olds) == 1 && len(nexts) == 1 && olds[0].dial == nexts[0].dial {
		return []coursePair{{olds[0], nexts[0]}}
	}
	// Where a route comes to lead elsewhere, the traffic only shifts.
	counts := func(way course) bool { return len(way.routes) > 0 && !way.isSideEffect() }
	for _, old := range olds {
		if next, found := counterpart(old, nexts); found || counts(old) {
			pairs = append(pairs, coursePair{old, next})
		}
	}
	for _, next := range nexts {
		if old, found := counterpart(next, olds); !found && counts(next) {
			pairs = append(pairs, coursePair{old, next})
		}
	}
	return pairs
}

// counterpart returns the course with another's dial, and true, or else what becomes of a call there.
func counterpart(of course, among []course) (course, bool) {
	if i := slices.IndexFunc(among, func(other course) bool { return other.dial == of.dial }); i >= 0 {
		return among[i], true
	}
	// A wildcard does not get a host that another service has by name.
	isTaken := func(u mesh.Upstream) bool { return u.Dial == of.dial.address && u.Host == of.dial.host }
	covers := func(other course) bool {
		return other.dial.covers(of.dial) && !slices.ContainsFunc(other.call.source.config.Upstreams, isTaken)
	}
	if i := slices.IndexFunc(among, func(other course) bool { return len(other.routes) > 0 && covers(other) }); i >= 0 {
		return among[i], false
	}
	if len(among[0].routes) == 0 && !of.isQuery && !of.skipsMesh {
		return among[0], false
	}
	return course{start: fate{blocked, fmt.Sprint("nothing leads there from ", of.dial)}}, false
}

func (c *callComparison) sorted() []CallChange {
	order := []CallChangeKind{Stops, Changes, StillFails, Starts}
	slices.SortStableFunc(c.changes, func(a, b CallChange) int {
		return cmp.Or(slices.Index(order, a.Change)-slices.Index(order, b.Change), falseFirst(!a.Mapped, !b.Mapped))
	})
	return c.changes
}
