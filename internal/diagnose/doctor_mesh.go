package diagnose

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
)

const agentReadFix = `to check it, use a token with agent_prefix "" { policy = "read" }`

// CheckMesh checks whether xds could serve a mesh, before its proxies are moved. The fallback may be nil.
func (d *Doctor) CheckMesh(ctx context.Context, fallback *ads.Fallback) {
	d.withMirror(ctx, Broken, func(ctx context.Context) {
		r := d.store.View().Reader()
		agent := d.checkConsul(ctx, r, fallback)
		d.checkBorder(ctx, r)
		registered := r.AllProxies()
		served := registered
		if fallback != nil {
			var step Step
			served, step = d.checkFallback(ctx, fallback, agent, registered)
			d.steps.add(step)
			d.steps.add(checkCanary(r, fallback)...)
		}
		someRelayed := len(served) < len(registered)
		d.checkProxies(ctx, served, someRelayed)
		d.problems = withExportFindings(d.problems, r, resolve.NewMesh(r).Exports())
		needsConsul := slices.ContainsFunc(d.problems, func(f mesh.Finding) bool { return f.NeedsConsul })
		if fallback == nil && needsConsul && agent.XDS != "" {
			d.advised = Flags{"fallback": agent.XDS}
		}
	})
}

// CheckAccess checks a server's ways to Consul, and none of the proxies. The fallback may be nil.
func (d *Doctor) CheckAccess(ctx context.Context, fallback *ads.Fallback, listensWithTLS bool) {
	d.withMirror(ctx, Broken, func(ctx context.Context) {
		r := d.store.View().Reader()
		agent := d.checkConsul(ctx, r, fallback)
		if usesNomad(r) {
			d.steps.add(checkNomadTLS(agent, listensWithTLS)...)
		}
		if fallback != nil {
			d.steps.add(d.reachFallback(ctx, fallback, agent))
			d.steps.add(checkCanary(r, fallback)...)
		}
	})
}

// checkConsul returns what it has learnt of the agent.
func (d *Doctor) checkConsul(ctx context.Context, r *state.Reader, fallback *ads.Fallback) catalog.Agent {
	d.steps.add(d.describeConsul(r.Cluster()))
	d.steps.add(d.checkToken(ctx, r))
	agent, agentErr := d.mirror.Agent(ctx)
	d.steps.add(d.checkConnections(agent, agentErr, len(r.Services())))
	if usesNomad(r) {
		d.steps.add(checkNomadImage(agent, fallback))
	}
	return agent
}

func (d *Doctor) describeConsul(cluster state.ConsulCluster) Step {
	byDefault := "denied"
	if cluster.DefaultAllow {
		byDefault = "allowed"
	}
	var edition string
	if cluster.Enterprise {
		edition = "; it is Consul Enterprise, of which xds serves the default namespace and partition"
	}
	return okStep(stepConsul, "%s://%s answers for the datacenter %q; calls with no intention are %s%s",
		d.config.Scheme, d.config.Address, cluster.Datacenter, byDefault, edition)
}

func (d *Doctor) checkToken(ctx context.Context, r *state.Reader) Step {
	const denialsFix = "take the denials out of its policy"
	missing, err := d.missingPolicy(ctx)
	switch {
	case err != nil:
		return unknownStep(stepToken, "Consul did not say what the token may do: %v", err)
	case missing != "":
		const text = "the token cannot read everything, so some services will seem to have no instances"
		return brokenStep(stepToken, text).withFix("add to its policy: " + missing)
	case r.IntentionsFiltered():
		const text = "ACLs hide some intentions from the token, so every caller will be denied"
		return brokenStep(stepToken, text).withFix(denialsFix)
	case d.mirror.HiddenByACLs(ctx):
		const text = "ACLs hide some services or nodes from the token, so their instances will be missing"
		return brokenStep(stepToken, text).withFix(denialsFix)
	}
	return okStep(stepToken, "all services, nodes and intentions can be read")
}

// missingPolicy returns the ACL rules that the server needs and its token lacks.
func (d *Doctor) missingPolicy(ctx context.Context) (string, error) {
	authority, err := identity.New(d.config, d.store, identity.Options{})
	if err != nil {
		return "", err
	}
	return authority.MissingPolicy(ctx)
}

