package mesh

// Access says who may call a service. The zero Access denies everyone.
type Access struct {
	// TrustDomain is this cluster's. Callers from any other are denied.
	TrustDomain string
	// Datacenter is the local one. Callers are matched in any datacenter; local ones are only found faster.
	Datacenter string
	// Callers holds the verdict for each caller that has one of its own.
	Callers map[Caller]Verdict
	// Others is the verdict for every other service of TrustDomain.
	Others Verdict
	// StrictPaths makes a rule on a path hold for repeated slashes too, and refuses escaped ones. It is not a
	// setting of the listener, so that the first such rule cuts no connection.
	StrictPaths bool
}

// Caller is a service as its certificate shows it. It has no datacenter, since intentions name none.
type Caller struct {
	TrustDomain string
	Name        string
}

// VerdictFor returns what decides a caller's calls.
func (a Access) VerdictFor(caller Caller) Verdict {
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
}

// AllowsConnection reports whether the caller may open a connection whose requests nobody checks.
func (v Verdict) AllowsConnection() bool { return v.Allow && len(v.Rules) == 0 }

// Rule allows or denies the requests that it matches.
type Rule struct {
	Match Match
	Allow bool
}
