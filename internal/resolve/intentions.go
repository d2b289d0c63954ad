package resolve

import (
	"fmt"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

const wildcard = "*"

// intention is one source of a service-intentions entry.
type intention struct {
	*api.SourceIntention
	entry *api.ServiceIntentionsConfigEntry
}

// intentionsTo returns the local intentions for calls to a service, strongest first: for each of the service and
// the wildcard destination, named sources and then the wildcard source.
func (b *builder) intentionsTo(service string) []intention {
	var list []intention
	for _, name := range []string{service, wildcard} {
		e := entryOrEmpty[api.ServiceIntentionsConfigEntry](b.r, api.ServiceIntentions, name)
		var tiers [3][]intention
		for _, source := range e.Sources {
			i := intention{source, e}
			switch {
			case !i.isLocal():
			// Consul finds an entry in any letter case, but the right to write one holds for one spelling only.
			// So a near miss can deny, and never allow.
			case e.Name != name && source.Action == api.IntentionActionAllow:
			case source.Name != wildcard:
				tiers[0] = append(tiers[0], i)
			case source.Namespace != wildcard:
				tiers[1] = append(tiers[1], i)
			default:
				tiers[2] = append(tiers[2], i)
			}
		}
		list = slices.Concat(list, tiers[0], tiers[1], tiers[2])
	}
	return list
}

func (i intention) isLocal() bool {
	return i.Peer == "" && i.SamenessGroup == "" && isDefault(i.Partition) && (isDefault(i.Namespace) || i.Namespace == wildcard)
}

// mayCall reports whether any call of the proxy to a service could be allowed.
func (b *builder) mayCall(service string) bool {
	return b.deciding(b.proxy.Identity, service).MayAllow
}

func (b *builder) deciding(caller, service string) Intention {
	for _, i := range b.intentionsTo(service) {
		if i.Name == caller || i.Name == wildcard {
			conditional := len(i.Permissions) > 0
			return Intention{Source: i.Name, Destination: i.entry.Name, MayAllow: conditional || i.Action == api.IntentionActionAllow, Conditional: conditional}
		}
	}
	return Intention{MayAllow: b.cluster.DefaultAllow}
}

// access decides who may call a service. Whatever cannot be enforced denies.
func (b *builder) access(service string, extensions []api.EnvoyExtension, protocol mesh.Protocol) mesh.Access {
	access := mesh.Access{TrustDomain: b.roots.TrustDomain, Datacenter: b.cluster.Datacenter}
	b.reviewIntentions(service)
	b.reviewIntentions(wildcard)
	if !b.enforceable(extensions) {
		return access
	}
	access.Callers, access.Others = map[string]mesh.Verdict{}, mesh.Verdict{Allow: b.cluster.DefaultAllow}
	for _, i := range b.intentionsTo(service) {
		if i.Name == wildcard {
			access.Others = b.verdict(i, service, protocol)
			break
		}
		if _, decided := access.Callers[i.Name]; !decided {
			access.Callers[i.Name] = b.verdict(i, service, protocol)
		}
	}
	// A caller that is treated like everyone else changes nothing, so it must not change what is sent.
	maps.DeleteFunc(access.Callers, func(_ string, v mesh.Verdict) bool {
		return len(v.Rules)+len(access.Others.Rules) == 0 && v.Allow == access.Others.Allow
	})
	access.StrictPaths = b.normalization() == nil &&
		slices.ContainsFunc(append(slices.Collect(maps.Values(access.Callers)), access.Others), hasPathRule)
	return access
}

func hasPathRule(v mesh.Verdict) bool {
	return slices.ContainsFunc(v.Rules, func(r mesh.Rule) bool {
		return r.Match.PathExact+r.Match.PathPrefix+r.Match.PathRegex != ""
	})
}

// enforceable reports whether all that restricts calls to the proxy is known and can be applied.
func (b *builder) enforceable(extensions []api.EnvoyExtension) bool {
	if b.r.IntentionsFiltered() {
		b.report(mesh.Unenforceable, "intentions", "ACLs hide some of them from the token of xds, so every caller is denied",
			`give that token service_prefix "" { policy = "read" } with no narrower deny`)
		return false
	}
	for _, e := range extensions {
		// Scripts can refuse requests too, but only Required says that the service must not run without them.
		script := e.Name == api.BuiltinLuaExtension || e.Name == api.BuiltinWasmExtension || e.Name == api.BuiltinExtProcExtension
		if e.Name == api.BuiltinExtAuthzExtension || e.Required && script {
			b.needsConsul(mesh.Unenforceable, named("Envoy extension", e.Name), "it may restrict access and xds cannot run it, so every caller is denied",
				"remove the extension")
			return false
		}
	}
	return true
}

func (b *builder) verdict(i intention, service string, protocol mesh.Protocol) mesh.Verdict {
	subject := func() string { return fmt.Sprintf("the intention from %q to %q", i.Name, i.entry.Name) }
	deny := func(cause, fix string) mesh.Verdict {
		b.report(mesh.Unenforceable, subject(), cause+", so that caller is denied", fix)
		return mesh.Verdict{}
	}
	needsJWT := func(jwt *api.IntentionJWTRequirement) bool { return jwt != nil && len(jwt.Providers) > 0 }
	switch {
	case i.Action == api.IntentionActionDeny:
		return mesh.Verdict{}
	case needsJWT(i.entry.JWT) || slices.ContainsFunc(i.Permissions, func(p *api.IntentionPermission) bool { return needsJWT(p.JWT) }):
		b.needsConsul(mesh.Unenforceable, subject(), "it requires a JWT, which xds cannot verify, so that caller is denied", "remove the JWT rule")
		return mesh.Verdict{}
	case len(i.Permissions) == 0 && i.Action == api.IntentionActionAllow:
		return mesh.Verdict{Allow: true}
	case len(i.Permissions) == 0:
		return deny(fmt.Sprintf("its action %q is not known", i.Action), "use allow or deny")
	case i.entry.Name != wildcard && i.entry.Name != service:
		return mesh.Verdict{}
	case !protocol.IsHTTP():
		return deny("it has HTTP permissions but this proxy's protocol is tcp", "set the protocol to http, http2 or grpc in the proxy's config")
	}
	verdict := mesh.Verdict{Allow: b.cluster.DefaultAllow}
	for n, permission := range i.Permissions {
		match, err := permissionMatch(orZero(permission.HTTP))
		if err == nil && permission.Action != api.IntentionActionAllow && permission.Action != api.IntentionActionDeny {
			err = fmt.Errorf("the action %q is not known", permission.Action)
		}
		if err != nil {
			return deny(fmt.Sprintf("permission %d is invalid: %v", n+1, err), "correct the permission")
		}
		verdict.Rules = append(verdict.Rules, mesh.Rule{Match: match, Allow: permission.Action == api.IntentionActionAllow})
	}
	return verdict
}

// reviewIntentions reports the parts of a service's entry that do not do what they seem to.
func (b *builder) reviewIntentions(service string) {
	e := entry[api.ServiceIntentionsConfigEntry](b.r, api.ServiceIntentions, service)
	if e == nil {
		return
	}
	subject := named(api.ServiceIntentions, e.Name)
	if e.Name != service {
		b.report(mesh.BadValue, subject, fmt.Sprintf("the service is spelled %q, so only the entry's denials hold", service),
			"write the entry with the service's spelling")
	}
	for _, source := range e.Sources {
		if !(intention{source, e}).isLocal() {
			b.unsupported(named("source", source.Name)+" of "+subject, "callers from peers, sameness groups, namespaces and partitions")
		} else if source.Name != wildcard {
			if spelled := b.r.Service(source.Name).Identities; len(spelled) > 0 && !slices.Contains(spelled, source.Name) {
				b.report(mesh.BadValue, named("source", source.Name)+" of "+subject,
					fmt.Sprintf("the service is spelled %q, so this never matches it", spelled[0]), "write the source with that spelling")
			}
		}
	}
}