// checkConnections compares the connections that the server's watches need with the agent's limit.
func (d *Doctor) checkConnections(agent catalog.Agent, agentErr error, services int) Step {
	needed := d.settings.Connections()
	switch {
	case agent.HTTP2:
		return okStep(stepConnections, "Consul speaks HTTP/2, so few connections carry a watch for every service")
	case agentErr != nil:
		const text = "the agent did not show its limit; xds needs up to %d connections, and the default allows 200"
		return warningStep(stepConnections, text, needed).withFix(agentReadFix)
	case agent.ConnectionLimit > 0 && agent.ConnectionLimit < needed:
		const text = "the agent allows %d connections from one address, and xds needs up to %d"
		const fix = "set limits.http_max_conns_per_client to at least %d, lower --consul-watches, or %s"
		return brokenStep(stepConnections, text, agent.ConnectionLimit, needed).
			withFix(fmt.Sprintf(fix, needed, httpsFix(agent)))
	case services > d.settings.Watches:
		const text = "%d of the %d service names get a watch; changes to the rest arrive later, by a sweep"
		return warningStep(stepConnections, text, d.settings.Watches, services).withFix(httpsFix(agent))
	}
	return okStep(stepConnections, "the agent allows the %d that xds may need", needed)
}

func httpsFix(agent catalog.Agent) string {
	if agent.HTTPS == "" {
		return "turn on the agent's ports.https, and give that to xds"
	}
	return "use the agent's HTTPS port: --consul-addr " + agent.HTTPS
}

// checkProxies records the Problems of the proxies that xds would serve.
func (d *Doctor) checkProxies(ctx context.Context, proxies []*state.Registration, someRelayed bool) {
	findings, err := d.buildProxies(ctx, proxies)
	if err != nil {
		d.steps.add(unknownStep(stepProxies, "%v", err).withFix(timeoutFix))
		return
	}
	// That is about the doctor's own connections, and not about a proxy.
	isThrottled := func(f mesh.Finding) bool { return f.Reason == mesh.TooManyConnections }
	if slices.ContainsFunc(findings, isThrottled) {
		d.steps.add(warningStep(stepConnections, "the agent has just answered 429, so this address has used up its limit").
			withFix("give xds Consul's HTTPS port, or raise limits.http_max_conns_per_client"))
		findings = slices.DeleteFunc(findings, isThrottled)
	}
	d.problems = findings
	count := strconv.Itoa(len(proxies))
	if someRelayed {
		count += " more"
	}
	if len(findings) > 0 {
		d.steps.add(brokenStep(stepProxies, "%s are registered; xds would not honour what is listed below", count))
	} else {
		d.steps.add(okStep(stepProxies, "%s are registered, and xds would serve all in full", count))
	}
}

// buildProxies builds every proxy and its endpoints, as if they were all connected, and returns their Problems.
func (d *Doctor) buildProxies(ctx context.Context, proxies []*state.Registration) ([]mesh.Finding, error) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	cache := snapshot.New((*catalog.Store)(d.store), snapshot.Options{Logger: slog.New(slog.DiscardHandler)})
	serverChecked := await.NewSignal()
	defer cache.WatchServerProblems(serverChecked.Notify).Close()
	running.Go(func() { cache.Run(ctx) })
	select {
	case <-serverChecked:
	case <-ctx.Done():
	}

	built := make(chan struct{}, len(proxies))
	for _, registration := range proxies {
		markBuilt := sync.OnceFunc(func() { built <- struct{}{} })
		proxy := nodes.ProxyOf(registration)
		if proxy.Served {
			running.Go(func() { cache.FollowNode(ctx, proxy.Key(), func(*nodes.Snapshot) { markBuilt() }) })
			continue
		}
		report := cache.Reporter(proxy.ID + " on " + proxy.ConsulNode)
		report([]mesh.Problem{kindNotServed(proxy.Kind)})
		markBuilt()
	}
	for count := range proxies {
		select {
		case <-built:
		case <-ctx.Done():
			return nil, fmt.Errorf("only %d of %d were built: %w", count, len(proxies), context.Cause(ctx))
		}
	}
	return cache.Findings(), nil
}

func kindNotServed(kind string) mesh.Problem {
	problem := mesh.NewProblem(mesh.KindNotServed, mesh.AboutProxy.Described("proxies of the kind "+kind),
		"xds does not serve them",
		"relay them to Consul with --fallback")
	problem.NeedsConsul = true
	return problem
}
