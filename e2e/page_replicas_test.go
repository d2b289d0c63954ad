package e2e

import (
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestThePageCoversTheReplicasAndNamesOneThatIsDown(t *testing.T) {
	need(t, "chromium")
	other := startPlain(t)
	web := other.Sidecar(h.Service{Name: "web", App: h.TCPApp(t, "web")})
	b := openPage(t, other.WithXDS(binary, "--replicas", other.XDS.Admin))
	b.see("#replicas-tile", "2 ready")
	b.expect(textOf("#notices p"), "")

	b.visit("replicas")
	b.see("#replicas", "this server", other.XDS.Admin)
	b.follow("#replicas", "1")
	b.follow("#proxies", web.ID)
	b.see("#state", "serving", "Replica "+other.XDS.Admin, "Certificate expires in ")
	b.see("#clusters", "local_app")

	other.XDS.Kill()
	b.see("#state", "absent", "not connected to a replica that answered")
	for _, view := range []string{"", "search", "services", "calls", "proxies", "problems", "peers", "explain", "plan", "replicas"} {
		b.visit(view)
		b.see("#notices p", "1 replica did not answer", other.XDS.Admin)
	}
	b.see("#replicas", "not answering", "unknown")
}
