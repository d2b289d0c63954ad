package catalog

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"
)

func rootWith(t *testing.T, uris ...*url.URL) string {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	template := &x509.Certificate{URIs: uris}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		t.Fatal(err)
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}))
}

func TestAPeersTrustDomainAndRoots(t *testing.T) {
	named := rootWith(t, &url.URL{Scheme: "spiffe", Host: "Root.consul"})
	foreign := rootWith(t, &url.URL{Scheme: "spiffe", Host: "example.org"})
	const broken = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
	for name, c := range map[string]struct {
		peering     api.Peering
		trustDomain string
		roots       int
	}{
		"from a root":            {api.Peering{PeerCAPems: []string{foreign, named}}, "root.consul", 2},
		"from the server's name": {api.Peering{PeerCAPems: []string{named}, PeerServerName: "server.dc1.peering.x.consul"}, "x.consul", 1},
		"from neither":           {api.Peering{PeerCAPems: []string{foreign}}, "", 1},
		"a root that is broken":  {api.Peering{PeerCAPems: []string{broken + named, "text"}}, "root.consul", 1},
	} {
		got := newPeering(&c.peering)
		if roots := strings.Count(got.RootPEM, "BEGIN"); got.TrustDomain != c.trustDomain || roots != c.roots {
			t.Errorf("%s: got %q and %d roots", name, got.TrustDomain, roots)
		}
	}
}

// importingConsul has some mesh services of a peer in its catalog.
type importingConsul struct{ names []string }

func (c *importingConsul) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Consul-LastContact", "0")
	if strings.HasPrefix(r.URL.Path, "/v1/health/connect/") {
		fmt.Fprint(w, `[{"Node": {}, "Service": {"Connect": {"PeerMeta": {"SpiffeID": ["spiffe://told.consul/ns/default"]}}}}]`)
		return
	}
	var rows []string
	for _, name := range c.names {
		rows = append(rows, fmt.Sprintf(`{"Name": %q, "ConnectedWithProxy": true}, {"Name": "%[1]s-sidecar-proxy"}`, name))
	}
	fmt.Fprintf(w, "[%s]", strings.Join(rows, ","))
}

func TestImportsOutlastALeaderThatKnowsNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		consul := &importingConsul{names: []string{"API"}}
		m, err := NewMirror(inProcessConfig(consul), NewStore(), Options{})
		if err != nil {
			t.Fatal(err)
		}
		list := &importList{mirror: m, peer: "east"}
		expect := func(step string, told []string, want ...string) {
			t.Helper()
			if got := list.refresh(t.Context(), told); !slices.Equal(got, want) {
				t.Errorf("%s: got %q, want %q", step, got, want)
			}
			time.Sleep(2 * lookupPollEvery)
		}
		expect("at the start, with the peer away", nil, "api")
		expect("before the catalog has a new one", []string{"db", "api"}, "api", "db")
		consul.names = []string{"api", "db"}
		expect("under a new leader", nil, "api", "db")
		if got := list.trustDomain(t.Context()); got != "told.consul" {
			t.Errorf("the trust domain is %q", got)
		}
		consul.names = []string{"db"}
		expect("after an export has ended", []string{"db"}, "db")
	})
}

func TestTheFirstSyncWaitsForThePeeringsOnlyIfTheyMatter(t *testing.T) {
	const outage = time.Minute
	for name, c := range map[string]struct {
		status           int
		exports, imports string
		waits            bool
	}{
		"with exports":               {500, `[{"Kind": "exported-services", "Name": "default"}]`, "[]", true},
		"with imports":               {429, "[]", `[{"Name": "api", "ConnectedWithProxy": true}]`, true},
		"with neither":               {500, "[]", "[]", false},
		"behind a proxy's allowlist": {403, `[{"Kind": "exported-services", "Name": "default"}]`, "[]", false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				consul := &quietConsul{self: "{}"}
				consul.setVersions("1.14.5")
				started := time.Now()
				store, stop := startMirror(t, inProcessConfig(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					switch {
					case r.URL.Path == "/v1/peerings" && time.Since(started) < outage:
						http.Error(w, "a fault", c.status)
					case r.URL.Path == "/v1/peerings":
						fmt.Fprint(w, "[]")
					case r.URL.Path == "/v1/internal/acl/authorize":
						fmt.Fprint(w, `[{"Allow": true}]`)
					case r.URL.Path == "/v1/config/exported-services" && !r.URL.Query().Has("index"):
						w.Header().Set("X-Consul-Index", "1")
						w.Header().Set("X-Consul-LastContact", "0")
						fmt.Fprint(w, c.exports)
					case r.URL.Path == "/v1/internal/ui/services":
						w.Header().Set("X-Consul-LastContact", "0")
						fmt.Fprint(w, c.imports)
					default:
						consul.ServeHTTP(w, r)
					}
				})))
				defer stop()
				waited, known := time.Since(started) >= outage, store.View().Reader().Peerings().Known()
				if waited != c.waits || known != c.waits {
					t.Errorf("it has waited: %t, and knows the peerings: %t", waited, known)
				}
			})
		})
	}
}
