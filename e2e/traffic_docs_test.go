package e2e

import (
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestTheDocumentedTrafficKeysWork(t *testing.T) {
	m := start(t, h.ConsulOptions{Config: map[string]any{"node_meta": map[string]string{"zone": "a"}}})
	dir := t.TempDir()
	entry := h.WriteFile(t, "traffic.hcl", strings.ReplaceAll(documented(t, "traffic.md", "traffic.hcl"), "/var/log/envoy", dir))
	local.Run(t, h.Command("consul", "config", "write", "-http-addr", m.HTTP, entry))
	m.Sidecar(h.Service{Name: "api", App: h.HTTPApp(t, "api")})
	web := h.Request{Address: caller(t, m, "web", "api"), Path: "/login"}
	awaitStatus(t, web, 429)
	awaitAnswer(t, m, "explain web api", 0, `in the zone "a"`, "100 requests a second, 200 at once")
	awaitAnswer(t, m, "status", 0)
	m.Intend("api", "web deny")
	awaitStatus(t, web, 403)
	equal(t, "the intention", awaitLines(t, dir+"/denied.json", 1)[0]["intention"], any("web => api"))
}
