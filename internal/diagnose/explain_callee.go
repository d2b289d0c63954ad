package diagnose

import (
	"fmt"
	"net/url"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
)

// callee is a sidecar or terminating gateway that takes a leg's calls.
type callee struct {
	Proxy
	config mesh.Proxy
}

// callees leaves out native instances and those of other datacenters.
func (w *walk) callees(l *leg) (callees []callee) {
	wanted := map[proxyKey]bool{}
	for _, instance := range l.instances {
		wanted[proxyKey{instance.Node.Node, instance.Service.ID}] = instance.Node.Datacenter == w.r.Cluster().Datacenter
	}
	for _, p := range w.proxies {
		if wanted[proxyKey{p.Node, p.ID}] && len(callees) < mostWalked {
			config, _, _ := p.stream.Node.Resolve(w.r)
			callees = append(callees, callee{p, config})
		}
	}
	return callees
}

// entrance returns the intentions and the filter chain that a call to a service meets. A sidecar has one for all calls.
func (c callee) entrance(service mesh.ServiceID) (mesh.Access, mesh.Chain, bool) {
	for _, inbound := range c.config.Inbounds {
		if isSidecar := inbound.App != nil; !isSidecar && inbound.Service != service {
			continue
		}
		for _, listener := range c.config.Listeners {
			for _, chain := range listener.Chains {
				if intentions, _ := mesh.FilterOf[mesh.Intentions](chain); intentions.Name == inbound.Name {
					return inbound.Access, chain, true
				}
			}
		}
	}
	return mesh.Access{}, mesh.Chain{}, false
}

func (w *walk) checkIntention(l *leg) bool {
	callees := w.callees(l)
	if len(callees) == 0 {
		return w.checkAccess(l, w.mesh.Access(l.service), mesh.Normalization{Path: true}, nil)
	}
	for _, c := range callees {
		if (c.State == ads.Waiting || c.State == ads.Refused) && !c.stream.Unconfigured {
			w.unknown(intentionStep, c.statusCommand(), "%s goes by the intentions that it last had, not by those in Consul", c.Proxy)
			continue
		}
		access, chain, ok := c.entrance(l.service)
		router, _ := mesh.FilterOf[mesh.HTTPRouter](chain)
		if ok && !leftToConsul(c.Proxy, c.config) && !w.checkAccess(l, access, router.Normalization, c.config.Problems) {
			return false
		}
	}
	return true
}

func (w *walk) checkAccess(l *leg, access mesh.Access, paths mesh.Normalization, problems []mesh.Problem) bool {
	verdict := access.VerdictFor(mesh.Caller{TrustDomain: access.TrustDomain, Name: w.proxy.Identity.Name})
	intention, subject := w.mesh.Deciding(w.proxy.Identity, l.service), w.describeIntention(l.service)
	q, refusal := l.request.normalised(paths)
	if refusal == "" && access.StrictPaths && escapedSlash.MatchString(q.path) {
		refusal = "its path has an escaped slash, which could slip past a rule on a path"
	}
	if refusal != "" {
		return w.broken(intentionStep, normalizationFix, "%s is refused: %s", l.request, refusal)
	}
	edit := "edit the Permissions in: consul config read -kind service-intentions -name " + word(intention.Destination)
	for i, rule := range verdict.Rules {
		if !q.meets(rule, access.StrictPaths) {
			continue
		}
		which := fmt.Sprintf("permission %d (%s) of %s", i+1, describeMatch(rule.Match), subject)
		if rule.Allow {
			return w.ok(intentionStep, "%s allows %s", which, q)
		}
		return w.broken(intentionStep, edit, "%s denies %s", which, q)
	}
	switch {
	case len(verdict.Rules) > 0 && verdict.Allow:
		return w.ok(intentionStep, "no permission of %s matches %s, and the default allows it", subject, q)
	case len(verdict.Rules) > 0:
		return w.broken(intentionStep, edit, "no permission of %s matches %s, and the default denies it", subject, q)
	case verdict.Allow:
		return w.ok(intentionStep, "%s allows the call", subject)
	case !intention.MayAllow:
		return w.denied(l.service)
	}
	deniesEveryone := hasReason(mesh.IntentionsHidden, mesh.RestrictingExtension)
	problem, found := findProblem(problems, hasCode(mesh.Unenforceable), isAboutIntention(intention))
	if !found {
		problem, found = findProblem(problems, deniesEveryone)
	}
	if found {
		return w.brokenBy(intentionStep, problem)
	}
	return w.broken(intentionStep, edit, "%s cannot be enforced, so the call is denied", subject)
}

func (w *walk) describeIntention(service mesh.ServiceID) string {
	if i := w.mesh.Deciding(w.proxy.Identity, service); i.Source != "" {
		return fmt.Sprintf("the intention from %q to %q", i.Source, i.Destination)
	}
	return fmt.Sprintf("with no intention from %q to %q, the default", w.proxy.Identity.Name, service.Name)
}

