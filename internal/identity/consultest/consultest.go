// Package consultest stands in, for tests, for the few Consul endpoints that package identity calls.
package consultest

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
)

// LeafLife is how long a leaf is valid.
const LeafLife = time.Hour

// Token is an ACL token with what its policy grants. In Reads and Writes, * is every service. One that writes
// every service is an operator too.
type Token struct {
	Accessor string
	Policy   string
	// Identity is a service identity.
	Identity string
	Reads    []string
	Writes   []string
}

// Call is a request that a Consul got.
type Call struct {
	Path   string
	Secret string
}

// Consul is an http.Handler.
type Consul struct {
	services func() []string

	mu     sync.Mutex
	tokens map[string]Token
	calls  []Call
	outage int
	// aclsOff concerns the servers, and agentACLsOff the agent.
	aclsOff      bool
	agentACLsOff bool
	root         *x509.Certificate
	rootKey      ed25519.PrivateKey
}

// New returns a Consul with ACLs on and no tokens. Services returns the names in its catalog.
func New(services func() []string) *Consul {
	c := &Consul{services: services, tokens: map[string]Token{}}
	c.RotateRoot()
	return c
}

func (c *Consul) locked(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

// SetToken creates or replaces a token.
func (c *Consul) SetToken(secret string, t Token) { c.locked(func() { c.tokens[secret] = t }) }

// DeleteToken revokes a token.
func (c *Consul) DeleteToken(secret string) { c.locked(func() { delete(c.tokens, secret) }) }

// DisableACLs lets any token do anything.
func (c *Consul) DisableACLs() { c.locked(func() { c.aclsOff = true }) }

// DisableAgentACLs makes the agent know no token, while its servers still enforce them.
func (c *Consul) DisableAgentACLs() { c.locked(func() { c.agentACLsOff = true }) }

// FailWith answers every request with an HTTP status, until it is called with 0.
func (c *Consul) FailWith(status int) { c.locked(func() { c.outage = status }) }

// Calls returns the requests so far whose path has a prefix.
func (c *Consul) Calls(prefix string) (calls []Call) {
	c.locked(func() { calls = slices.Clone(c.calls) })
	return slices.DeleteFunc(calls, func(call Call) bool { return !strings.HasPrefix(call.Path, prefix) })
}

// RotateRoot makes a new root sign the leaves.
func (c *Consul) RotateRoot() {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: rand.Text()},
		NotBefore:             time.Now(),
		NotAfter:              time.Now().Add(1000 * LeafLife),
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}
	key := newKey()
	der := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	root := must(x509.ParseCertificate(der))
	c.locked(func() {
		c.root = root
		c.rootKey = key
	})
}

// Root returns the active root in PEM.
func (c *Consul) Root() (text string) {
	c.locked(func() { text = encode("CERTIFICATE", c.root.Raw) })
	return text
}

func (c *Consul) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	secret := r.Header.Get("X-Consul-Token")
	c.calls = append(c.calls, Call{Path: r.URL.Path, Secret: secret})
	token, known := c.tokens[secret]
	if c.aclsOff {
		token = Token{Reads: []string{"*"}, Writes: []string{"*"}}
		known = true
	}
	reply := func(value any) { _ = json.NewEncoder(w).Encode(value) } // the caller may have gone
	switch {
	case c.outage != 0:
		http.Error(w, "No cluster leader", c.outage)
	case r.URL.Path == "/v1/acl/token/self" && (c.aclsOff || c.agentACLsOff):
		http.Error(w, "ACL support disabled", http.StatusUnauthorized)
	case !known:
		http.Error(w, "ACL not found", http.StatusForbidden)
	case r.URL.Path == "/v1/operator/raft/configuration" && grants(token.Writes, "*"):
		reply(api.RaftConfiguration{})
	case r.URL.Path == "/v1/operator/raft/configuration":
		http.Error(w, "Permission denied", http.StatusForbidden)
	case r.URL.Path == "/v1/acl/token/self":
		reply(token.describe())
	case r.URL.Path == "/v1/catalog/services":
		reply(token.filter(c.services()))
	case r.URL.Path == "/v1/internal/acl/authorize" && r.Method == http.MethodPost:
		reply(token.authorize(r))
	case !strings.HasPrefix(r.URL.Path, "/v1/agent/connect/ca/leaf/"):
		http.NotFound(w, r)
	case grants(token.Writes, path.Base(r.URL.Path)):
		reply(c.sign(path.Base(r.URL.Path)))
	default:
		http.Error(w, "Permission denied", http.StatusForbidden)
	}
}

// RefusesNamespaces answers a request that concerns namespaces as the community edition does, and reports whether it
// was one.
func RefusesNamespaces(w http.ResponseWriter, r *http.Request) bool {
	switch {
	case r.URL.Path == "/v1/namespaces":
		http.NotFound(w, r)
	case r.URL.Query().Has("ns"):
		http.Error(w, "Namespaces are a Consul Enterprise feature", http.StatusBadRequest)
	default:
		return false
	}
	return true
}

func grants(names []string, name string) bool {
	return slices.Contains(names, "*") || slices.Contains(names, name)
}

func (t Token) describe() api.ACLToken {
	described := api.ACLToken{AccessorID: t.Accessor}
	if t.Policy != "" {
		described.Policies = []*api.ACLTokenPolicyLink{{ID: t.Policy}}
	}
	if t.Identity != "" {
		described.ServiceIdentities = []*api.ACLServiceIdentity{{ServiceName: t.Identity}}
	}
	return described
}

func (t Token) filter(names []string) map[string][]string {
	readable := map[string][]string{}
	for _, name := range names {
		if grants(t.Reads, name) {
			readable[name] = []string{}
		}
	}
	return readable
}

func (t Token) authorize(r *http.Request) (answers []map[string]bool) {
	var questions []struct{ Resource, Segment, Access string }
	if json.NewDecoder(r.Body).Decode(&questions) != nil {
		return nil
	}
	for _, q := range questions {
		isWrite := q.Resource == "service" && q.Access == "write"
		answers = append(answers, map[string]bool{"Allow": isWrite && grants(t.Writes, q.Segment)})
	}
	return answers
}

// sign makes a new key each time, so that a test can tell which request a leaf came from.
func (c *Consul) sign(service string) api.LeafCert {
	key := newKey()
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: service},
		NotBefore: time.Now(),
		NotAfter:  time.Now().Add(LeafLife),
	}
	der := must(x509.CreateCertificate(rand.Reader, template, c.root, key.Public(), c.rootKey))
	return api.LeafCert{
		CertPEM:       encode("CERTIFICATE", der),
		PrivateKeyPEM: encode("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))),
	}
}

func newKey() ed25519.PrivateKey {
	_, key, err := ed25519.GenerateKey(nil)
	return must(key, err)
}

func encode(kind string, der []byte) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
