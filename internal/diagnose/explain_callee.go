package diagnose

import (
	"fmt"
	"net/url"
	"slices"
	"strconv"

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

// door returns the intentions and the handler that a call to a service meets.
func (c callee) door(service string) (mesh.Access, mesh.Handler, bool) {
	if c.config.Public != nil {
		return c.config.Inbound.Access, c.config.Public.Listener.Handler, true
	}
	for _, l := range c.config.Listeners {
		for _, door := range l.Doors {
			if i := slices.IndexFunc(c.config.Guards, func(g mesh.Guard) bool { return g.Name == door.Guard && g.Service == service }); i >= 0 {
				return c.config.Guards[i].Access, door.Handler, true
			}
		}
	}
	return mesh.Access{}, mesh.Handler{}, false
}

func (w *walk) checkIntention(l *leg) bool {
	callees := w.callees(l)
	if len(callees) == 0 {
		return w.checkAccess(l, w.mesh.Access(l.service), mesh.PathRules{Normalize: true}, nil)
	}
	for _, c := range callees {
		if (c.State == ads.Waiting || c.State == ads.Refused) && !c.stream.Unconfigured {
			w.unknown(intentionStep, c.statusCommand(), "%s goes by the intentions that it last had, not by those in Consul", c.Proxy)
			continue
		}
		access, handler, ok := c.door(l.service)
		if ok && !leftToConsul(c.Proxy, c.config) && !w.checkAccess(l, access, handler.Paths, c.config.Problems) {
			return false
		}
	}
	return true
}

func (w *walk) checkAccess(l *leg, access mesh.Access, paths mesh.PathRules, problems []mesh.Problem) bool {
	verdict, named := access.Callers[w.proxy.Identity]
	if !named {
		verdict = access.Others
	}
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
	for _, about := range []string{"from " + strconv.Quote(intention.Source), ""} {
		if problem, found := problemAbout(problems, about, mesh.Unenforceable); found {
			return w.brokenBy(intentionStep, problem)
		}
	}
	return w.broken(intentionStep, edit, "%s cannot be enforced, so the call is denied", subject)
}

func (w *walk) describeIntention(service string) string {
	if i := w.mesh.Deciding(w.proxy.Identity, service); i.Source != "" {
		return fmt.Sprintf("the intention from %q to %q", i.Source, i.Destination)
	}
	return fmt.Sprintf("with no intention from %q to %q, the default", w.proxy.Identity, service)
}

func (w *walk) denied(service string) bool {
	caller := w.proxy.Identity
	fix := fmt.Sprintf("consul intention create -allow -- %s %s", word(caller), word(service))
	if w.r.Entry(api.ServiceIntentions, service) != nil {
		// That command cannot edit a config entry.
		fix = fmt.Sprintf(`curl -X PUT -H "X-Consul-Token: $CONSUL_HTTP_TOKEN" -d '{"Action":"allow"}' "${CONSUL_HTTP_ADDR:-127.0.0.1:8500}/v1/connect/intentions/exact?source=%s&destination=%s"`,
			url.QueryEscape(caller), url.QueryEscape(service))
	}
	return w.broken(intentionStep, fix, "%s denies the call", w.describeIntention(service))
}

func (w *walk) checkCallees(l *leg) bool {
	callees := w.callees(l)
	if len(callees) == 0 && l.instances[0].Node.Datacenter != w.r.Cluster().Datacenter {
		return w.unknown(calleeStep, "ask an xds of that datacenter", "the proxies of %q are in the datacenter %q", l.service, l.instances[0].Node.Datacenter)
	} else if len(callees) == 0 {
		return w.ok(calleeStep, "%q is Connect-native, and enforces intentions itself", l.service)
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
	_, handler, open := c.door(l.service)
	for _, about := range []string{strconv.Quote(l.service), "listener", "gateway"} {
		if problem, found := problemAbout(c.config.Problems, about, mesh.NoListener, mesh.NoCertificate, mesh.Conflict); found && !open {
			return w.brokenBy(calleeStep, problem)
		}
	}
	switch {
	case !open:
		return w.broken(calleeStep, c.statusCommand(), "%s has no listener for %q", c.Proxy, l.service)
	case !w.checkListener(calleeStep, c.Proxy, listenersOf(c.config)[0].Name):
		return false
	case c.Kind == string(api.ServiceKindTerminatingGateway):
		// The gateway's clusters have the names that callers send as SNI.
		i := slices.IndexFunc(w.proxy.Clusters, func(cluster mesh.Cluster) bool { return cluster.Name == l.cluster })
		for _, peer := range w.proxy.Clusters[i].Peers {
			if targets := assignmentOf(c.config, peer.SNI).Targets; len(targets) > 0 {
				_, ok := w.healthy(calleeStep, c.config, &leg{cluster: peer.SNI, share: "behind the gateway, "})
				return ok
			}
		}
		return w.broken(calleeStep, c.statusCommand(), "%s has no cluster for %q", c.Proxy, shortName(l.cluster))
	}
	return w.checkApp(c, handler.Protocol)
}

func (w *walk) checkApp(c callee, protocol mesh.Protocol) bool {
	const look = "on its node, run xds doctor --pid with the ID of its Envoy's process"
	app := c.config.Inbound.App
	if problem, found := problemAbout(c.config.Problems, "the local app", mesh.BadAddress); found {
		return w.brokenBy(calleeStep, problem)
	} else if app == nil {
		return w.broken(calleeStep, "register the service with its port, or set local_service_port", "%s has no local port to pass calls to", c.Proxy)
	}
	if problem, found := problemAbout(c.config.Problems, "", mesh.HostPort); found {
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
