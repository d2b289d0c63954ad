package diagnose

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
)

// Report is what a Doctor found.
type Report struct {
	Result   Result         `json:"result"`
	Steps    Steps          `json:"steps"`
	Problems []mesh.Finding `json:"problems"`
}

// Doctor looks at Consul as a server with the same settings would, through a mirror of its own.
type Doctor struct {
	config  *api.Config
	options catalog.Settings
	store   *state.Store
	mirror  *catalog.Mirror
	report  Report
}

// NewDoctor connects to nothing yet.
func NewDoctor(config *api.Config, options catalog.Settings) (d *Doctor, err error) {
	d = &Doctor{config: config, options: options, store: state.NewStore(), report: Report{Problems: []mesh.Finding{}}}
	// It must not take the connections that a server beside it needs.
	options.Watches = 1
	quiet := catalog.Options{Logger: slog.New(slog.DiscardHandler), Settings: &options}
	d.mirror, err = catalog.NewMirror(config, (*catalog.Store)(d.store), quiet)
	return d, err
}

// Add records the outcome of a check that the caller made.
func (d *Doctor) Add(step Step) { d.report.Steps = append(d.report.Steps, step) }

// Report covers the checks so far.
func (d *Doctor) Report() Report {
	if d.report.Result = d.report.Steps.Result(); len(d.report.Problems) > 0 {
		d.report.Result = Broken
	}
	return d.report
}

// withMirror calls look once the store is filled. If Consul cannot be used, it records that with the given result.
func (d *Doctor) withMirror(ctx context.Context, failure Result, look func(context.Context)) {
	steps := &d.report.Steps
	if cause, fix := d.mirror.Check(ctx); cause != "" {
		steps.add("consul", failure, fix, "%s", cause)
		return
	}
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	running.Go(func() { stop(d.mirror.Run(ctx)) })
	select {
	case <-ctx.Done():
		steps.add("consul", Unknown, "try again, with a longer --timeout", "the catalog could not be read in full: %v", context.Cause(ctx))
	case <-d.store.Synced():
		look(ctx)
	}
}

// CheckMesh is the preflight before a move. The fallback may be nil.
func (d *Doctor) CheckMesh(ctx context.Context, fallback *ads.Fallback) {
	d.withMirror(ctx, Broken, func(ctx context.Context) {
		r, steps := d.store.View().Reader(), &d.report.Steps
		steps.add("consul", OK, "", "%s://%s answers for the datacenter %q; calls with no intention are %s", d.config.Scheme, d.config.Address,
			r.Cluster().Datacenter, map[bool]string{true: "allowed", false: "denied"}[r.Cluster().DefaultAllow])
		d.checkToken(ctx, r)
		agent, err := d.mirror.Agent(ctx)
		d.checkConnections(agent, err, len(r.Services()))
		d.checkNomad(r, agent)
		proxies := r.AllProxies()
		if fallback != nil {
			proxies = d.checkFallback(ctx, fallback, proxies)
		}
		d.checkProxies(ctx, proxies, len(proxies) < len(r.AllProxies()))
	})
}

func (d *Doctor) checkToken(ctx context.Context, r *state.Reader) {
	steps := &d.report.Steps
	var missing string
	authority, err := identity.New(d.config, d.store, identity.Options{})
	if err == nil {
		missing, err = authority.MissingPolicy(ctx)
	}
	switch {
	case err != nil:
		steps.add("token", Unknown, "", "Consul did not say what the token may do: %v", err)
	case missing != "":
		steps.add("token", Broken, "add to its policy: "+missing, "the token cannot read everything, so some services will seem to have no instances")
	case r.IntentionsFiltered():
		steps.add("token", Broken, "take the denials out of its policy", "ACLs hide some intentions from the token, so every caller will be denied")
	case d.mirror.Hides(ctx):
		steps.add("token", Broken, "take the denials out of its policy", "ACLs hide some services or nodes from the token, so their instances will be missing")
	default:
		steps.add("token", OK, "", "all services, nodes and intentions can be read")
	}
}

func (d *Doctor) checkConnections(agent catalog.Agent, unread error, services int) {
	const name = "connections"
	steps, needed := &d.report.Steps, d.options.Connections()
	switch {
	case agent.HTTP2:
		steps.add(name, OK, "", "Consul speaks HTTP/2, so few connections carry a watch for every service")
	case unread != nil:
		steps.add(name, Warning, `to check it, use a token with agent_prefix "" { policy = "read" }`,
			"the agent did not show its limit; xds needs up to %d connections, and the default allows 200", needed)
	case agent.ConnectionLimit > 0 && agent.ConnectionLimit < needed:
		steps.add(name, Broken, fmt.Sprintf("set limits.http_max_conns_per_client to at least %d, lower --consul-watches, or use HTTPS", needed),
			"the agent allows %d connections from one address, and xds needs up to %d", agent.ConnectionLimit, needed)
	case services > d.options.Watches:
		steps.add(name, Warning, "give xds Consul's HTTPS port", "%d of the %d service names get a watch; changes to the rest arrive later, by a sweep", d.options.Watches, services)
	default:
		steps.add(name, OK, "", "the agent allows the %d that xds may need", needed)
	}
}

