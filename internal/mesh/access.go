package mesh

// Access says who may call a service. The zero Access denies everyone.
type Access struct {
	TrustDomain string
	// Datacenter is the local one. Callers are matched by name in any datacenter; local ones are only found faster.
	Datacenter string
	// Callers holds the verdict for each service that has one of its own.
	Callers map[string]Verdict
	// Others is the verdict for every other service of the trust domain.
	Others Verdict
	// StrictPaths makes a rule on a path hold for repeated slashes too, and refuses escaped ones. It is not a
	// setting of the listener, so that the first such rule cuts no connection.
	StrictPaths bool
}

// Verdict decides the calls of one caller.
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
