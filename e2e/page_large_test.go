package e2e

import (
	"fmt"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

func TestThePageStaysSmallWithAThousandServices(t *testing.T) {
	need(t, "chromium")
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{})
	for host := range 100 {
		node := fmt.Sprint("host-", host)
		operations := api.TxnOps{{Node: &api.NodeTxnOp{Verb: api.NodeSet, Node: api.Node{Node: node, Address: "127.0.0.1"}}}}
		for n := range 50 {
			app := fmt.Sprint("app-", host*10+n/5)
			operations = append(operations, &api.TxnOp{Service: &api.ServiceTxnOp{Verb: api.ServiceSet, Node: node, Service: api.AgentService{
				Kind: api.ServiceKindConnectProxy, ID: fmt.Sprintf("proxy-%d-%d-x", host, n), Service: app + "-proxy", Port: 1000 + n,
				Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: app},
			}}})
		}
		written, response, _, err := consul.Client.Txn().Txn(operations, nil)
		if h.Check(t, err); !written {
			t.Fatal(response.Errors[0].What)
		}
	}
	// A transaction drops upstreams, so one proxy of each caller is written again.
	for app := range 300 {
		id := fmt.Sprintf("proxy-%d-%d-x", app/10, app%10*5)
		catalogSidecar(t, consul, fmt.Sprint("host-", app/10), id, fmt.Sprint("app-", app),
			"app-999", fmt.Sprint("app-", app+1), fmt.Sprint("app-", app+300), fmt.Sprint("app-", app+600))
	}
	consul.Intend("app-999", "app-250 deny")
	b := openPage(t, consul.WithXDS(binary))
	expectSmall := func() {
		t.Helper()
		b.expect(allOf("*")+".length < 2000", "true")
	}

	b.see(".tiles", "Services 1,000", "Calls 1,200", "1 denied", "Proxies 5,000")
	expectSmall()
	b.follow("#calls-tile", "1 denied")
	b.see("#calls", "1 of 1,200 match", "denied app-250 app-999")

	b.follow("#calls", "app-999")
	b.see("#callers", "Callers 300", "1 to 8 of 300", "1 denied")
	expectSmall()
	b.fill("#callers input", "app-277")
	b.see("#callers", "1 of 300 match", "app-277")

	b.visit("proxies")
	b.see("#proxies", "1 to 50 of 5,000")
	expectSmall()
	b.click(`[aria-label="Next page"]`)
	b.see("#proxies", "51 to 100 of 5,000")
	b.do(chromedp.Reload())
	b.see("#proxies", "51 to 100 of 5,000")
	b.visit("proxies", "proxies.page", "999")
	b.see("#proxies", "4,951 to 5,000 of 5,000")

	// The driver types the slash although the page has taken that key.
	b.press("/" + kb.Backspace + "PROXY-77-7-x")
	b.see("#proxies", "1 of 5,000 match", "host-77")
	b.visit("explain")
	b.see("h1", "Explain")
	expectSmall()
}
