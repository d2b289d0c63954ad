package mesh

import (
	"slices"
	"strings"
)

// Callee is a service as the proxy in front of it serves it. Its Access follows from this and the intentions alone, and
// is built apart from the proxy.
type Callee struct {
	Service ServiceID
	// HTTP is set when the proxy sees requests, and so can apply permissions.
	HTTP bool
	// DenyAll is set when the proxy cannot apply something that may restrict all calls.
	DenyAll bool
	// ClientsSecret names the secret that checks callers' certificates. It is part of the Access, so that a peer can be
	// trusted without a change of the listener.
	ClientsSecret string
	// DenyAtHandshake makes that secret refuse denied callers too.
	DenyAtHandshake bool
	// NoJWT, if set, is why the proxy verifies no token.
	NoJWT Reason
	// Proxyless is set when a gRPC server applies the Access itself.
	Proxyless bool
	// LogsDenials asks for the Origin of each Verdict and Rule.
	LogsDenials bool
}

// Access says who may call a service. The zero Access denies everyone.
type Access struct {
	// TrustDomain is this cluster's, and RootPEM holds its roots.
	TrustDomain string
	RootPEM     string
	// Datacenter is the local one. Callers are matched in any datacenter; local ones are only found faster.
	Datacenter string
	// Callers holds the verdict for each caller that has one of its own.
	Callers map[Caller]Verdict
	// Others is the verdict for every other service of TrustDomain.
	Others Verdict
	// LogsDenials is as in the Callee.
	LogsDenials bool
	// Handshake is set for a Callee with DenyAtHandshake.
	Handshake *Handshake
	// Peers holds the Access of each peer to which the service is exported, with that peer's trust domain and roots.
	// Callers from any other trust domain are denied.
	Peers []Access
}

// Handshake is how the TLS handshake applies an Access.
type Handshake struct {
	// PrefixBytes, if not zero, refuses every caller whose name shares so many first bytes with a denied one. It keeps
	// the rule within what Envoy takes.
	PrefixBytes int
}

// RefusesByPrefix reports whether the handshake takes a caller for a denied one, by the start of its name.
func (a Access) RefusesByPrefix(name string) bool {
	if a.Handshake == nil || a.Handshake.PrefixBytes == 0 || len(name) < a.Handshake.PrefixBytes {
		return false
	}
	start := name[:a.Handshake.PrefixBytes]
	return slices.ContainsFunc(a.Exceptions(), func(denied string) bool { return strings.HasPrefix(denied, start) })
}

// Exceptions returns the sorted names of TrustDomain whose connections are not treated as those of Others.
func (a Access) Exceptions() (names []string) {
	for caller, verdict := range a.Callers {
		if caller.TrustDomain == a.TrustDomain && verdict.AllowsConnection() != a.Others.AllowsConnection() {
			names = append(names, caller.Name)
		}
	}
	slices.Sort(names)
	return names
}

// Caller is a service as its certificate shows it. It has no datacenter, since intentions name none.
type Caller struct {
	TrustDomain string
	Name        string
}

// VerdictFor returns what decides a caller's calls.
func (a Access) VerdictFor(caller Caller) Verdict {
	for _, peer := range a.Peers {
		if peer.TrustDomain == caller.TrustDomain {
			return peer.VerdictFor(caller)
		}
	}
	if caller.TrustDomain != a.TrustDomain {
		return Verdict{}
	}
	if verdict, ok := a.Callers[caller]; ok {
		return verdict
	}
	return a.Others
}

// Verdict decides the calls of one caller. The zero Verdict denies.
type Verdict struct {
	// Rules are tried in order on each HTTP request. A caller that has any is denied on TCP.
	Rules []Rule
	// Allow decides when no rule does.
	Allow bool
	// JWT, if set, must be met by each request, before the Rules.
	JWT JWTRequirement
	// Origin names the intention, for a DenialLog.
	Origin string
}

// AllowsConnection reports whether the caller may open a connection whose requests nobody checks.
func (v Verdict) AllowsConnection() bool { return v.Allow && v.IsPlain() }

// IsPlain reports whether Allow alone decides.
func (v Verdict) IsPlain() bool { return len(v.Rules) == 0 && len(v.JWT) == 0 }

// Rule allows or denies the requests that it matches.
type Rule struct {
	Match Match
	// InvertPath makes it match the paths that Match does not.
	InvertPath bool
	Allow      bool
	// JWT, if set, makes a rule that allows deny the requests that do not meet it.
	JWT JWTRequirement
	// Unenforceable marks a rule that denies only because no token could meet its JWT requirement.
	Unenforceable bool
	// Guard marks a rule that no user wrote. It denies spellings of a path that the next rules could misjudge.
	Guard bool
	// Origin names the intention and its permission, for a DenialLog.
	Origin string
}
