package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

// issuer signs tokens with a key of its own.
type issuer struct {
	name string
	key  ed25519.PrivateKey
}

func newIssuer(t *testing.T, name string) issuer {
	_, key, err := ed25519.GenerateKey(nil)
	h.Check(t, err)
	return issuer{name: name, key: key}
}

var inToken = base64.RawURLEncoding.EncodeToString

func (i issuer) keySet() string {
	return fmt.Sprintf(`{"keys": [{"kty": "OKP", "crv": "Ed25519", "alg": "EdDSA", "x": %q}]}`, inToken(i.key.Public().(ed25519.PublicKey)))
}

// token is valid for an hour and the audience "api", unless some claims say otherwise.
func (i issuer) token(claims object) string {
	payload := object{"iss": i.name, "aud": "api", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(payload, claims)
	encoded, _ := json.Marshal(payload) // it is plain data
	signed := inToken([]byte(`{"alg": "EdDSA"}`)) + "." + inToken(encoded)
	return signed + "." + inToken(ed25519.Sign(i.key, []byte(signed)))
}

func (i issuer) bearer(claims object) string { return "Authorization: Bearer " + i.token(claims) }

// provider writes the jwt-provider of an issuer, with its keys and more YAML fields.
func (f *front) provider(i issuer, fields string) {
	f.t.Helper()
	f.put(`{Kind: jwt-provider, Name: %s, Issuer: %[1]s, JSONWebKeySet: {Local: {JWKS: %s}}, %s}`,
		i.name, base64.StdEncoding.EncodeToString([]byte(i.keySet())), fields)
}

// startWithJWT returns how "web" calls the HTTP service "api".
func startWithJWT(t *testing.T) (f *front, api *h.Sidecar, call func(path string, headers ...string) h.Request) {
	t.Helper()
	if h.Classic() {
		t.Skip("a classic Envoy denies the calls that need a JWT, as TestAClassicEnvoyDeniesWhatNeedsAJWT shows")
	}
	f = startNewer(t)
	f.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	api = f.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	address := caller(t, f.Mesh, "web", "api")
	return f, api, func(path string, headers ...string) h.Request {
		return h.Request{Address: address, Path: path, Headers: headers}
	}
}

func TestOnlyAValidTokenPassesAJWTRule(t *testing.T) {
	f, api, call := startWithJWT(t)
	awaitApp(t, call("/"), "api")
	changes := api.Stat(`listener_manager\.listener_modified`)
	okta := newIssuer(t, "okta")
	f.provider(okta, "Audiences: [api, other], ClockSkewSeconds: 600, Forwarding: {HeaderName: X-User}, CacheConfig: {Size: 10}")
	f.put(`{Kind: service-intentions, Name: api, Sources: [{Name: cron, Action: deny}, {Name: web, Permissions: [
		{Action: allow, HTTP: {PathPrefix: /admin}, JWT: {Providers: [{Name: okta, VerifyClaims: [{Path: [user, role], Value: admin}]}]}},
		{Action: allow, HTTP: {PathPrefix: /user}, JWT: {Providers: [{Name: okta}]}},
		{Action: allow, HTTP: {PathPrefix: /}}]}]}`)
	awaitStatus(t, call("/user"), 403)
	reply := awaitApp(t, call("/user", okta.bearer(object{"sub": "u1"}), "X-User: forged"), "api")
	payload, err := base64.RawURLEncoding.DecodeString(strings.Join(reply.Seen.Header["X-User"], ""))
	h.Check(t, err)
	equal(t, "the payload "+string(payload)+" is the token's", strings.Contains(string(payload), `"sub":"u1"`), true)
	equal(t, "the token that the app sees", reply.Seen.Header.Get("Authorization"), "")

	ago := func(d time.Duration) object { return object{"exp": time.Now().Add(-d).Unix()} }
	role := func(value any) object { return object{"user": object{"role": value}} }
	for name, c := range map[string]struct {
		request h.Request
		status  int
	}{
		"in the query":          {call("/user?access_token=" + okta.token(nil)), 200},
		"within the skew":       {call("/user", okta.bearer(ago(5*time.Minute))), 200},
		"with the claim":        {call("/admin", okta.bearer(role("admin"))), 200},
		"with the claim listed": {call("/admin", okta.bearer(role([]string{"dev", "admin"}))), 200},
		"expired":               {call("/user", okta.bearer(ago(15*time.Minute))), 403},
		"of a wrong key":        {call("/user", newIssuer(t, "okta").bearer(nil)), 403},
		"of a wrong issuer":     {call("/user", okta.bearer(object{"iss": "other"})), 403},
		"of a wrong audience":   {call("/user", okta.bearer(object{"aud": "billing"})), 403},
		"with a wrong claim":    {call("/admin", okta.bearer(role("administrator"))), 403},
		"without the claim":     {call("/admin", okta.bearer(nil)), 403},
		"that is none":          {call("/user", "Authorization: Bearer x"), 403},
		"left out by a detour":  {call("//admin"), 403},
		"left out by an escape": {call("/%61dmin"), 403},
	} {
		equal(t, "the status for a token "+name, c.request.Do().Status, c.status)
	}
	// Where none is needed, a caller still cannot pass for a user.
	for _, headers := range [][]string{{"X-User: forged"}, {"X-User: forged", newIssuer(t, "okta").bearer(nil)}} {
		equal(t, "the payload without a valid token", awaitApp(t, call("/open", headers...), "api").Seen.Header.Get("X-User"), "")
	}
	conn, _, err := dialMesh(h.Local(api.Port), leafOf(t, f.Consul, "cron"))
	h.Check(t, err)
	defer conn.Close()
	h.Check(t, conn.Do(call("/user", okta.bearer(nil))).Is(403))

	awaitAnswer(t, f.Mesh, "explain web api --path /admin", 1, `needs a JWT from the provider "okta"`, `claim "user.role" with "admin"`, "authorization: Bearer TOKEN")
	awaitAnswer(t, f.Mesh, "explain web api --path /open", 0)

	// New keys reach open connections, and no listener has changed for any of this.
	rotated := newIssuer(t, "okta")
	f.provider(rotated, "")
	awaitApp(t, call("/user", rotated.bearer(nil)), "api")
	h.Check(t, call("/user", okta.bearer(nil)).Do().Is(403))
	f.remove("jwt-provider", "okta")
	awaitStatus(t, call("/user", rotated.bearer(nil)), 403)
	h.Check(t, call("/open").Do().From("api"))
	awaitAnswer(t, f.Mesh, "explain web api --path /user", 1, `jwt-provider "okta"`, "does not exist")
	equal(t, "the changes of listeners", api.Stat(`listener_manager\.listener_modified`), changes)
}

func TestSeveralProvidersAndTheirLocations(t *testing.T) {
	f, _, call := startWithJWT(t)
	staff, guests, device := newIssuer(t, "staff"), newIssuer(t, "guests"), newIssuer(t, "device")
	f.provider(staff, "Forwarding: {HeaderName: X-User}")
	f.provider(guests, "Forwarding: {HeaderName: X-User}, Locations: [{Cookie: {Name: session}}, {QueryParam: {Name: t}}]")
	f.provider(device, `Locations: [{Header: {Name: X-Device, ValuePrefix: "Token ", Forward: true}}]`)
	// These take some of the same tokens as the first, and one of them its header too.
	f.put(`{Kind: jwt-provider, Name: staff-hr, Issuer: staff, Audiences: [hr], JSONWebKeySet: {Local: {Filename: %s}}}`, h.WriteFile(t, "keys", staff.keySet()))
	f.put(`{Kind: jwt-provider, Name: staff-ops, Issuer: staff, Audiences: [ops], Forwarding: {HeaderName: X-User}, JSONWebKeySet: {Local: {Filename: %s}}}`, h.WriteFile(t, "keys", staff.keySet()))
	f.put(`{Kind: service-intentions, Name: api, JWT: {Providers: [{Name: staff}, {Name: guests}]}, Sources: [{Name: web, Permissions: [
		{Action: allow, HTTP: {PathPrefix: /device}, JWT: {Providers: [{Name: device}]}},
		{Action: allow, HTTP: {PathPrefix: /hr}, JWT: {Providers: [{Name: staff-hr}]}},
		{Action: allow, HTTP: {PathPrefix: /ops}, JWT: {Providers: [{Name: staff-ops}]}},
		{Action: allow, HTTP: {PathPrefix: /}}]}]}`)
	awaitStatus(t, call("/"), 403)
	deviceToken := "X-Device: Token " + device.token(nil)
	reply := awaitApp(t, call("/device", staff.bearer(nil), deviceToken), "api")
	equal(t, "the token that is forwarded", "X-Device: "+reply.Seen.Header.Get("X-Device"), deviceToken)
	for _, request := range []h.Request{
		call("/", staff.bearer(nil)), call("/", "Cookie: a=b; session="+guests.token(nil)), call("/?t=" + guests.token(nil)), call("/ops", staff.bearer(object{"aud": "ops"})),
		call("/hr", staff.bearer(object{"aud": "hr"})),
	} {
		equal(t, "the payloads for "+request.Path, len(awaitApp(t, request, "api").Seen.Header["X-User"]), 1)
	}
	for _, request := range []h.Request{
		call("/", guests.bearer(nil)), call("/device", staff.bearer(nil)), call("/device", deviceToken), call("/ops", staff.bearer(nil)),
	} {
		h.Check(t, request.Do().Is(403))
	}
	// A caller that only the default allows needs a token too.
	cron := h.Request{Address: caller(t, f.Mesh, "cron", "api")}
	awaitStatus(t, cron, 403)
	cron.Headers = []string{staff.bearer(nil)}
	h.Check(t, cron.Do().From("api"))
}

func TestAKeySetThatCannotBeHadDenies(t *testing.T) {
	f, api, call := startWithJWT(t)
	okta, certificate := newIssuer(t, "okta"), h.NewCertificate(t, "localhost")
	var down atomic.Bool
	var fetches atomic.Int32
	keyPort, keyAddress := port(t)
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if down.Load() {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, okta.keySet())
		fetches.Add(1)
	})}
	listener := tls.NewListener(local.Listen(t, keyAddress), &tls.Config{Certificates: []tls.Certificate{certificate.Pair}})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	provide := func(keys string, args ...any) {
		f.put(`{Kind: jwt-provider, Name: okta, Issuer: okta, Forwarding: {HeaderName: X-User}, JSONWebKeySet: {%s}}`, fmt.Sprintf(keys, args...))
	}
	const remote = `Remote: {URI: "https://%s:%d/keys", CacheDuration: 1s, UseSNI: true, FetchAsynchronously: %t, JWKSCluster: {TLSCertificates: {TrustedCA: {InlineString: %q}}}}`
	provide(remote, "localhost", keyPort, false, certificate.CertPEM)
	f.put(`{Kind: service-intentions, Name: api, Sources: [{Name: web, Permissions: [
		{Action: allow, HTTP: {PathPrefix: /user}, JWT: {Providers: [{Name: okta}]}}, {Action: allow, HTTP: {PathPrefix: /}}]}]}`)
	valid := call("/user", okta.bearer(nil))
	awaitStatus(t, call("/user"), 403)
	// The first keys may expire where later ones would not, so a fault that came before a renewal would prove nothing.
	awaitRenewedKeys := func() {
		t.Helper()
		enough := fetches.Load() + 3
		h.Eventually(t, "renewed keys", func() error {
			if err := valid.Do().From("api"); err != nil || fetches.Load() >= enough {
				return err
			}
			return errors.New("the key server has not been asked again")
		})
	}
	expectOnlyTokensDenied := func() {
		t.Helper()
		awaitStatus(t, valid, 403)
		equal(t, "a forged payload", awaitApp(t, call("/open", "X-User: forged"), "api").Seen.Header.Get("X-User"), "")
	}

	for _, inBackground := range []bool{false, true} {
		provide(remote, "localhost", keyPort, inBackground, certificate.CertPEM)
		awaitRenewedKeys()
		down.Store(true)
		expectOnlyTokensDenied()
		down.Store(false)
	}
	f.XDS.AwaitProblem("bad_value", "FetchAsynchronously")
	for _, wrong := range []struct{ host, ca string }{
		{"localhost", h.NewCertificate(t, "localhost").CertPEM},
		{"127.0.0.1", certificate.CertPEM},
	} {
		awaitRenewedKeys()
		provide(remote, wrong.host, keyPort, true, wrong.ca)
		expectOnlyTokensDenied()
		provide(remote, "localhost", keyPort, true, certificate.CertPEM)
	}

	// A cache of tokens holds for those that it has, and lets no other in.
	f.put(`{Kind: jwt-provider, Name: okta, Issuer: okta, CacheConfig: {Size: 10000}, Forwarding: {HeaderName: X-Cached}, JSONWebKeySet: {%s}}`,
		fmt.Sprintf(remote, "localhost", keyPort, false, certificate.CertPEM))
	h.Eventually(t, "the provider with a cache", func() error {
		if valid.Do().Seen.Header.Get("X-Cached") == "" {
			return errors.New("it has verified nothing")
		}
		return nil
	})
	down.Store(true)
	h.Eventually(t, "a new token to be denied", func() error { return call("/user", okta.bearer(object{"jti": rand.Text()})).Do().Is(403) })
	h.Check(t, valid.Do().From("api"))

	// Envoy would keep the last keys if all it got were a file that it cannot read.
	api.MayReject = true
	file := t.TempDir() + "/keys"
	provide("Local: {Filename: %s}", file)
	expectOnlyTokensDenied()
	awaitAnswer(t, f.Mesh, "explain web api --path /user", 1, "Envoy rejected it", file)
	h.Check(t, os.Rename(h.WriteFile(t, "keys", okta.keySet()), file))
	awaitApp(t, valid, "api")
}

