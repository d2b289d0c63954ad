package diagnose

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// checkJWT returns a step for each token that an allowed request needs. No token is verified here.
func (c proxyCall) checkJWT(call meshCall, policy accessPolicy) (steps Steps) {
	verdict := c.verdictIn(policy.access)
	req, _ := call.request.normalized(policy.normalization)
	needed := []mesh.JWTRequirement{verdict.JWT}
	if i := slices.IndexFunc(verdict.Rules, req.matchesPermission); i >= 0 {
		needed = append(needed, verdict.Rules[i].JWT)
	}
	for _, required := range needed {
		if len(required) > 0 {
			steps.add(policy.checkToken(req, required))
		}
	}
	return steps
}

func (p accessPolicy) checkToken(req request, required mesh.JWTRequirement) Step {
	isCheck := func(problem mesh.Problem) bool { return problem.Subject.Name == p.jwt.Name }
	if problem, ok := findProblem(p.streamProblems, hasReason(mesh.RejectedAndDenied), isCheck); ok {
		return brokenBy(stepJWT, problem)
	}
	var wanted []string
	var send string
	hasOne := false
	for _, token := range required {
		provider := mesh.JWTProvider{Name: token.Provider}
		for _, candidate := range p.jwt.Providers {
			if candidate.Name == token.Provider {
				provider = candidate
			}
		}
		wanted = append(wanted, describeToken(provider, token.Claims))
		place, isThere := req.placeOfToken(provider)
		send = cmp.Or(send, place)
		hasOne = hasOne || isThere
	}
	text := fmt.Sprintf("%s %s needs a JWT from %s", req.method, req.path, strings.Join(wanted, ", or from "))
	if !hasOne {
		return brokenStep(stepJWT, "%s; it has none", text).withFix("send one " + send)
	}
	return unknownStep(stepJWT, "%s; only the callee can verify the one that it has", text).
		withFix("compare the token's iss, aud, exp and claims with that, and see jwt_authn in the callee's stats")
}

func describeToken(provider mesh.JWTProvider, claims []mesh.Claim) string {
	var parts []string
	if provider.Issuer != "" {
		parts = append(parts, fmt.Sprintf("issuer %q", provider.Issuer))
	}
	if len(provider.Audiences) > 0 {
		parts = append(parts, fmt.Sprintf("an audience in %q", provider.Audiences))
	}
	for _, claim := range claims {
		parts = append(parts, fmt.Sprintf("claim %q with %q", strings.Join(claim.Path, "."), claim.Value))
	}
	if len(parts) == 0 {
		return fmt.Sprintf("the provider %q", provider.Name)
	}
	return fmt.Sprintf("the provider %q (%s)", provider.Name, strings.Join(parts, ", "))
}

// placeOfToken describes the first place where a provider looks, and reports whether the request has anything in any.
func (r request) placeOfToken(provider mesh.JWTProvider) (first string, isThere bool) {
	if len(provider.Headers)+len(provider.Parameters)+len(provider.Cookies) == 0 {
		provider.Headers = []mesh.TokenHeader{{Name: "authorization", Prefix: "Bearer "}}
		provider.Parameters = []string{"access_token"}
	}
	for _, header := range provider.Headers {
		value, present := r.header(header.Name)
		isThere = isThere || present && strings.Contains(value, header.Prefix)
		first = cmp.Or(first, fmt.Sprintf("in the header %q", header.Name+": "+header.Prefix+"TOKEN"))
	}
	parameters, _ := url.ParseQuery(r.query)
	for _, name := range provider.Parameters {
		isThere = isThere || parameters.Has(name)
		first = cmp.Or(first, fmt.Sprintf("in the parameter %q", name))
	}
	cookies, _ := r.header("cookie")
	for _, name := range provider.Cookies {
		isThere = isThere || strings.Contains(cookies, name+"=")
		first = cmp.Or(first, fmt.Sprintf("in the cookie %q", name))
	}
	return first, isThere
}

// jwtCheckOf returns the zero JWTCheck for a chain that verifies no token.
func jwtCheckOf(config mesh.Proxy, chain mesh.Chain) mesh.JWTCheck {
	filter, _ := mesh.FilterOf[mesh.JWT](chain)
	for _, check := range config.JWTChecks {
		if check.Name == filter.Name {
			return check
		}
	}
	return mesh.JWTCheck{}
}
