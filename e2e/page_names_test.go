package e2e

import (
	"fmt"
	"hash/crc32"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// catalogSidecar writes a sidecar straight to the catalog, which takes any name.
func catalogSidecar(t *testing.T, consul *h.Consul, node, id, service string, upstreams ...string) {
	t.Helper()
	proxy := &api.AgentServiceConnectProxyConfig{DestinationServiceName: service, LocalServicePort: 8080}
	for i, name := range upstreams {
		proxy.Upstreams = append(proxy.Upstreams, api.Upstream{DestinationName: name, LocalBindPort: 9000 + i})
	}
	// Consul cannot list the instances of every name that it takes.
	plainName := fmt.Sprint("proxy-", crc32.ChecksumIEEE([]byte(service)))
	_, err := consul.Client.Catalog().Register(&api.CatalogRegistration{Node: node, Address: "127.0.0.1", Service: &api.AgentService{
		Kind: api.ServiceKindConnectProxy, ID: id, Service: plainName, Port: 1, Proxy: proxy,
	}}, nil)
	h.Check(t, err)
}

func TestThePageTakesAnyNameInANarrowWindow(t *testing.T) {
	need(t, "chromium")
	m := startPlain(t)
	long := strings.Repeat("w", 200)
	names := []string{`<img src=x onerror="alert('x')">`, "a#b?c=d&name=e", "100%25 + a/../b", "__proto__", "left\u202ethgir", long}
	const node = "n#?&%/ <b>"
	catalogSidecar(t, m.Consul, node, "hub", "hub", names...)
	for _, name := range names {
		catalogSidecar(t, m.Consul, node, name+"!", name)
	}

	b := openPage(t, m)
	b.do(chromedp.EmulateViewport(360, 740))
	b.see("#services", "Services 7")
	for _, name := range names {
		// A control character is spelled out, so that it turns no text around.
		shown := strings.ReplaceAll(name, "\u202e", `\u{202e}`)
		b.visit("service", "name", "hub")
		b.follow("#callees", shown)
		b.see(".centre", shown)
		b.expect(`new URLSearchParams(location.hash.split("?")[1]).get("name")`, name)
		b.click("#callers .call")
		b.see("#explanation .steps", "source")
		b.do(chromedp.Reload())
		b.see("#explanation h2", "hub → "+shown)
		b.expectNothingCutOff()
		b.expect(allOf("img, b")+".length", "0")

		b.follow("#proxies", shown+"!")
		b.see("#state", "ID "+shown+"!", "Node "+node)
		b.expectNothingCutOff()
		b.expect(allOf("img, b")+".length", "0")
	}

	b.fill("#search", names[1])
	b.see("#services", "1 of 7 match", names[1])
	for _, width := range []int64{360, 900, 1280} {
		b.do(chromedp.EmulateViewport(width, 740))
		for _, view := range []string{"", "search", "services", "calls", "proxies", "problems", "peers", "replicas", "explain", "plan"} {
			b.visit(view, "source", "hub", "destination", long)
			b.expectNothingCutOff()
		}
		b.visit("service", "name", "hub")
		b.see("#callees", long)
		b.expectNothingCutOff()
	}

	for _, nonsense := range []string{"#/__proto__", "#/%", "#nowhere"} {
		b.visit("")
		b.value(fmt.Sprintf("location.hash = %q", nonsense))
		b.see("h1", "No such view")
	}
}