func (w *walk) denied(service mesh.ServiceID) bool {
	caller := w.proxy.Identity.Name
	fix := fmt.Sprintf("consul intention create -allow -- %s %s", word(caller), word(service.Name))
	if w.r.Entry(api.ServiceIntentions, service.Name) != nil {
		// That command cannot edit a config entry.
		fix = fmt.Sprintf(`curl -X PUT -H "X-Consul-Token: $CONSUL_HTTP_TOKEN" -d '{"Action":"allow"}' "${CONSUL_HTTP_ADDR:-127.0.0.1:8500}/v1/connect/intentions/exact?source=%s&destination=%s"`,
			url.QueryEscape(caller), url.QueryEscape(service.Name))
	}
	return w.broken(intentionStep, fix, "%s denies the call", w.describeIntention(service))
}

func (w *walk) checkCallees(l *leg) bool {
	callees := w.callees(l)
	if len(callees) == 0 && l.instances[0].Node.Datacenter != w.r.Cluster().Datacenter {
		return w.unknown(calleeStep, "ask an xds of that datacenter", "the proxies of %q are in the datacenter %q", l.service.Name, l.instances[0].Node.Datacenter)
	} else if len(callees) == 0 {
		return w.ok(calleeStep, "%q is Connect-native, and enforces intentions itself", l.service.Name)
	}
	// Of the proxies that are well, only the first is shown.
	for i, c := range callees {
		before := len(w.steps)
		if !w.checkStream(calleeStep, c.Proxy, c.config) || !leftToConsul(c.Proxy, c.config) && !w.checkInside(l, c) {
			return false
		}
		if i > 0 && w.steps[before:].Result() == OK {
			w.steps = w.steps[:before]
		}
	}
	return true
}

// checkInside follows a call from a callee's listener to the app.
func (w *walk) checkInside(l *leg, c callee) bool {
	_, chain, open := c.entrance(l.service)
	notListening := hasCode(mesh.NoListener, mesh.NoCertificate, mesh.Conflict)
	problem, found := findProblem(c.config.Problems, notListening, isAbout(mesh.AboutLinkedService), concerns(l.service.Name))
	if !found {
		problem, found = findProblem(c.config.Problems, notListening, isAbout(mesh.AboutPublicListener, mesh.AboutGateway))
	}
	if found && !open {
		return w.brokenBy(calleeStep, problem)
	}
	switch {
	case !open:
		return w.broken(calleeStep, c.statusCommand(), "%s has no listener for %q", c.Proxy, l.service.Name)
	case !w.checkListener(calleeStep, c.Proxy, listenersOf(c.config)[0].Name):
		return false
	case c.Kind == string(api.ServiceKindTerminatingGateway):
		// The gateway's clusters have the names that callers send as SNI.
		i := slices.IndexFunc(w.proxy.Clusters, func(cluster mesh.Cluster) bool { return cluster.Name == l.cluster })
		for _, server := range w.proxy.Clusters[i].Servers {
			if targets := assignmentOf(c.config, server.SNI).Targets; len(targets) > 0 {
				_, ok := w.healthy(calleeStep, c.config, &leg{cluster: server.SNI, share: "behind the gateway, "})
				return ok
			}
		}
		return w.broken(calleeStep, c.statusCommand(), "%s has no cluster for %q", c.Proxy, shortName(l.cluster))
	}
	return w.checkApp(c, chain.Protocol)
}

func (w *walk) checkApp(c callee, protocol mesh.Protocol) bool {
	const look = "on its node, run xds doctor --pid with the ID of its Envoy's process"
	app := appOf(c.config)
	if problem, found := findProblem(c.config.Problems, hasCode(mesh.BadAddress), isAbout(mesh.AboutApp)); found {
		return w.brokenBy(calleeStep, problem)
	} else if app.IsZero() {
		return w.broken(calleeStep, "register the service with its port, or set local_service_port", "%s has no local port to pass calls to", c.Proxy)
	}
	if problem, found := findProblem(c.config.Problems, hasReason(mesh.NomadHostPort)); found {
		return w.unknown(calleeStep, problem.Fix, "%s: %s", problem.Subject, problem.Cause)
	}
	proxy := w.r.Registration(c.Node, c.ID).Service
	own := w.r.Registration(c.Node, proxy.Proxy.DestinationServiceID)
	// Nomad registers the host's port for the service, so there the two differ with good reason.
	if own != nil && proxy.Meta["external-source"] != "nomad" && app.Path == "" && own.Service.Port != 0 && own.Service.Port != int(app.IP.Port()) {
		return w.unknown(calleeStep, look, "it passes calls to %s, but the app is registered with the port %d", app, own.Service.Port)
	}
	return w.ok(calleeStep, "it passes calls to the app at %s (%s)", app, protocol)
}
