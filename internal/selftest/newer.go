package selftest

import (
	"context"
	"net/http"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-version"

	"github.com/xds/xds/internal/acl"
	"github.com/xds/xds/internal/diagnose"
)

// This file tries what only a newer Consul has. No test of xds can run such a Consul, so this is where it is shown.

// refusedStatus is one that neither Envoy nor an app gives by itself.
const refusedStatus = http.StatusTeapot

const newerFix = "look in the server's log for " + commonPrefix + ", and keep such proxies on Consul with --fallback"

// newerSteps returns a step for each feature that all of Consul's servers have.
func (r *run) newerSteps() (steps []plannedStep) {
	for _, feature := range []struct {
		name       string
		since      string
		enterprise bool
		check      func(context.Context) diagnose.Step
	}{
		{stepGateway, "1.15", false, r.checkGateway},
		{stepLua, "1.15", false, r.checkLua},
		{stepAuthz, "1.16", false, r.checkAuthz},
		{stepOverride, "1.16", false, r.checkPropertyOverride},
		{stepWasm, "1.16", false, r.checkWasm},
		{stepOTel, "1.17", false, r.checkOTelLogs},
		{stepRateLimit, "1.17", true, r.checkRateLimit},
		{stepJWT, "1.16", false, r.checkJWT},
	} {
		if !isAtLeast(r.oldestConsul, feature.since) || feature.enterprise && !r.enterprise {
			continue
		}
		steps = append(steps, plannedStep{name: feature.name, take: func(ctx context.Context) diagnose.Step {
			if !r.passed(stepHTTP) {
				return unknown("", "not checked, since plain requests fail too")
			}
			return feature.check(ctx)
		}})
	}
	return steps
}

// isAtLeast is false for nil.
func isAtLeast(found *version.Version, least string) bool {
	return found != nil && found.Core().GreaterThanOrEqual(version.Must(version.NewVersion(least)))
}

// newerFailure is consulFailure, but only warns of a token without the one right that reaches beyond the test's names.
func newerFailure(action string, err error) diagnose.Step {
	if acl.IsDenied(err) {
		return warning(`add mesh = "write" to the token's policy`, "not checked, since the token may not %s", action)
	}
	return consulFailure(action, err)
}

// tryDefaults gives the HTTP service some defaults in place of the last ones, and waits until a call shows them.
func (r *run) tryDefaults(
	ctx context.Context, defaults *api.ServiceConfigEntry, shown string, call func(context.Context) error,
) diagnose.Step {
	if err := r.writeEntry(ctx, defaults); err != nil {
		return newerFailure("write such service-defaults", err)
	}
	if err := r.await(ctx, call); err != nil {
		return broken(newerFix, "it does not take effect within %s: %v", r.patience(), err)
	}
	return ok("%s", shown)
}

func (r *run) checkRateLimit(ctx context.Context) diagnose.Step {
	const path = "/limited"
	defaults := r.services.http.defaults()
	defaults.RateLimits = &api.RateLimits{InstanceLevel: api.InstanceLevelRateLimits{
		RequestsPerSecond: 1000,
		Routes:            []api.InstanceLevelRouteRateLimits{{PathExact: path, RequestsPerSecond: 1}},
	}}
	limited := r.refusing(path, http.StatusTooManyRequests)
	return r.tryDefaults(ctx, defaults, "a path over its limit gets 429, and / does not", limited)
}

// refusing returns a check that one path gets a status, while another still reaches the app.
func (r *run) refusing(path string, status int) func(context.Context) error {
	return func(ctx context.Context) error {
		if _, err := expectStatus(ctx, r.services.http.upstreamPort, path, status); err != nil {
			return err
		}
		return r.callHTTP(ctx)
	}
}
