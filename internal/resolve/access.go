package resolve

import (
	"fmt"
	"maps"
	"regexp"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// Access decides who may call a service. Whatever cannot be enforced denies.
func Access(r *state.Reader, to mesh.Callee) (mesh.Access, mesh.Problems) {
	type answer struct {
		access   mesh.Access
		problems mesh.Problems
	}
	found := state.Once(r, to, func() (a answer) {
		a.access, a.problems = decideAccess(r, to)
		return a
	})
	return found.access, slices.Clip(found.problems)
}

// IsCheapAccess reports whether the Access of all services together costs no more than their own entries. It does not
// if the entry for * has many sources, which each of them repeats.
func IsCheapAccess(r *state.Reader) bool {
	const fewSources = 32
	return len(entryOrEmpty[api.ServiceIntentionsConfigEntry](r, api.ServiceIntentions, wildcard).Sources) <= fewSources
}

// AccessFor is an Access that holds for one caller, and perhaps for no other. Its cost does not grow with their number.
func AccessFor(r *state.Reader, to mesh.Callee, caller mesh.ServiceID) (mesh.Access, mesh.Problems) {
	c := &consul{state: r, cluster: r.Cluster(), roots: r.Roots()}
	var intentions []intention
	// In these cases the intentions of other callers, or none, may decide.
	needsAll := caller.Peer != "" || to.DenyAtHandshake || to.DenyAll || c.cluster.LacksMeshRead && c.cluster.JWT ||
		r.IntentionsFiltered()
	for _, destination := range entriesTo(c, to.Service) {
		needsAll = needsAll || len(r.NewerFields(destination.kind, destination.name)) > 0
		if source, _ := decidingSource(c, destination, caller); source != nil && intentions == nil {
			intentions = []intention{{SourceIntention: source, entry: destination.read(c)}}
		}
	}
	if needsAll {
		return Access(r, to)
	}
	access := mesh.Access{TrustDomain: c.roots.TrustDomain}
	var problems mesh.Problems
	decide(c, &access, intentions, to, &problems)
	return access, problems
}

func decideAccess(r *state.Reader, to mesh.Callee) (mesh.Access, mesh.Problems) {
	c := &consul{state: r, cluster: r.Cluster(), roots: r.Roots()}
	var problems mesh.Problems
	access := accessTo(c, to, &problems)
	if to.Proxyless {
		access = withoutPeers(access, to, &problems)
	}
	if to.DenyAtHandshake {
		access.Handshake = handshakeFor(to, access, &problems)
		for i, peer := range access.Peers {
			access.Peers[i].Handshake = handshakeFor(to, peer, &problems)
		}
	}
	return access, problems
}

// newCallee describes a service behind a proxy, which goes without some extensions.
func newCallee(
	p *registered, service mesh.ServiceID, protocol mesh.Protocol, lacking []unapplied, problems *mesh.Problems,
) mesh.Callee {
	callee := mesh.Callee{
		Service:         service,
		HTTP:            protocol.IsHTTP(),
		DenyAll:         deniesCallers(lacking, problems),
		DenyAtHandshake: p.config.denyAtHandshake && !protocol.IsHTTP(),
		NoJWT:           whyNoJWT(p),
		LogsDenials:     p.config.denialLog != nil,
	}
	callee.ClientsSecret = clientsSecret(p, callee)
	return callee
}

// clientsSecret is the same for all sidecars, so that they can share their listeners' parts. One that denies has
// another name, since a proxy that waits for its registration is sent plain roots under the usual one.
func clientsSecret(p *registered, callee mesh.Callee) string {
	name := mesh.ClientsSecret
	if callee.DenyAtHandshake {
		name = "xds:callers"
	}
	if p.Service.Kind == api.ServiceKindConnectProxy {
		return name
	}
	return name + ":" + callee.Service.Name
}

func accessTo(c *consul, to mesh.Callee, problems *mesh.Problems) mesh.Access {
	access := mesh.Access{TrustDomain: c.roots.TrustDomain, RootPEM: c.roots.PEM, Datacenter: c.cluster.Datacenter}
	access.LogsDenials = to.LogsDenials
	for _, destination := range entriesTo(c, to.Service) {
		problems.Add(entryProblems(c, destination)...)
	}
	problems.Add(otherNamespaceProblems(c, to.Service)...)
	if c.state.IntentionsFiltered() {
		problems.Add(intentionsHidden(c))
		return access
	}
	if to.DenyAll || hidesProvider(c, to, problems) {
		return access
	}
	if decide(c, &access, intentionsTo(c, to.Service), to, problems) {
		access.Peers = peersAccess(c, to, problems)
	}
	return access
}

// decide gives the callers of one trust domain their verdicts. It reports false, and leaves them all denied, if an
// intention may mean anyone.
func decide(c *consul, access *mesh.Access, intentions []intention, to mesh.Callee, problems *mesh.Problems) bool {
	if deniesUnknownCallers(intentions, problems) {
		return false
	}
	access.Callers = make(map[mesh.Caller]mesh.Verdict, len(intentions))
	if !slices.ContainsFunc(intentions, func(i intention) bool { return i.Name == wildcard }) {
		access.Others = defaultVerdict(c, to, problems)
	}
	if to.LogsDenials {
		access.Others.Origin = defaultOrigin
	}
	judge := func(i intention) mesh.Verdict {
		verdict := verdictOf(c, i, to, problems)
		problems.Add(jwtSkipProblems(c, i, to.Service)...)
		if to.LogsDenials {
			return withOrigin(verdict, i)
		}
		return verdict
	}
	for _, i := range intentions {
		if i.Name == wildcard {
			// It covers every caller that has no verdict yet, so nothing weaker applies.
			access.Others = judge(i)
			break
		}
		caller := mesh.Caller{TrustDomain: access.TrustDomain, Name: i.Name}
		if _, decided := access.Callers[caller]; !decided {
			access.Callers[caller] = judge(i)
		}
	}
	// A caller that is treated like everyone else changes nothing, so it must not change what is sent.
	maps.DeleteFunc(access.Callers, func(_ mesh.Caller, verdict mesh.Verdict) bool {
		return verdict.IsPlain() && access.Others.IsPlain() && verdict.Allow == access.Others.Allow && !to.LogsDenials
	})
	return true
}

func intentionsHidden(c *consul) mesh.Problem {
	const cause = "ACLs hide some of them from the token of xds, which has never seen them all, so every caller is denied"
	const rule = `service_prefix "" { policy = "read" }`
	subject := mesh.AboutMesh.Described("intentions")
	if c.cluster.Enterprise {
		return needsConsul(mesh.IntentionsHidden, subject, cause, `give that token namespace_prefix "" { `+rule+` }`)
	}
	return mesh.NewProblem(mesh.IntentionsHidden, subject, cause, "give that token "+rule+" with no narrower deny")
}

// verdictOf interprets one intention. One that cannot be enforced denies.
func verdictOf(c *consul, i intention, to mesh.Callee, problems *mesh.Problems) mesh.Verdict {
	const outcome = ", so that caller is denied"
	var deny mesh.Verdict
	if i.newerField != "" {
		problems.Add(newerIntention(i))
		return deny
	}
	if i.Action == api.IntentionActionDeny {
		return deny
	}
	if why := whyNotOnGRPC(i, to); why != "" {
		problems.Report(mesh.NotOnGRPCServer, i.subject(),
			why+outcome,
			"change the intention, or give the service a sidecar")
		return deny
	}
	var required mesh.JWTRequirement
	if i.entry.JWT != nil {
		var meetable bool
		if required, meetable = jwtRequirement(c, i.entry.JWT, to, i.subject(), problems); !meetable {
			return deny
		}
	}
	switch {
	case len(i.Permissions) == 0 && i.Action == api.IntentionActionAllow:
		return mesh.Verdict{Allow: true, JWT: required}
	case len(i.Permissions) == 0:
		problems.Report(mesh.UnknownAction, i.subject(),
			fmt.Sprintf("its action %q is not known", i.Action)+outcome,
			"use allow or deny")
		return deny
	case i.entry.Name != wildcard && i.entry.Name != to.Service.Name:
		// The entry is in another letter case, so its permissions must allow nothing.
		return deny
	case !to.HTTP:
		problems.Report(mesh.PermissionsOnTCP, i.subject(),
			"it has HTTP permissions but this proxy's protocol is tcp"+outcome,
			"set the protocol to http, http2 or grpc in the proxy's config")
		return deny
	}
	verdict := mesh.Verdict{Allow: c.cluster.DefaultAllow, JWT: required}
	for n, permission := range i.Permissions {
		rule, err := ruleOf(permission)
		if err != nil {
			problems.Report(mesh.InvalidPermission, i.subject(),
				fmt.Sprintf("permission %d is invalid: %v", n+1, err)+outcome,
				"correct the permission")
			return deny
		}
		// A deny holds whatever token a request has.
		if rule.Allow {
			rule.JWT, rule.Allow = jwtRequirement(c, permission.JWT, to, i.subject(), problems)
			rule.Unenforceable = !rule.Allow
		} else if to.NoJWT == mesh.JWTLeftToConsul {
			jwtRequirement(c, permission.JWT, to, i.subject(), problems)
		}
		verdict.Rules = append(verdict.Rules, rule)
	}
	if to.Proxyless {
		// Its rules admit only one spelling of a method.
		return verdict
	}
	return withPathGuards(verdict)
}

var (
	boundaryAfterEnd = regexp.MustCompile(`(\$|\\z).*\\[bB]`)
	// everyPath matches the usual expressions for any path.
	everyPath = regexp.MustCompile(`^\^?/?\.\*\$?$`)
)

func ruleOf(permission *api.IntentionPermission) (mesh.Rule, error) {
	match, err := permissionMatch(orZero(permission.HTTP))
	if err != nil {
		return mesh.Rule{}, err
	}
	if everyPath.MatchString(match.PathRegex) {
		// A prefix limits nobody, and also matches a path that is not UTF-8.
		match.PathRegex, match.PathPrefix = "", "/"
	}
	if boundaryAfterEnd.MatchString(match.PathRegex) {
		return mesh.Rule{}, fmt.Errorf(`%q has a \b after a $, which the query could sway`, match.PathRegex)
	}
	if permission.Action != api.IntentionActionAllow && permission.Action != api.IntentionActionDeny {
		return mesh.Rule{}, fmt.Errorf("the action %q is not known", permission.Action)
	}
	return mesh.Rule{Match: match, Allow: permission.Action == api.IntentionActionAllow}, nil
}
