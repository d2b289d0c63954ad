package catalog

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

type instanceID struct{ node, serviceID string }

func idOf(instance *api.ServiceEntry) instanceID {
	return instanceID{node: instance.Node.Node, serviceID: instance.Service.ID}
}

// gracePeriods holds the instances of one name that were healthy when their agent last had a say, with the time at
// which the grace of each ends. That is zero while the instance is still healthy.
type gracePeriods map[instanceID]time.Time

// apply gives state.StatusGrace to the checks that are in their grace. It returns the next state, and when the first
// grace ends.
func (g gracePeriods) apply(
	instances []*api.ServiceEntry, length time.Duration, now time.Time,
) (next gracePeriods, firstEnd time.Time) {
	next = gracePeriods{}
	for _, instance := range instances {
		id := idOf(instance)
		critical := criticalChecks(instance)
		if len(critical) == 0 {
			next[id] = time.Time{}
			continue
		}
		end, wasHealthy := g[id]
		if end.IsZero() {
			end = now.Add(length)
		}
		if !wasHealthy || !now.Before(end) || slices.ContainsFunc(critical, concernsTheApp) {
			continue
		}
		for _, check := range critical {
			check.Status = state.StatusGrace
		}
		next[id] = end
		if firstEnd.IsZero() || end.Before(firstEnd) {
			firstEnd = end
		}
	}
	return next, firstEnd
}

func criticalChecks(instance *api.ServiceEntry) []*api.HealthCheck {
	var critical []*api.HealthCheck
	for _, check := range instance.Checks {
		if check.Status == api.HealthCritical {
			critical = append(critical, check)
		}
	}
	return critical
}

// passingOutput matches what the agent writes for a check that passes. After a restart, a check that has yet to run
// may be critical with that output from before.
var passingOutput = regexp.MustCompile(`^(Aliased check "[^"]*" failing: )?(` +
	`HTTP [A-Z]+ \S+: 2\d\d |` +
	`(TCP|UDP) connect \S+: Success|` +
	`gRPC check \S+: success|` +
	`HTTP2 ping was successful)`)

// concernsTheApp reports whether a critical check says something about the app. The check of the agent itself does
// not, nor does one that a restarted agent has yet to run.
func concernsTheApp(check *api.HealthCheck) bool {
	output := strings.TrimSpace(check.Output)
	if passingOutput.MatchString(output) {
		output = ""
	}
	switch check.Type {
	case "":
		return check.CheckID != "serfHealth"
	case "alias":
		// It quotes the output of the check that it follows.
		return output != "" && !strings.HasSuffix(output, "failing:")
	case "ttl", "maintenance":
		// People fail these on purpose, with no output.
		return true
	}
	return output != ""
}
