// Package resolve interprets Consul's configuration, once and in one place. A state.Reader goes in; a mesh.Proxy or
// mesh.Endpoints comes out, with a mesh.Problem for whatever cannot be honoured. It is pure.
//
// A proxy is the sum of its features. Each is a function that reads the client and Consul's state, and returns the
// additions that it makes, or appends them to its caller's where they are large. Besides those, the only thing that
// features share and change is the proxy's reservations.
package resolve

import (
	"cmp"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// Identity returns the service that a registered proxy acts as. Its token must be allowed to write that service.
func Identity(registration *state.Registration) mesh.ServiceID {
	return mesh.Local(cmp.Or(state.Destination(registration.Service), registration.Service.Service))
}

// Served reports whether Registered knows this kind of proxy.
func Served(kind api.ServiceKind) bool { return featuresOf(kind) != nil }

// featuresOf returns the function that makes a kind of proxy, or nil.
func featuresOf(kind api.ServiceKind) func(*registered, *reservations) additions {
	switch kind {
	case api.ServiceKindConnectProxy:
		return sidecar
	case api.ServiceKindIngressGateway:
		return ingressGateway
	case api.ServiceKindTerminatingGateway:
		return terminatingGateway
	case api.ServiceKindMeshGateway:
		return meshGateway
	case api.ServiceKindAPIGateway:
		return apiGateway
	default:
		return nil
	}
}

// Asker is what a registered proxy's configuration depends on, besides Consul's state.
type Asker struct {
	Profile mesh.Profile
	// EnvoyVersion is empty if it is not known.
	EnvoyVersion string
	// Scope names what its token may read, as in state.Store.SetRights.
	Scope string
	// Refused holds the services among the result's Certificates that the token may not write.
	Refused []mesh.ServiceID
	// MissingCertificates holds why it cannot have some of the result's inline Certificates, by their entries' names.
	MissingCertificates map[string]mesh.Reason
	// WantsAliases is set once it has asked for a name that it was not given.
	WantsAliases bool
	// MayRelay is set when Consul's own xDS could serve it instead. It then also needs Consul where xds is in doubt.
	MayRelay bool
	// Relayed leaves out what the xds_* keys ask for, as Consul does.
	Relayed bool
	// Narrowing may be nil.
	Narrowing *Narrowing
	// ServesNewer keeps it from needing Consul for what only a newer Consul has.
	ServesNewer bool
	// AgentPaths is what its agent has answered at the result's AgentXDS.
	AgentPaths []mesh.AgentPath
}

// Registered resolves a sidecar or a gateway of a kind that is Served.
func Registered(r *state.Reader, registration *state.Registration, asker Asker) mesh.Proxy {
	p, out := begin(r, registration, asker)
	return finish(p, out, asker)
}

// begin returns a proxy's settings, and what it has without any feature.
func begin(r *state.Reader, registration *state.Registration, asker Asker) (*registered, additions) {
	c, out := newClient(r, Identity(registration), asker.Scope, asker.Profile)
	c.token.refused = asker.Refused
	p, problems := newRegistered(c, registration, asker)
	out.Problems.Add(problems...)
	return p, out
}

// finish adds all features to what begin has returned.
func finish(p *registered, out additions, asker Asker) mesh.Proxy {
	added, loaded := addFeatures(p, newReservations())
	if texts := envoyTexts(p, added); asker.WantsAliases || len(texts) > 0 {
		reserved := newReservations()
		reserved.aliases = newAliases()
		added, loaded = addFeatures(p, reserved)
		reserved.aliases.addTo(&added, texts)
	}
	loaded.patchOutbound(&added)
	out.add(added)
	return p.proxyWith(out)
}

func (p *registered) proxyWith(out additions) mesh.Proxy {
	if p.mayRelay {
		out.Problems.Add(unresolvedGatewayProblems(p.client, out.Assignments)...)
	}
	proxy := out.proxyOf(p.client)
	proxy.FetchTimeout = p.config.fetchTimeout
	return proxy
}

// addFeatures returns all that a proxy does, with its extensions.
func addFeatures(plain *registered, reserved *reservations) (additions, extensions) {
	p := *plain
	var forExtensions additions
	p.extensions, forExtensions = loadExtensions(plain, reserved)
	// Why an extension is not applied comes before what follows from that.
	out := additions{Problems: slices.Clip(forExtensions.Problems)}
	out.add(featuresOf(p.Service.Kind)(&p, reserved))
	out.add(forExtensions)
	out.Problems.Add(unusedProblems(&p, &out)...)
	closeUnguardedOutbound(&p, &out)
	return out, p.extensions
}
