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
	// Each service has five proxies. All call the next one, and 300 also call app-999.
	for host := range 100 {
		node := fmt.Sprint("host-", host)
		var sidecars []*api.TxnOp
		for n := range 50 {
			app := host*10 + n/5
			upstreams := []string{fmt.Sprint("app-", (app+1)%1000)}
			if app < 299 {
				upstreams = append(upstreams, "app-999")
			}
			sidecars = append(sidecars, sidecarIn(node, fmt.Sprintf("proxy-%d-%d-x", host, n), fmt.Sprint("app-", app), upstreams...))
		}
		registerNode(t, consul, node, sidecars...)
	}
	consul.Intend("app-999", "app-250 deny")
	b := openPage(t, consul.WithXDS(binary))
	expectSmall := func() {
		t.Helper()
		b.expect(allOf("*")+".length < 2000", "true")
	}

	b.see(".tiles", "Services 1,000", "Calls 1,299", "1 denied", "Proxies 5,000")
	expectSmall()
	b.follow("#calls-tile", "1 denied")
	b.see("#calls", "1 of 1,299 match", "denied app-250 app-999")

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
