package mesh

import (
	"net/netip"
	"time"
)

// RouteTable sends HTTP requests to clusters.
type RouteTable struct {
	Name  string
	Hosts []VirtualHost
	// IgnorePort matches hosts without the port that clients append.
	IgnorePort bool
	Patches    []PropertyOverride
}

// VirtualHost holds the routes for some host names. The first route that matches wins.
type VirtualHost struct {
	Name    string
	Domains []string
	Routes  []Route
	// Headers are changed after those of a route.
	Headers HeaderChanges
}

// Route is one rule of a VirtualHost.
type Route struct {
	Match Match
	// Splits share the requests by weight.
	Splits []Split
	// Status is the answer of a route with no Splits.
	Status uint32
	// PrefixRewrite replaces the part of the path that matched.
	PrefixRewrite string
	// RewriteHost sets Host to the endpoint's hostname, if it has one.
	RewriteHost bool
	// Timeout and IdleTimeout are Envoy's defaults when nil, and off when zero.
	Timeout      *time.Duration
	IdleTimeout  *time.Duration
	Retry        *RetryPolicy
	HashPolicies []HashPolicy
	Headers      HeaderChanges
	// SkipsAuthz keeps the chain's Authz extensions from its requests.
	SkipsAuthz bool
	// Origin is the rule of an API gateway, or the tag, that it comes from. It is for diagnosis.
	Origin Subject
}

// RouteTo returns a Route that sends every request to one cluster.
func RouteTo(cluster string) Route { return Route{Splits: []Split{{Cluster: cluster}}} }

// Match selects requests. Every part that is set must hold.
type Match struct {
	// At most one of the three is set.
	PathExact  string
	PathPrefix string
	PathRegex  string
	// IgnoreCase concerns the path.
	IgnoreCase bool
	Methods    []string
	Headers    []ValueMatch
	Query      []ValueMatch
	// OriginalDestination is the address that a transparent proxy's app dialled. Only a listener of the first release
	// tells its routes that.
	OriginalDestination netip.Addr
}

// HasPath reports whether the match looks at the path.
func (m Match) HasPath() bool { return m.PathExact != "" || m.PathPrefix != "" || m.PathRegex != "" }

// ValueMatch tests a header or a query parameter. With no text set, it tests presence.
type ValueMatch struct {
	Name       string
	Exact      string
	Prefix     string
	Suffix     string
	Contains   string
	Regex      string
	IgnoreCase bool
	Invert     bool
}

// Split is one cluster's share of a route.
type Split struct {
	Cluster string
	Weight  uint32
	Headers HeaderChanges
	// Service is the one that an API gateway's rule names, or that has the tag. It is for diagnosis.
	Service ServiceID
}

// RetryPolicy says when a request is sent again.
type RetryPolicy struct {
	// Count is Envoy's default of 1 when zero.
	Count uint32
	// On holds Envoy's retry conditions, such as connect-failure.
	On       []string
	Statuses []uint32
	// Elsewhere avoids the endpoints that the request has already tried.
	Elsewhere bool
}

// HashPolicy is one input of a hashing LoadBalancer. One of Header, Cookie, Query and SourceIP is set.
type HashPolicy struct {
	Header   string
	Cookie   string
	Query    string
	SourceIP bool
	// CookieTTL makes the proxy set a cookie that is missing. Zero is a session cookie.
	CookieTTL  *time.Duration
	CookiePath string
	// Terminal skips the later policies if this one gave a hash.
	Terminal bool
}

// HeaderChanges edit a request and its response.
type HeaderChanges struct {
	Request  HeaderEdits
	Response HeaderEdits
}

// Any reports whether they change anything.
func (c HeaderChanges) Any() bool {
	count := func(edits HeaderEdits) int { return len(edits.Add) + len(edits.Set) + len(edits.Remove) }
	return count(c.Request)+count(c.Response) > 0
}

// HeaderEdits change the headers of one message.
type HeaderEdits struct {
	Add    map[string]string
	Set    map[string]string
	Remove []string
}