// checkNomad warns of Nomad's default image, which is the newest Envoy that the Consul agent lists.
func (d *Doctor) checkNomad(r *state.Reader, agent catalog.Agent) {
	if !r.Service("nomad-client").Registered && !slices.ContainsFunc(r.AllProxies(), func(p *state.Registration) bool {
		return p.Service.Meta["external-source"] == "nomad"
	}) {
		return
	}
	fix := fmt.Sprintf(`set meta "connect.sidecar_image" and "connect.gateway_image" on the Nomad clients to Envoy 1.%d or later, or use --fallback`, ads.OldestEnvoy)
	var minor int
	switch _, err := fmt.Sscanf(agent.NewestEnvoy, "1.%d", &minor); {
	case err != nil:
		d.report.Steps.add("nomad", Warning, fix, "the agent did not show which Envoy is Nomad's default image; xds needs 1.%d", ads.OldestEnvoy)
	case minor < ads.OldestEnvoy:
		d.report.Steps.add("nomad", Warning, fix, "with this Consul, Nomad's default image is Envoy %s, and xds needs 1.%d", agent.NewestEnvoy, ads.OldestEnvoy)
	default:
		d.report.Steps.add("nomad", OK, "", "Nomad's default image is Envoy %s", agent.NewestEnvoy)
	}
}

// checkFallback returns the proxies that would not be relayed.
func (d *Doctor) checkFallback(ctx context.Context, fallback *ads.Fallback, proxies []*state.Registration) (served []*state.Registration) {
	const name = "fallback"
	steps := &d.report.Steps
	if err := fallback.Check(ctx); err != nil {
		steps.add(name, Broken, "give --fallback the agent's ports.grpc, or https:// and its ports.grpc_tls", "Consul's xDS does not answer there: %v", err)
		return proxies
	}
	var relayed []string
	if err := d.store.Read(ctx, func(r *state.Reader) {
		served, relayed = nil, nil
		for _, registration := range proxies {
			p := nodes.ProxyOf(registration)
			config, _, _ := p.Key().Resolve(r)
			if reason := fallback.Reason(p, config.Problems); reason != "" {
				relayed = append(relayed, fmt.Sprintf("%q, because %s", p.ID, reason))
			} else {
				served = append(served, registration)
			}
		}
	}); err != nil {
		steps.add(name, Unknown, "try again, with a longer --timeout", "Consul did not give all that the proxies need: %v", err)
		return proxies
	}
	steps.add(name, OK, "", "%s", strings.TrimSuffix(fmt.Sprintf("Consul's xDS answers, and would be relayed %d proxies: %s", len(relayed), few(relayed)), ": "))
	return served
}

// checkProxies builds every proxy and its endpoints, as if they were all connected.
func (d *Doctor) checkProxies(ctx context.Context, proxies []*state.Registration, afterRelayed bool) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	cache := snapshot.New((*catalog.Store)(d.store), snapshot.Options{Logger: slog.New(slog.DiscardHandler)})
	running.Go(func() { cache.Run(ctx) })

	built := make(chan struct{}, len(proxies))
	for _, registration := range proxies {
		done := sync.OnceFunc(func() { built <- struct{}{} })
		if p := nodes.ProxyOf(registration); p.Served {
			running.Go(func() { cache.FollowNode(ctx, p.Key(), func(*nodes.Snapshot) { done() }) })
		} else {
			cache.Reporter(p.ID + " on " + p.ConsulNode)([]mesh.Problem{mesh.NewProblem(mesh.KindNotServed,
				mesh.AboutProxy.Described("proxies of the kind "+p.Kind), "xds does not serve them", "relay them to Consul with --fallback",
			)})
			done()
		}
	}
	for n := range proxies {
		select {
		case <-built:
		case <-ctx.Done():
			d.report.Steps.add("proxies", Unknown, "try again, with a longer --timeout", "only %d of %d were built: %v", n, len(proxies), context.Cause(ctx))
			return
		}
	}
	count := fmt.Sprint(len(proxies), map[bool]string{true: " more"}[afterRelayed])
	if d.report.Problems = cache.Findings(); len(d.report.Problems) > 0 {
		d.report.Steps.add("proxies", Broken, "", "%s are registered; xds would not honour what is listed below", count)
	} else {
		d.report.Steps.add("proxies", OK, "", "%s are registered, and xds would serve all in full", count)
	}
}
