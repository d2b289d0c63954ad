package resolve

import (
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// client is the Envoy whose proxy is being resolved, registered or not. Features only read it.
type client struct {
	consul *consul
	token  aclToken
	// identity is the service that it acts as. It is zero for a user-run Envoy outside the mesh.
	identity mesh.ServiceID
	profile  mesh.Profile
	// outgoingTLS bounds the handshakes of its mesh clusters.
	outgoingTLS mesh.TLSParameters

	// The rest is set for a client with a registration.
	isRegistered bool
	locality     mesh.Locality
	// leavesNewer is set when it is to be relayed if it uses what only a newer Consul has.
	leavesNewer bool
}

// newClient also returns what an identity adds to a proxy: the mesh's roots.
func newClient(r *state.Reader, identity mesh.ServiceID, scope string, profile mesh.Profile) (*client, additions) {
	consul := newConsul(r)
	c := &client{
		consul:   consul,
		token:    aclToken{consul: consul, scope: scope, writesAService: !identity.IsZero()},
		identity: identity,
		profile:  profile,
	}
	var out additions
	if identity.IsZero() {
		return c, out
	}
	consul.roots = r.Roots()
	if consul.roots.PEM == "" {
		out.Problems.Report(mesh.MeshDisabled, mesh.AboutMesh.Described("the service mesh"),
			"Consul has no certificate authority",
			"set connect { enabled = true } on the servers")
		return c, out
	}
	out.ValidationContexts = []mesh.ValidationContext{{Name: mesh.RootsSecret, RootPEM: consul.roots.PEM}}
	c.outgoingTLS = outgoingTLS(c, &out.Problems)
	out.Problems.Add(newerProblems(consul, api.MeshConfig, api.MeshConfigMesh)...)
	out.Problems.Add(newerProblems(consul, api.ProxyDefaults, api.ProxyConfigGlobal)...)
	return c, out
}

// mayCall reports whether intentions could allow any call of the client to a service.
func (c *client) mayCall(service mesh.ServiceID) bool {
	return decidingIntention(c.consul, c.identity, service).MayAllow
}

// mayBeAllowed quickly finds the indexes, in order, of at least those services for which mayCall holds.
func (c *client) mayBeAllowed(catalog *implicitCatalog) (indexes []int) {
	named := c.consul.state.Mentions(api.ServiceIntentions, c.identity.Name)
	wild := c.consul.state.Mentions(api.ServiceIntentions, wildcard)
	toAll := slices.Concat(named[wildcard].Sources, wild[wildcard].Sources)
	mayAllow := func(source *api.SourceIntention) bool { return source.Action != api.IntentionActionDeny }
	allowsAny := slices.ContainsFunc(toAll, mayAllow)
	if c.consul.cluster.DefaultAllow || c.consul.cluster.Enterprise || allowsAny {
		return catalog.allIndexes
	}
	for _, mentions := range []map[string]state.Mention{named, wild} {
		for name := range mentions {
			if i, found := catalog.indexes[name]; found {
				indexes = append(indexes, i)
			}
		}
	}
	slices.Sort(indexes)
	return slices.Compact(indexes)
}

// derive returns the answer to a question that takes a look at many services. The proxy is then built again only when
// that answer changes: see state.Derive. The question must be plain data, and answer a function that captures nothing.
func derive[Q, A any](c *client, question Q, answer func(*client, Q) A) A {
	identity, scope, profile := c.identity, c.token.scope, c.profile
	return state.Derive(c.consul.state, func(r *state.Reader) A {
		asking, _ := newClient(r, identity, scope, profile)
		return answer(asking, question)
	})
}
