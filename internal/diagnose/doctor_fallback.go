package diagnose

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/state"
)

// reachFallback tries Consul's own xDS.
func (d *Doctor) reachFallback(ctx context.Context, fallback *ads.Fallback, agent catalog.Agent) Step {
	err := fallback.Check(ctx)
	if err == nil {
		return okStep(stepFallback, "Consul's xDS answers")
	}
	step := brokenStep(stepFallback, "Consul's xDS does not answer there: %v", err)
	switch {
	case strings.Contains(err.Error(), "x509:"):
		return step.withFix("give --fallback-ca-file that port's CA, and CONSUL_TLS_SERVER_NAME a name in its certificate")
	case agent.XDS == "":
		return step.withFix("turn on the agent's ports.grpc or ports.grpc_tls, and give that to --fallback")
	case agent.XDS == fallback.Address:
		return step.withFix("let xds reach that port")
	}
	d.advised = Flags{"fallback": agent.XDS}
	if !strings.HasPrefix(agent.XDS, "https://") {
		delete(d.Typed.Server, "fallback-ca-file")
	}
	return step.withFix("use the agent's gRPC port: --fallback " + agent.XDS)
}

// checkFallback returns the proxies that would not be relayed.
func (d *Doctor) checkFallback(
	ctx context.Context, fallback *ads.Fallback, agent catalog.Agent, proxies []*state.Registration,
) ([]*state.Registration, Step) {
	step := d.reachFallback(ctx, fallback, agent)
	if step.Result != OK {
		return proxies, step
	}
	var served []*state.Registration
	var relayed []string
	err := d.store.Read(ctx, func(r *state.Reader) { served, relayed = splitByFallback(r, fallback, proxies) })
	if err != nil {
		step := unknownStep(stepFallback, "Consul did not give all that the proxies need: %v", err)
		return proxies, step.withFix(timeoutFix)
	}
	step.Text += fmt.Sprintf(", and would be relayed %d proxies", len(relayed))
	if len(relayed) > 0 {
		step.Text += ": " + summarize(relayed)
	}
	return served, step
}

// splitByFallback returns the proxies that xds would serve, and the ID and reason of each that it would relay.
func splitByFallback(
	r *state.Reader, fallback *ads.Fallback, proxies []*state.Registration,
) (served []*state.Registration, relayed []string) {
	for _, registration := range proxies {
		proxy := nodes.ProxyOf(registration)
		key := proxy.Key()
		key.MayRelay = true
		key.ServesNewer = fallback.ServeNewer
		config, _, _ := key.Resolve(r)
		reason := fallback.Reason(proxy, config.Problems)
		if reason == "" {
			served = append(served, registration)
		} else {
			relayed = append(relayed, fmt.Sprintf("%q, because %s", shortID(registration.Service), reason))
		}
	}
	return served, relayed
}

// checkCanary finds the patterns that match no proxy, since a typo there leaves a service relayed in silence.
func checkCanary(r *state.Reader, fallback *ads.Fallback) (steps Steps) {
	if fallback == nil || fallback.Only == nil {
		return nil
	}
	var services []string
	for _, registration := range r.AllProxies() {
		services = append(services, nodes.ProxyOf(registration).Identity.Name)
	}
	canary := fallback.Only()
	var unmatched []string
	for _, pattern := range canary.Patterns {
		matches := func(service string) bool { return canary.Match(pattern, service) }
		if pattern != "*" && !strings.EqualFold(pattern, "nothing") && !slices.ContainsFunc(services, matches) {
			unmatched = append(unmatched, fmt.Sprintf("%q%s", pattern, didYouMean(pattern, services)))
		}
	}
	if len(unmatched) > 0 {
		steps.add(warningStep(stepFallback, "in --only, no proxy's service matches %s", summarize(unmatched)).
			withFix("name the service, and not its sidecar; or ignore this until it is registered"))
	}
	return steps
}
