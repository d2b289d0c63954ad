// Package selftest shows by traffic that a Consul, a running xds and an Envoy work together. It registers a few
// services, starts their Envoys on loopback, calls through them, and removes all of it again.
package selftest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-version"

	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc/credentials"

	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/mesh"
)

// commonPrefix starts the names of every run, so that one ACL policy covers them.
const commonPrefix = "xds-selftest-"

// Options describe a run.
type Options struct {
	Consul *api.Client
	// Bootstrap is the model for each Envoy's: the server, its TLS files and the token.
	Bootstrap mesh.Bootstrap
	// Credentials are those TLS files in gRPC's form. Nil is plain text.
	Credentials credentials.TransportCredentials
	// Timeout bounds all but the clean-up.
	Timeout time.Duration
	// Progress is told what starts, and Finished how each step ends.
	Progress func(text string)
	Finished func(diagnose.Step)
}

// Report is what a run found.
type Report struct {
	Result diagnose.Result `json:"result"`
	// A version is empty if the run did not learn it.
	ConsulVersion string `json:"consul_version"`
	EnvoyVersion  string `json:"envoy_version"`
	// Prefix starts the name of all that the run wrote to Consul.
	Prefix string         `json:"prefix"`
	Steps  diagnose.Steps `json:"steps"`
	// LeftBehind names what could not be removed.
	LeftBehind []string `json:"left_behind"`
}

// The names of a Report's steps.
const (
	stepEnvoy      = "envoy"
	stepConsul     = "consul"
	stepServer     = "server"
	stepRegister   = "register"
	stepProxies    = "proxies"
	stepOrigin     = "origin"
	stepTCP        = "tcp"
	stepHTTP       = "http"
	stepRoute      = "route"
	stepExpose     = "expose"
	stepDeny       = "deny"
	stepGateway    = "api-gateway"
	stepLua        = "lua"
	stepAuthz      = "ext-authz"
	stepOverride   = "property-override"
	stepWasm       = "wasm"
	stepOTel       = "otel-logs"
	stepRateLimit  = "rate-limit"
	stepJWT        = "jwt"
	stepRejections = "rejections"
	stepCleanup    = "cleanup"
)

// run is the state of one Run. Each step fills in what later ones need.
type run struct {
	Options
	report Report
	// abort ends the run early, from any goroutine. Its cause is a failure.
	abort context.CancelCauseFunc
	// triesWasm is set while an Envoy is being sent its first plugin.
	triesWasm atomic.Bool

	envoyPath string
	// oldestConsul is nil if the servers' versions are not known.
	oldestConsul *version.Version
	enterprise   bool
	// dir holds the files of the Envoys.
	dir      string
	services services
	made     []artifact
}

// Run takes the steps in order, and removes what they made however they end, also when ctx does.
func Run(ctx context.Context, options Options) (report Report) {
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	prefix := commonPrefix + strings.ToLower(rand.Text()[:8])
	r := &run{Options: options, abort: abort, report: Report{Prefix: prefix, LeftBehind: []string{}}}
	defer func() {
		r.cleanUp()
		r.services.close()
		r.report.Result = r.report.Steps.Result()
		report = r.report
	}()
	r.takeSteps(ctx)
	return report
}

// plannedStep is a step that has yet to be taken.
type plannedStep struct {
	name string
	take func(context.Context) diagnose.Step
	// needed is set if no later step can do without it.
	needed bool
}

func (r *run) takeSteps(ctx context.Context) {
	usual := []plannedStep{
		{stepEnvoy, r.findEnvoy, true},
		{stepConsul, r.checkConsul, true},
		{stepServer, r.checkServer, true},
		{stepRegister, r.register, true},
		{stepProxies, r.startProxies, true},
		{stepOrigin, r.checkOrigin, false},
		{stepTCP, r.checkTCP, false},
		{stepHTTP, r.checkHTTP, false},
		{stepRoute, r.checkRoute, false},
		{stepExpose, r.checkExpose, false},
		{stepDeny, r.checkDeny, false},
	}
	if r.takeEach(ctx, usual) {
		r.takeEach(ctx, append(r.newerSteps(), plannedStep{stepRejections, r.checkRejections, false}))
	}
}

// takeEach reports whether the run can go on.
func (r *run) takeEach(ctx context.Context, steps []plannedStep) bool {
	for _, s := range steps {
		if ctx.Err() != nil {
			r.record(s.name, r.whyStopped(ctx, unknown("", "it was not started")))
			return false
		}
		step := s.take(ctx)
		if failed(step) && ctx.Err() != nil {
			r.record(s.name, r.whyStopped(ctx, step))
			return false
		}
		r.record(s.name, step)
		if failed(step) && s.needed {
			return false
		}
	}
	return true
}

// whyStopped replaces the outcome of a step that the end of ctx cut short.
func (r *run) whyStopped(ctx context.Context, cut diagnose.Step) diagnose.Step {
	cause := context.Cause(ctx)
	if known, ok := errors.AsType[failure](cause); ok {
		return diagnose.Step(known)
	}
	if !errors.Is(cause, context.DeadlineExceeded) {
		return unknown("", "the run was interrupted")
	}
	fix := "try again, with a longer --timeout"
	if cut.Fix != "" {
		fix = cut.Fix + "; or " + fix
	}
	return unknown(fix, "the --timeout of %s ran out: %s", r.Timeout, cut.Text)
}

// record gives a step the name, unless it has one.
func (r *run) record(name string, step diagnose.Step) {
	if step.Name == "" {
		step.Name = name
	}
	r.report.Steps = append(r.report.Steps, step)
	r.Finished(step)
}

func (r *run) progress(format string, args ...any) { r.Progress(fmt.Sprintf(format, args...)) }

// patience is how long one answer or change may take. It leaves time for the other checks when one fails.
func (r *run) patience() time.Duration { return r.Timeout / 4 }
