package diagnose

import (
	"context"
	"log/slog"
	"sync"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// The names of a Report's steps.
const (
	// StepServer is the one that the caller adds about a running server.
	StepServer = "server"

	stepConsul      = "consul"
	stepToken       = "token"
	stepConnections = "connections"
	stepNomad       = "nomad"
	stepFallback    = "fallback"
	stepProxies     = "proxies"

	stepSidecar  = "sidecar"
	stepRedirect = "redirect"
	stepUID      = "uid"
	stepPorts    = "ports"
)

const timeoutFix = "try again; xds doctor can wait longer, with --timeout"

// Report is what a Doctor found.
type Report struct {
	Result   Result         `json:"result"`
	Steps    Steps          `json:"steps"`
	Problems []mesh.Finding `json:"problems"`
	// Verdict sums it up in a sentence or two, and Next is the command to run then.
	Verdict string `json:"verdict"`
	Next    string `json:"next"`
}

// Doctor looks at Consul as a server with the same settings would, through a mirror of its own. CheckMesh and
// CheckProcess add to its Report.
type Doctor struct {
	// Typed may stay zero.
	Typed TypedFlags

	config *api.Config
	// settings are the server's, not those of the Doctor's own mirror.
	settings catalog.Settings
	store    *state.Store
	mirror   *catalog.Mirror

	steps    Steps
	problems []mesh.Finding
	// advised holds the flags with which another run would get further.
	advised Flags
	// ofProcess is set by CheckProcess, and proxyID if that found a sidecar.
	ofProcess bool
	proxyID   string
}

// NewDoctor connects to nothing yet.
func NewDoctor(config *api.Config, settings catalog.Settings) (*Doctor, error) {
	// The Doctor must not take the connections that a server beside it needs.
	oneWatch := settings
	oneWatch.Watches = 1
	store := state.NewStore()
	options := catalog.Options{Logger: slog.New(slog.DiscardHandler), Settings: &oneWatch}
	mirror, err := catalog.NewMirror(config, (*catalog.Store)(store), options)
	return &Doctor{
		config:   config,
		settings: settings,
		store:    store,
		mirror:   mirror,
		problems: []mesh.Finding{},
	}, err
}

// Add records the outcome of a check that the caller made.
func (d *Doctor) Add(step Step) { d.steps = append(d.steps, step) }

// Report covers the checks so far.
func (d *Doctor) Report() Report {
	report := Report{Result: d.steps.Result(), Steps: d.steps, Problems: d.problems}
	if len(d.problems) > 0 {
		report.Result = Broken
	}
	if d.ofProcess {
		report.Verdict, report.Next = d.processVerdict(report.Result, d.proxyID)
	} else {
		report.Verdict, report.Next = d.meshVerdict(report)
	}
	return report
}

// withMirror calls check once the store is filled. If Consul cannot be used, it records a step with the result
// ifUnusable instead.
func (d *Doctor) withMirror(ctx context.Context, ifUnusable Result, check func(context.Context)) {
	cause, fix := d.mirror.Check(ctx)
	if cause != "" {
		d.steps.add(Step{Name: stepConsul, Result: ifUnusable, Text: cause}.withFix(fix))
		return
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	running.Go(func() { stop(d.mirror.Run(ctx)) })
	select {
	case <-ctx.Done():
		step := unknownStep(stepConsul, "the catalog could not be read in full: %v", context.Cause(ctx))
		d.steps.add(step.withFix(timeoutFix))
	case <-d.store.Synced():
		check(ctx)
	}
}
