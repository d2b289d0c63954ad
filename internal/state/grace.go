package state

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

// StatusGrace replaces the status of a critical check that says nothing about the app, while Options.HealthGrace lasts.
const StatusGrace = "grace"

// grace follows the instances of one name that were healthy when their agent last had a say.
type grace map[[2]string]time.Time

// apply marks the checks that are in their grace, and returns the next state and when the first grace ends.
func (g grace) apply(instances []*api.ServiceEntry, length time.Duration, now time.Time) (next grace, firstEnd time.Time) {
	next = grace{}
	for _, instance := range instances {
		key := [2]string{instance.Node.Node, instance.Service.ID}
		critical := slices.DeleteFunc(slices.Clone(instance.Checks), func(c *api.HealthCheck) bool { return c.Status != api.HealthCritical })
		end, wasHealthy := g[key]
		if len(critical) == 0 {
			next[key] = time.Time{}
			continue
		}
		if end.IsZero() {
			end = now.Add(length)
		}
		if !wasHealthy || !now.Before(end) || slices.ContainsFunc(critical, concernsTheApp) {
			continue
		}
		for _, check := range critical {
			check.Status = StatusGrace
		}
		if next[key] = end; firstEnd.IsZero() || end.Before(firstEnd) {
			firstEnd = end
		}
	}
	return next, firstEnd
}

// passed matches what the agent writes for a check that passes. After a restart, a check that has yet to run may be
// critical with that output from before.
var passed = regexp.MustCompile(`^(Aliased check "[^"]*" failing: )?(HTTP [A-Z]+ \S+: 2\d\d |(TCP|UDP) connect \S+: Success|gRPC check \S+: success|HTTP2 ping was successful)`)

// concernsTheApp is false for the check of the agent itself, and for one that a restarted agent has yet to run.
func concernsTheApp(check *api.HealthCheck) bool {
	output := strings.TrimSpace(check.Output)
	if passed.MatchString(output) {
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
