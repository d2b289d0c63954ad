package resolve

import (
	"net/netip"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// imported is what callers need to know of a peer's mesh service, besides its endpoints.
type imported struct {
	// exists is false unless the peer exports the service, and has a mesh gateway.
	exists    bool
	sni       string
	spiffeIDs []string
	protocol  mesh.Protocol
	virtualIP netip.Addr
	// err is why Consul has not said.
	err string
}

// importOf makes no build depend on the service's health.
func importOf(c *consul, service mesh.ServiceID) imported {
	return state.Derive(c.state, func(r *state.Reader) imported {
		lookup := r.Import(service)
		meta := lookup.Value.PeerMeta
		found := imported{
			exists:    len(lookup.Value.Instances) > 0,
			spiffeIDs: meta.SPIFFEIDs,
			protocol:  mesh.TCP,
			virtualIP: lookup.Value.VirtualIP,
		}
		if len(meta.SNI) > 0 {
			found.sni = meta.SNI[0]
		}
		if protocol, known := mesh.ParseProtocol(meta.Protocol); known {
			found.protocol = protocol
		}
		if !lookup.Answered {
			found.err = lookup.Err
		}
		return found
	})
}

// liesIn reports whether all the names that the peer has given are its own. Any other could lead a call to another
// cluster's service, or take that service's calls at our gateway.
func (i imported) liesIn(trustDomain string) bool {
	isForeign := func(id string) bool { return !strings.HasPrefix(id, "spiffe://"+trustDomain+"/") }
	return isPlainServerName(i.sni) &&
		strings.HasSuffix(strings.ToLower(i.sni), ".external."+trustDomain) &&
		len(i.spiffeIDs) > 0 &&
		!slices.ContainsFunc(i.spiffeIDs, isForeign)
}

// importedServer says who must answer for a peer's service, and adds that peer's roots. Where it reports false, nobody
// can: the cluster still has TLS, since it may get endpoints before it is replaced.
func importedServer(c *consul, service mesh.ServiceID, out *additions) (_ mesh.ServerIdentity, callable bool) {
	from := c.peer(service.Peer)
	out.Problems.Add(from.problems()...)
	nobody := mesh.ServerIdentity{SPIFFEIDs: []string{"spiffe://" + unknownTrustDomain + "/"}}
	if !from.isTrusted() {
		return nobody, false
	}
	found := importOf(c, service)
	out.Problems.Add(importProblems(service, from, found)...)
	if !found.liesIn(from.TrustDomain) {
		return nobody, false
	}
	roots := from.rootsSecret()
	out.ValidationContexts = append(out.ValidationContexts, roots)
	return mesh.ServerIdentity{SNI: found.sni, SPIFFEIDs: found.spiffeIDs, Roots: roots.Name}, true
}

func importProblems(service mesh.ServiceID, from peer, found imported) (problems mesh.Problems) {
	subject := mesh.AboutService.Of(service)
	switch {
	case found.err != "":
		problems.Add(needsConsul(mesh.NoAnswer, subject, found.err, "check that xds can read what peers export"))
	case !found.exists:
		problems.Report(mesh.NotImported, subject,
			"the peer does not export it to this cluster, or has no mesh gateway, so calls to it fail",
			"add it to the peer's exported-services entry, and register a mesh gateway there")
	case !found.liesIn(from.TrustDomain):
		problems.Report(mesh.ForeignNames, subject,
			"the peer gives it names outside that peer's own trust domain, so calls to it fail",
			"check the peer's certificate authority, and establish the peering again")
	}
	return problems
}

// importedServices returns those of all trusted peers. Some may be outside the mesh.
func importedServices(c *consul) (services []mesh.ServiceID) {
	for _, from := range c.peers() {
		if !from.isTrusted() {
			continue
		}
		for _, name := range c.state.Imports()[from.Name] {
			services = append(services, mesh.ServiceID{Peer: from.Name, Name: name})
		}
	}
	return services
}

// hiddenImportProblems reports a proxy that should reach every import, while we cannot list those.
func hiddenImportProblems(p *registered) (problems mesh.Problems) {
	r := p.consul.state
	if r.Peerings().Known() {
		return nil
	}
	var exists bool
	if p.mayRelay {
		lookup := r.AnyImport()
		exists = lookup.Value || !lookup.Answered
	} else {
		r.WithoutWaiting(func() { exists = r.AnyImport().Value })
	}
	if exists {
		problems.Add(peeringsHidden(r.Peerings()))
	}
	return problems
}
