package mesh

// EachCaller is the name in a RateRule that gives every caller an Allowance of its own.
const EachCaller = "*"

// RateLimit answers 429 to the requests beyond an Allowance, or on a TCP chain closes the new connections.
type RateLimit struct {
	// Rules are for HTTP. The first that matches a request takes the place of Overall.
	Rules []RateRule
	// Detours is an expression for the paths that an app may read as any other. Such a request counts against every rule
	// with a path, and also as if it matched none of those. It is set if there is such a rule.
	Detours string
	// Overall is zero for no limit.
	Overall Allowance
}

// RateRule limits the requests of one path, one caller, or both.
type RateRule struct {
	// Path has nothing but a path.
	Path Match
	// Caller is zero for any.
	Caller Caller
	Allowance
}

// Allowance is a token bucket that holds Burst tokens.
type Allowance struct {
	PerSecond uint32
	Burst     uint32
}
