package mesh

import "time"

// JWT verifies the tokens that a request has, and refuses none: the Intentions then ask for them. It only names a
// JWTCheck, so that a change of providers leaves the chain as it is.
type JWT struct{ Name string }

// JWTCheck holds the providers that the intentions to a service name.
type JWTCheck struct {
	Name      string
	Providers []JWTProvider
}

// JWTProvider says which tokens are valid, and where a request has them.
type JWTProvider struct {
	Name string
	// Issuer and Audiences may be empty for any.
	Issuer    string
	Audiences []string
	// With no Headers, Parameters or Cookies, the token is a bearer's in Authorization, or the parameter access_token.
	Headers    []TokenHeader
	Parameters []string
	Cookies    []string
	// KeepsToken leaves a verified token in the request.
	KeepsToken bool
	// PayloadHeader, if set, gives the app a verified token's payload. What a caller sends in it is dropped.
	PayloadHeader    string
	PadsPayload      bool
	ClockSkewSeconds uint32
	// CacheSize is how many verified tokens are remembered.
	CacheSize uint32

	// One of these three has the key set.
	Keys       string
	KeysFile   string
	RemoteKeys *RemoteKeys
}

// TokenHeader is a header that has a token after a prefix.
type TokenHeader struct {
	Name   string
	Prefix string
}

// RemoteKeys is a key set that Envoy fetches when a request needs it.
type RemoteKeys struct {
	Download
	// CacheDuration is Envoy's default when zero.
	CacheDuration time.Duration
}

// Download is something that Envoy gets over HTTP.
type Download struct {
	URI     string
	Cluster string
	Timeout time.Duration
	Retries *Retries
}

// Retries say how Envoy repeats a request of its own. Nil and zero are its defaults.
type Retries struct {
	Count        *uint32
	BaseInterval time.Duration
	MaxInterval  time.Duration
}

// JWTRequirement is met by a verified token that fits any one of its items.
type JWTRequirement []RequiredToken

// RequiredToken is a token of one provider, with some claims.
type RequiredToken struct {
	Provider string
	Claims   []Claim
}

// Claim holds if the payload has Value at Path, or a list with it.
type Claim struct {
	Path  []string
	Value string
}
