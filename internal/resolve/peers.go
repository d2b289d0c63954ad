package resolve

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// unknownTrustDomain stands in names for that of a peer which has not told its own. No certificate has it.
const unknownTrustDomain = "unknown.consul"

// peer is a peering, with why no call may cross it.
type peer struct {
	state.Peering
	// refusal is zero for a peer that is trusted.
	refusal mesh.Problem
}

func (p peer) isTrusted() bool { return p.refusal == mesh.Problem{} }

func (p peer) hasEnded() bool {
	return p.State == api.PeeringStateDeleting || p.State == api.PeeringStateTerminated
}

// problems also has a peering that is out of touch. Calls go on with what it last sent.
func (p peer) problems() (problems mesh.Problems) {
	switch {
	case !p.isTrusted():
		problems.Add(p.refusal)
	case p.State != api.PeeringStateActive:
		problems.Report(mesh.PeeringInactive, mesh.AboutPeer.Named(p.Name),
			fmt.Sprintf("the peering is %s, so its services and roots stay as it last sent them", p.State),
			"check that the dialling side's servers reach the other's gRPC TLS port, or its gateways")
	}
	return problems
}

// rootsSecret returns the ValidationContext for the peer's certificates.
func (p peer) rootsSecret() mesh.ValidationContext {
	return mesh.ValidationContext{Name: mesh.PeerRootsPrefix + p.Name, RootPEM: p.RootPEM, PeerDomain: p.TrustDomain}
}

// peer returns the one with a lower-case name, also if there is none.
func (c *consul) peer(name string) peer {
	peerings := c.state.Peerings()
	i := slices.IndexFunc(peerings.List, func(found state.Peering) bool { return found.Name == name })
	if i >= 0 {
		found := peer{Peering: peerings.List[i]}
		found.refusal = whyNotTrusted(c, found, peerings.List[:i])
		return found
	}
	missing := peer{Peering: state.Peering{Name: name}, refusal: peeringsHidden(peerings)}
	if peerings.Known() {
		missing.refusal = mesh.NewProblem(mesh.NoSuchPeering, mesh.AboutPeer.Named(name),
			"there is no peering of that name",
			"establish the peering, or correct the name")
	}
	return missing
}

// peers returns them all, the oldest first.
func (c *consul) peers() (all []peer) {
	for _, found := range c.state.Peerings().List {
		all = append(all, c.peer(found.Name))
	}
	return all
}

func peeringsHidden(peerings state.Peerings) mesh.Problem {
	subject := mesh.AboutMesh.Described("the peerings")
	if peerings.Err != "" {
		return needsConsul(mesh.PeeringsHidden, subject,
			"they cannot be read, so no call crosses one: "+peerings.Err,
			"let xds reach /v1/peerings")
	}
	return needsConsul(mesh.PeeringsHidden, subject,
		"the token of xds may not read them, so no call crosses one",
		`give that token peering = "read"`)
}

// whyNotTrusted returns the zero Problem for a peer whose certificates can be told from all others.
func whyNotTrusted(c *consul, p peer, older []state.Peering) mesh.Problem {
	subject := mesh.AboutPeer.Named(p.Name)
	owner := slices.IndexFunc(older, func(other state.Peering) bool {
		return other.TrustDomain == p.TrustDomain && !peer{Peering: other}.hasEnded()
	})
	switch {
	case p.hasEnded():
		return mesh.NewProblem(mesh.PeeringEnded, subject,
			fmt.Sprintf("the peering is %s, so no call crosses it", p.State),
			"delete the peering on both sides, and establish it again if it is needed")
	case p.RootPEM == "":
		return mesh.NewProblem(mesh.PeeringPending, subject,
			fmt.Sprintf("the peering is %s and the peer has sent no roots, so no call crosses it yet", p.State),
			"run consul peering establish on the peer")
	case !hostname.MatchString(p.TrustDomain):
		return needsConsul(mesh.NoTrustDomain, subject,
			"neither its roots nor anything that it exports names its trust domain, so no call crosses it",
			"have it export a service, or let this side dial")
	case strings.EqualFold(p.TrustDomain, c.state.Roots().TrustDomain):
		return mesh.NewProblem(mesh.TrustDomainTaken, subject,
			"it has this cluster's own trust domain, so its callers could pass for ours, and no call crosses it",
			"give it a cluster ID of its own")
	case owner >= 0:
		return needsConsul(mesh.TrustDomainTaken, subject,
			fmt.Sprintf("it has the trust domain of the peer %q, so their callers cannot be told apart, "+
				"and no call crosses it", older[owner].Name),
			"keep one of the two peerings")
	}
	return mesh.Problem{}
}
