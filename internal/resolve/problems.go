package resolve

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// aboutEntry is the Subject for a config entry, which is named after a service.
func aboutEntry(kind, name string) mesh.Subject {
	return mesh.Subject{
		Kind:    mesh.AboutEntry,
		Service: mesh.Local(name),
		Name:    kind,
		Text:    kind + " " + strconv.Quote(name),
	}
}

func aboutProxyDefaults() mesh.Subject {
	return mesh.Subject{Kind: mesh.AboutEntry, Name: api.ProxyDefaults, Text: api.ProxyDefaults}
}

// aboutMeshEntry is the Subject for a field of the mesh entry.
func aboutMeshEntry(field string) mesh.Subject {
	return mesh.Subject{Kind: mesh.AboutEntry, Name: api.MeshConfig, Text: api.MeshConfig + " " + field}
}

// aboutUpstream is the Subject for the upstreams of one name, in any datacenter.
func aboutUpstream(name string) mesh.Subject { return mesh.AboutUpstream.Of(mesh.Local(name)) }

// aboutDeclared is aboutUpstream for one in a registration, which may be a peer's.
func aboutDeclared(u api.Upstream) mesh.Subject {
	return mesh.AboutUpstream.Of(serviceOfPeer(u.DestinationPeer, u.DestinationName))
}

// unsupported is the Problem of a feature that Consul has and xds lacks.
func unsupported(subject mesh.Subject, feature string) mesh.Problem {
	return needsConsul(mesh.MissingFeature, subject, "xds does not support "+feature, "remove it")
}

// needsConsul is the Problem of something that only Consul's own xDS can honour.
func needsConsul(reason mesh.Reason, subject mesh.Subject, cause, fix string) mesh.Problem {
	problem := mesh.NewProblem(reason, subject, cause, fix+", or relay this proxy to Consul with --fallback")
	problem.NeedsConsul = true
	return problem
}

// oneOf returns the choice that text names in any letter case. It reports any other text, and then returns "".
func oneOf(text string, choices []string, subject mesh.Subject, problems *mesh.Problems) string {
	text = strings.TrimSpace(text)
	if text == "" {
		return ""
	}
	for _, choice := range choices {
		if strings.EqualFold(choice, text) {
			return choice
		}
	}
	problems.Report(mesh.UnusableValue, subject,
		fmt.Sprintf("%q is not known, so it is ignored", text),
		"use one of "+strings.Join(choices, ", "))
	return ""
}
