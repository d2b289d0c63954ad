package diagnose

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// Explain follows one request. A course holds what becomes of all requests of a call, for the map and for a plan.

// grade is how well calls fare, worst first.
type grade int

const (
	denied grade = iota
	// blocked is any other fault of the configuration.
	blocked
	// dead is a call to instances of which none is healthy.
	dead
	// down is a call that an Envoy on its way keeps from passing.
	down
	// unseen is a call that passes as far as this server can see.
	unseen
	passes
)

// fate is a grade, with its reason unless that is passes.
type fate struct {
	grade  grade
	reason string
}

var passing = fate{grade: passes}

func (f fate) works() bool { return f.grade >= unseen }

// worse returns f if neither is.
func (f fate) worse(other fate) fate {
	if other.grade < f.grade {
		return other
	}
	return f
}

// fateOf returns that of the first of the worst steps. One that is broken gets the given grade.
func fateOf(steps Steps, ifBroken grade) fate {
	f := passing
	for _, step := range steps {
		switch step.Result {
		case Broken:
			return fate{ifBroken, step.Text}
		case Unknown:
			f = f.worse(fate{unseen, step.Text})
		default:
		}
	}
	return f
}

// course is a call as one proxy makes it, through one of its upstreams.
type course struct {
	// call has no destination, and is nil if there are no routes.
	call *proxyCall
	to   mesh.ServiceID
	// start is the fate of all requests before their route.
	start fate
	// routes is empty if the proxy has no way to the destination. A TCP call has one, which matches everything.
	routes []courseRoute
	// indirect is set if the routes are another service's, or a gateway's.
	indirect bool
	isShared bool
	// isQuery is set if the destination is a prepared query, and so no service.
	isQuery bool
	// skipsMesh is set if a user-run client calls the service's plain name.
	skipsMesh bool
	dial      dial
}

type courseRoute struct {
	*mesh.Route
	// lanes has the splits that count as calls to the destination.
	lanes []lane
}

// lane is one split of a route.
type lane struct {
	mesh.Split
	*landing
	// guards is empty if the intentions plainly allow the caller.
	guards []guard
	// afterRecovery is set if a failover hides that the primary denies the caller.
	afterRecovery fate
}

// guard is how one callee decides on a caller's requests.
type guard struct {
	calleePolicy
	verdict mesh.Verdict
}

type calleePolicy struct {
	policy accessPolicy
	// callee is an index of the landing's callees, or none for the policy of all.
	callee int
}

// calleeShare is some proxies that take calls alike.
type calleeShare struct {
	// share is of all the callees.
	share float64
	// way is the fate of their calls, apart from intentions.
	way fate
}

// landing is where the calls to a cluster end. Callers share it.
type landing struct {
	// way is their worst fate, apart from intentions.
	way fate
	// callees is empty unless proxies of this datacenter take them.
	callees []calleeShare
	// target describes the instances that take them.
	target  string
	service mesh.ServiceID
	// primary is set if it has failed over from a service of this cluster.
	primary mesh.ServiceID
	// calleePolicies is empty where no intention of this cluster applies.
	calleePolicies []calleePolicy
}

// judgement sums up a course.
type judgement struct {
	fate
	// conditional is set if only some requests have that fate, and the others a worse one.
	conditional bool
}

func (j judgement) compare(other judgement) int {
	if j.works() && other.works() && j.conditional != other.conditional {
		return falseFirst(other.conditional, j.conditional)
	}
	return cmp.Compare(j.grade, other.grade)
}

// bestOf takes at least one course. A way around the mesh counts only if there is no other.
func bestOf(courses []course) course {
	if inMesh := filter(courses, func(c course) bool { return !c.skipsMesh }); len(inMesh) > 0 {
		courses = inMesh
	}
	return slices.MaxFunc(courses, func(a, b course) int { return a.judge().compare(b.judge()) })
}

// judge goes by the best route. A route fares as its worst split.
func (c course) judge() judgement {
	var all []judgement
	for _, route := range c.routes {
		if len(route.lanes) > 0 || !c.indirect {
			all = append(all, c.judgeRoute(route))
		}
	}
	if len(all) == 0 {
		return judgement{fate: c.start}
	}
	best, worst := slices.MaxFunc(all, judgement.compare), slices.MinFunc(all, judgement.compare)
	if best.works() && (worst.conditional || !worst.works()) {
		best.conditional, best.reason = true, worst.reason
	}
	takesAll := len(all) == len(c.routes) && matchesEverything(c.routes[len(all)-1].Match)
	if best.works() && !best.conditional && !takesAll {
		first := c.routes[slices.IndexFunc(c.routes, func(route courseRoute) bool { return len(route.lanes) > 0 })]
		best.conditional, best.reason = true, "only some routes lead there, such as "+describeRoute(*first.Route)
	}
	return best
}

func (c course) judgeRoute(route courseRoute) judgement {
	j := judgement{fate: c.start}
	if len(route.lanes) == 0 {
		j.fate = j.worse(fate{blocked, "it leads nowhere"})
	}
	var condition string
	fates := make([]fate, len(route.lanes))
	for i, l := range route.lanes {
		fates[i] = l.way
		for _, g := range l.guards {
			verdict := g.verdict
			allowsSome := verdict.Allow || slices.ContainsFunc(verdict.Rules, func(rule mesh.Rule) bool { return rule.Allow })
			switch {
			case !allowsSome || verdict.IsPlain():
				fates[i] = fates[i].worse(c.admit(l, g.policy, plainRequest()))
			case len(verdict.Rules) > 0:
				condition = c.call.describeIntention(l.service) + " decides each request by its permissions"
			default:
				condition = c.call.describeIntention(l.service) + " demands a JWT"
			}
		}
	}
	j.fate = j.worse(route.worstOf(fates))
	if j.works() && condition != "" {
		j.conditional, j.reason = true, condition
	}
	if j.grade < c.start.grade && len(c.routes) > 1 {
		j.reason = "on " + describeRoute(*route.Route) + ", " + j.reason
	}
	return j
}

// worstOf takes the fate of each lane, and says what part of the route's calls has the worst.
func (r courseRoute) worstOf(fates []fate) fate {
	worst := passing
	for _, f := range fates {
		worst = worst.worse(f)
	}
	var part mesh.Split
	count := 0
	for i, f := range fates {
		if f == worst {
			part.Weight += r.lanes[i].Weight
			count++
		}
	}
	if worst != passing && count < len(r.Splits) {
		worst.reason = "for " + describeShare(*r.Route, part) + " of calls, " + worst.reason
	}
	return worst
}

func plainRequest() request {
	return request{method: http.MethodGet, path: "/", headers: map[string]string{}}
}

func (c course) admit(l lane, policy accessPolicy, req request) fate {
	return fateOf(c.call.checkPolicy(meshCall{clusterCall: clusterCall{request: req}, service: l.service}, policy), denied)
}

// routeFor returns the index of the route that a request takes, or -1.
func (c course) routeFor(req request) int {
	return slices.IndexFunc(c.routes, func(route courseRoute) bool { return req.matchesRoute(*route.Route) })
}
