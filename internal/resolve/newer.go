package resolve

import (
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// This file reports the fields of config entries that are newer than xds. Nothing says what such a field does, so it
// concerns every proxy that its entry can change.

const newerFix = "upgrade xds, remove the field"

// newerProblems reports the newer fields of one entry, if it exists.
func newerProblems(c *consul, kind, name string) (problems mesh.Problems) {
	for _, field := range c.state.NewerFields(kind, name) {
		if kind == api.MeshConfig && (field.Path == incomingCurves || field.Path == outgoingCurves) {
			continue
		}
		if newerGuard.MatchString(field.Path) && (kind == api.APIGateway || kind == api.HTTPRoute) {
			continue
		}
		subject := aboutEntry(kind, c.state.Entry(kind, name).GetName())
		problems.Add(needsConsul(mesh.NewerField, subject,
			fmt.Sprintf("its field %q is newer than xds, so it is ignored", field.Path), newerFix))
	}
	return problems
}

// ownNewerProblems covers the entries that configure a registered proxy itself.
func ownNewerProblems(p *registered) mesh.Problems {
	return slices.Concat(
		newerProblems(p.consul, api.ServiceDefaults, p.identity.Name),
		// A gateway's kind is also that of its entry.
		newerProblems(p.consul, string(p.Service.Kind), p.Service.Service),
	)
}

// serviceNewerProblems covers the entries that decide how a service's instances are called.
func serviceNewerProblems(c *consul, service mesh.ServiceID) mesh.Problems {
	return slices.Concat(
		newerProblems(c, api.ServiceDefaults, service.Name),
		newerProblems(c, api.ServiceResolver, service.Name),
	)
}

// newerIntention is the Problem of an intention with a newer field. Even a deny has it, since the field may narrow it.
func newerIntention(i intention) mesh.Problem {
	return needsConsul(mesh.NewerIntentionField, i.subject(),
		fmt.Sprintf("the field %q is newer than xds, so that caller is denied", i.newerField), newerFix)
}

// deniesUnknownCallers reports whether an intention may deny callers that only a newer field names. Any may be meant.
func deniesUnknownCallers(intentions []intention, problems *mesh.Problems) bool {
	for _, i := range intentions {
		if i.Name == "" && i.newerField != "" && i.Action != api.IntentionActionAllow {
			problems.Add(needsConsul(mesh.NewerSource, aboutEntry(api.ServiceIntentions, i.entry.Name),
				fmt.Sprintf("a source has no name, and its field %q is newer than xds, so every caller is denied",
					i.newerField), newerFix))
			return true
		}
	}
	return false
}
