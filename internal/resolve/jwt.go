package resolve

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// This file has the JWT rules of intentions. jwt_provider.go reads the providers that they name.

// whyNoJWT returns why a proxy verifies no token, or "".
func whyNoJWT(p *registered) mesh.Reason {
	switch {
	case p.leavesNewer:
		return mesh.JWTLeftToConsul
	case p.profile == mesh.ClassicEnvoy:
		return mesh.JWTOnClassicEnvoy
	}
	return ""
}

// jwtRequirement reads a JWT rule of an entry or a permission. It reports false if no request can meet it.
func jwtRequirement(
	c *consul, rule *api.IntentionJWTRequirement, to mesh.Callee, subject mesh.Subject, problems *mesh.Problems,
) (required mesh.JWTRequirement, meetable bool) {
	const outcome = ", so the calls that need one are denied"
	switch {
	case len(orZero(rule).Providers) == 0:
		return nil, true
	case to.NoJWT == mesh.JWTLeftToConsul:
		problems.Add(relayedFor(to.NoJWT, subject, "JWT rules"))
		return nil, false
	case !to.HTTP:
		problems.Report(mesh.JWTOnTCP, subject,
			"it requires a JWT but this proxy's protocol is tcp"+outcome,
			"set the protocol to http, http2 or grpc in the proxy's config")
		return nil, false
	case to.NoJWT == mesh.JWTOnGRPC:
		problems.Report(to.NoJWT, subject,
			"it requires a JWT, which a gRPC server cannot check without a proxy"+outcome,
			"give the service a sidecar")
		return nil, false
	case to.NoJWT != "":
		problems.Add(needsConsul(to.NoJWT, subject,
			"it requires a JWT, which an Envoy before 1.34 cannot check by these rules"+outcome,
			"upgrade Envoy"))
		return nil, false
	}
	for _, wanted := range rule.Providers {
		provider, usable := readJWTProvider(c, orZero(wanted).Name, problems)
		if !usable {
			continue
		}
		token := mesh.RequiredToken{Provider: provider.Name}
		for _, claim := range wanted.VerifyClaims {
			token.Claims = append(token.Claims, mesh.Claim{Path: orZero(claim).Path, Value: orZero(claim).Value})
		}
		if slices.ContainsFunc(token.Claims, lacksPath) {
			problems.Report(mesh.InvalidPermission, subject,
				fmt.Sprintf("a claim for the provider %q has no Path, so no token of that provider counts", wanted.Name),
				"give each claim a Path without empty parts")
			continue
		}
		required = append(required, token)
	}
	return required, len(required) > 0
}

func lacksPath(claim mesh.Claim) bool { return len(claim.Path) == 0 || slices.Contains(claim.Path, "") }

// defaultVerdict is for the callers that no intention covers. A JWT rule on the service's own entry holds for them too.
func defaultVerdict(c *consul, to mesh.Callee, problems *mesh.Problems) mesh.Verdict {
	own := entry[api.ServiceIntentionsConfigEntry](c.state, api.ServiceIntentions, to.Service.Name)
	if !c.cluster.DefaultAllow {
		return mesh.Verdict{}
	}
	if !hasJWTRule(own) {
		if hasJWTRule(entry[api.ServiceIntentionsConfigEntry](c.state, api.ServiceIntentions, wildcard)) {
			problems.Report(mesh.JWTSkipsCaller, aboutEntry(api.ServiceIntentions, wildcard),
				"its JWT rule holds for its own sources, so a caller that only the default allows needs no token",
				`give it the source "*"`)
		}
		return mesh.Verdict{Allow: true}
	}
	required, meetable := jwtRequirement(c, own.JWT, to, aboutEntry(api.ServiceIntentions, own.Name), problems)
	return mesh.Verdict{Allow: meetable, JWT: required}
}

func hasJWTRule(e *api.ServiceIntentionsConfigEntry) bool {
	return e != nil && len(orZero(e.JWT).Providers) > 0
}

