package selftest

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/diagnose"
)

const (
	trafficFix = "run xds doctor for settings that are not honoured, and look in the server's log for " + commonPrefix
	changeFix  = "see in xds status whether the server keeps up with Consul, and check that its token may read " +
		commonPrefix + "*"
)

// await repeats a call until it is as wanted, or the patience for it has run out.
func (r *run) await(ctx context.Context, call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, r.patience())
	defer cancel()
	return retry(ctx, call)
}

func (r *run) callTCP(ctx context.Context) error {
	return ping(ctx, r.services.tcp.upstreamPort, r.services.tcp)
}

func (r *run) callHTTP(ctx context.Context) error {
	return expectApp(ctx, r.services.http.upstreamPort, "/", r.services.http)
}

func (r *run) checkTCP(ctx context.Context) diagnose.Step {
	if err := r.await(ctx, r.callTCP); err != nil {
		return broken(trafficFix, "a TCP call through two sidecars fails: %v", err)
	}
	return ok("a call passes through two sidecars")
}

func (r *run) checkHTTP(ctx context.Context) diagnose.Step {
	if err := r.await(ctx, r.callHTTP); err != nil {
		return broken(trafficFix, "a request through two sidecars fails: %v", err)
	}
	return ok("a request passes through two sidecars")
}

// checkRoute adds the router only now, so that it also shows a change reaching a running Envoy.
func (r *run) checkRoute(ctx context.Context) diagnose.Step {
	if !r.passed(stepHTTP) {
		return unknown("", "not checked, since requests fail without a route too")
	}
	if err := r.writeEntry(ctx, r.services.router()); err != nil {
		return consulFailure("write a service-router", err)
	}
	err := r.await(ctx, func(ctx context.Context) error {
		if err := expectApp(ctx, r.services.http.upstreamPort, routedPath, r.services.routed); err != nil {
			return err
		}
		return r.callHTTP(ctx)
	})
	if err != nil {
		return broken(changeFix, "a new route for %s is not followed within %s: %v", routedPath, r.patience(), err)
	}
	return ok("a new route sends %s to another service, and leaves / alone", routedPath)
}

func (r *run) checkExpose(ctx context.Context) diagnose.Step {
	s := r.services.http
	err := r.await(ctx, func(ctx context.Context) error { return expectApp(ctx, s.exposedPort, exposedPath, s) })
	if err != nil {
		return broken(trafficFix, "the exposed path does not answer: %v", err)
	}
	// The app answers every path, so a 404 is Envoy's.
	if _, err := expectStatus(ctx, s.exposedPort, "/", http.StatusNotFound); err != nil {
		return broken(trafficFix, "a path that is not exposed is not turned away: %v", err)
	}
	return ok("%s answers without mTLS, and / does not", exposedPath)
}

// checkDeny needs the calls to pass before and after, since a sidecar that is down also closes connections.
func (r *run) checkDeny(ctx context.Context) diagnose.Step {
	if !r.passed(stepTCP) || !r.passed(stepHTTP) {
		return unknown("", "not checked, since allowed calls fail too")
	}
	if err := r.intend(ctx, api.IntentionActionDeny, r.services.tcp, r.services.http); err != nil {
		return consulFailure("write intentions", err)
	}
	if err := r.await(ctx, r.bothDenied); err != nil {
		return broken(changeFix, "a deny does not hold within %s: %v", r.patience(), err)
	}
	if err := r.intend(ctx, api.IntentionActionAllow, r.services.tcp, r.services.http); err != nil {
		return consulFailure("write intentions", err)
	}
	if err := r.await(ctx, r.bothPass); err != nil {
		return broken(changeFix, "calls still fail %s after the deny was lifted: %v", r.patience(), err)
	}
	return ok("a deny closes the TCP call and gives the request 403, and both pass again without it")
}

func (r *run) bothDenied(ctx context.Context) error {
	err := r.callTCP(ctx)
	if err == nil {
		return errors.New("the TCP call still passes")
	}
	if !errors.Is(err, errClosed) {
		return fmt.Errorf("the TCP call fails in another way: %w", err)
	}
	_, err = expectStatus(ctx, r.services.http.upstreamPort, "/", http.StatusForbidden)
	return err
}

func (r *run) bothPass(ctx context.Context) error {
	if err := r.callTCP(ctx); err != nil {
		return err
	}
	return r.callHTTP(ctx)
}

func (r *run) passed(name string) bool {
	return slices.ContainsFunc(r.report.Steps, func(step diagnose.Step) bool {
		return step.Name == name && step.Result == diagnose.OK
	})
}
