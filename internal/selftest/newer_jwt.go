package selftest

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"

	"github.com/hashicorp/consul/api"
	"github.com/hashicorp/go-version"

	"github.com/xds/xds/internal/diagnose"
)

// checkJWT is the last to call the HTTP service, which needs a token from then on.
func (r *run) checkJWT(ctx context.Context) diagnose.Step {
	envoy, _ := version.NewVersion(r.report.EnvoyVersion) // it is nil for one that cannot be read
	if !isAtLeast(envoy, "1.34") {
		return warning("upgrade Envoy, or keep such proxies on Consul with --fallback",
			"not checked, since xds has JWT rules only for Envoy 1.34 and later")
	}
	s := r.services.http
	key := rand.Text() + rand.Text()
	keySet := fmt.Sprintf(`{"keys": [{"kty": "oct", "alg": "HS256", "k": %q}]}`, urlBase64(key))
	provider := &api.JWTProviderConfigEntry{
		Kind:          api.JWTProvider,
		Name:          r.report.Prefix,
		Issuer:        r.report.Prefix,
		JSONWebKeySet: &api.JSONWebKeySet{Local: &api.LocalJWKS{JWKS: base64.StdEncoding.EncodeToString([]byte(keySet))}},
	}
	if err := r.writeEntry(ctx, provider); err != nil {
		return newerFailure("write a jwt-provider", err)
	}
	intentions := r.services.intentions(s, api.IntentionActionAllow)
	intentions.JWT = &api.IntentionJWTRequirement{Providers: []*api.IntentionJWTProvider{{Name: provider.Name}}}
	// Consul keeps a provider for as long as an intention names it.
	r.makeNewest(intentions.Kind + " " + intentions.Name)
	if err := r.writeEntry(ctx, intentions); err != nil {
		return consulFailure("write intentions", err)
	}
	withToken := func(key string) string { return "/?access_token=" + signedToken(provider.Issuer, key) }
	const shown = "a valid token passes, and a forged one or none gets 403"
	return r.tryDefaults(ctx, s.defaults(), shown, func(ctx context.Context) error {
		for _, path := range []string{"/", withToken("forged")} {
			if _, err := expectStatus(ctx, s.upstreamPort, path, http.StatusForbidden); err != nil {
				return err
			}
		}
		return expectApp(ctx, s.upstreamPort, withToken(key), s)
	})
}

func signedToken(issuer, key string) string {
	text := urlBase64(`{"alg": "HS256"}`) + "." + urlBase64(fmt.Sprintf(`{"iss": %q}`, issuer))
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(text))
	return text + "." + urlBase64(string(mac.Sum(nil)))
}

func urlBase64(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) }