// jwtSkipProblems reports an intention for every service that lets a caller past the JWT rule of one.
func jwtSkipProblems(c *consul, i intention, service mesh.ServiceID) (problems mesh.Problems) {
	own := entry[api.ServiceIntentionsConfigEntry](c.state, api.ServiceIntentions, service.Name)
	if hasJWTRule(own) && !hasJWTRule(i.entry) && i.Action == api.IntentionActionAllow {
		problems.Report(mesh.JWTSkipsCaller, i.subject(),
			fmt.Sprintf("the JWT rule on the entry for %q does not cover it, so that caller needs no token", own.Name),
			"add that source to the service's entry")
	}
	return problems
}

// hidesProvider reports whether the intentions to a service name a provider that xds may not read. Then nothing says
// which header the app takes for a verified payload, and any caller could send that.
func hidesProvider(c *consul, to mesh.Callee, problems *mesh.Problems) bool {
	if !c.cluster.LacksMeshRead || !to.HTTP {
		return false
	}
	for _, name := range providersIn(c, to.Service) {
		if c.state.Entry(api.JWTProvider, name) == nil {
			problems.Add(needsConsul(mesh.ProviderHidden, aboutEntry(api.JWTProvider, name),
				"the token of xds may not read it, so its Forwarding header could be forged, and every caller is denied",
				`give that token mesh = "read"`))
			return true
		}
	}
	return false
}

// providersNamed is providersIn, for derive.
func providersNamed(c *client, service mesh.ServiceID) []string {
	return providersIn(c.consul, service)
}

// providersIn returns the sorted, lower-case names of the providers in the intentions to a service.
func providersIn(c *consul, service mesh.ServiceID) (names []string) {
	add := func(rule *api.IntentionJWTRequirement) {
		for _, provider := range orZero(rule).Providers {
			names = append(names, state.Fold(orZero(provider).Name))
		}
	}
	for _, destination := range entriesTo(c, service) {
		e := orZero(destination.read(c))
		add(e.JWT)
		for _, source := range e.Sources {
			for _, permission := range source.Permissions {
				add(permission.JWT)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// hasJWTFilter reports whether a service's chains have one. They do before any intention needs it: a chain that lacked
// it would deny valid tokens for as long as it took to drain.
func hasJWTFilter(c *consul, callee mesh.Callee) bool {
	return c.cluster.JWT && callee.HTTP && callee.NoJWT == ""
}

func jwtCheckName(inbound mesh.Inbound) string {
	return "xds:jwt" + strings.TrimPrefix(inbound.Name, sidecarIntentions)
}

// providersOf returns those that the intentions to a service name, and the usable ones among them.
func providersOf(p *registered, service mesh.ServiceID) (all, usable []jwtProvider) {
	if len(p.consul.state.Entries(api.JWTProvider)) == 0 {
		return nil, nil
	}
	for _, name := range derive(p.client, service, providersNamed) {
		// The Problems belong to the service's Access.
		provider, isUsable := readJWTProvider(p.consul, name, new(mesh.Problems))
		all = append(all, provider)
		if isUsable {
			usable = append(usable, provider)
		}
	}
	return all, usable
}

func payloadHeaders(providers []jwtProvider) (headers []string) {
	for _, provider := range providers {
		if provider.PayloadHeader != "" && !slices.Contains(headers, provider.PayloadHeader) {
			headers = append(headers, provider.PayloadHeader)
		}
	}
	return headers
}

// jwtCheck returns what verifies the tokens of the calls to an Inbound. It also returns the payload headers that
// nothing will fill, and that no caller must.
func jwtCheck(p *registered, inbound mesh.Inbound) (out additions, unfilled []string) {
	if !inbound.HTTP {
		return out, nil
	}
	all, usable := providersOf(p, inbound.Service)
	if !hasJWTFilter(p.consul, inbound.Callee) {
		return out, payloadHeaders(all)
	}
	check := mesh.JWTCheck{Name: jwtCheckName(inbound)}
	for _, provider := range usable {
		check.Providers = append(check.Providers, provider.JWTProvider)
		out.Clusters = append(out.Clusters, provider.clusters...)
	}
	out.JWTChecks = []mesh.JWTCheck{check}
	filled := payloadHeaders(usable)
	return out, slices.DeleteFunc(payloadHeaders(all), func(header string) bool { return slices.Contains(filled, header) })
}
