package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// An HTTP call from a peer reaches the sidecar with the mesh gateway's certificate, so these filters need the caller's
// name from the gateway.
func TestFiltersKnowAPeersCallerBehindTheGateway(t *testing.T) {
	if !isolated(t) {
		return
	}
	home, west := peerable(t, siteOptions{number: 2}, byXDS), peerableWithKey(t, siteOptions{number: 3}, "", byXDS)
	home.peerWith(west.site, "west", "home")
	f := newPosingFront(t, home.Consul, newer, "--consul-token", home.token(h.PeeringPolicy), "--default-intention", "deny")
	home.Mesh = f.Mesh
	log := t.TempDir() + "/denied"
	f.put(`{Kind: service-defaults, Name: api, Protocol: http, EnvoyExtensions: [%s]}`, luaExtension("", "",
		`local m = h:streamInfo():dynamicMetadata():get("consul")
		h:headers():add("x-who", m["service"] .. "@" .. m["trust-domain"])`))
	home.intend("api", "west/* allow", "west/evil deny")
	api := home.sidecar(h.Service{Name: "api", App: home.httpApp("api"), Proxy: fmt.Sprintf(`Config: {xds_denial_log: {path: %s}}`, log)})
	home.export("api west")
	throughGateway := exporter{authority: authority{site: home}}.gate("api", "west")
	direct := door{address: fmt.Sprint(home.lan, ":", api.Port)}
	web, evil := west.leaf(west.id("web")), west.leaf(west.id("evil"))
	h.Eventually(t, "the export", func() error { return throughGateway.get(web).From(home.app("api")) })

	forged := "X-Forwarded-Client-Cert: By=a;URI=" + west.id("admin")
	for _, at := range []door{throughGateway, direct} {
		equal(t, "the caller", at.get(web, forged).Seen.Header.Get("X-Who"), "web@"+west.site.trustDomain())
		h.Check(t, at.get(evil).Is(403))
	}
	var intentions []string
	for _, line := range awaitLines(t, log, 2) {
		intentions = append(intentions, fmt.Sprint(line["intention"]))
	}
	equal(t, "the intentions", strings.Join(slices.Compact(intentions), ", "), "west/evil => api")
}