func TestJWTRulesHoldInAnOverrideAndBehindATerminatingGateway(t *testing.T) {
	f, _, _ := startWithJWT(t)
	okta := newIssuer(t, "okta")
	f.provider(okta, "Forwarding: {HeaderName: X-User}")
	exposedPort, exposed := port(t)
	app := h.HTTPApp(t, "own")
	f.Sidecar(h.Service{Name: "own", App: app, Proxy: fmt.Sprintf("Config: {envoy_public_listener_json: %q}, Expose: {Paths: [{Path: /health, ListenerPort: %d, LocalPathPort: %d}]}",
		ownHTTPListener, exposedPort, app.Port)})
	plainService(t, f.Consul, "legacy", "legacy", "")
	f.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: legacy}]}`)
	terminating(t, f.Mesh, "egress", h.EnvoyOptions{})
	for _, service := range []string{"own", "legacy"} {
		f.put(`{Kind: service-intentions, Name: %s, JWT: {Providers: [{Name: okta}]}, Sources: [{Name: "*", Action: allow}]}`, service)
		address := caller(t, f.Mesh, "to-"+service, service)
		awaitStatus(t, h.Request{Address: address}, 403)
		awaitApp(t, h.Request{Address: address, Headers: []string{okta.bearer(nil)}}, service)
	}
	equal(t, "a forged payload on an exposed path", awaitApp(t, h.Request{Address: exposed, Path: "/health", Headers: []string{"X-User: forged"}}, "own").Seen.Header.Get("X-User"), "")
}

func TestAClassicEnvoyDeniesWhatNeedsAJWT(t *testing.T) {
	f := startNewer(t)
	f.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	okta := newIssuer(t, "okta")
	f.provider(okta, "Forwarding: {HeaderName: X-User}")
	f.put(`{Kind: service-intentions, Name: api, Sources: [{Name: web, Permissions: [{Action: allow, HTTP: {PathPrefix: /user}, JWT: {Providers: [{Name: okta}]}}]}]}`)
	f.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api"), EnvoyOptions: h.EnvoyOptions{Minor: 33}})
	address := caller(t, f.Mesh, "web", "api")
	awaitStatus(t, h.Request{Address: address, Path: "/user", Headers: []string{okta.bearer(nil)}}, 403)
	equal(t, "a forged payload", awaitApp(t, h.Request{Address: address, Headers: []string{"X-User: forged"}}, "api").Seen.Header.Get("X-User"), "")
	awaitAnswer(t, f.Mesh, "explain web api --path /user", 1, "requires a JWT", "1.34", "--fallback")
}
