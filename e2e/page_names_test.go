package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// sidecarIn returns the catalog's registration of a sidecar, which the agent would refuse for an odd name.
func sidecarIn(node, id, service string, upstreams ...string) *api.TxnOp {
	proxy := &api.AgentServiceConnectProxyConfig{DestinationServiceName: service}
	for i, name := range upstreams {
		proxy.Upstreams = append(proxy.Upstreams, api.Upstream{DestinationName: name, LocalBindPort: 9000 + i})
	}
	return &api.TxnOp{Service: &api.ServiceTxnOp{Verb: api.ServiceSet, Node: node, Service: api.AgentService{
		Kind: api.ServiceKindConnectProxy, ID: id, Service: service + "-proxy", Port: 1, Proxy: proxy,
	}}}
}

// registerNode writes a node with its sidecars.
func registerNode(t *testing.T, consul *h.Consul, node string, sidecars ...*api.TxnOp) {
	t.Helper()
	operations := api.TxnOps{{Node: &api.NodeTxnOp{Verb: api.NodeSet, Node: api.Node{Node: node, Address: "127.0.0.1"}}}}
	written, response, _, err := consul.Client.Txn().Txn(append(operations, sidecars...), nil)
	if h.Check(t, err); !written {
		t.Fatal(response.Errors[0].What)
	}
}

func TestThePageTakesAnyNameInANarrowWindow(t *testing.T) {
	need(t, "chromium")
	m := startPlain(t)
	long := strings.Repeat("w", 200)
	names := []string{`<img src=x onerror="alert('x')">`, "a#b?c=d&name=e", "100%25 + a/../b", "__proto__", "left\u202ethgir", long}
	const node = "n#?&%/ <b>"
	registerNode(t, m.Consul, node, sidecarIn(node, "hub", "hub", names...))
	for _, name := range names {
		registerNode(t, m.Consul, node, sidecarIn(node, name+"!", name))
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
