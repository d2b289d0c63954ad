package e2e

import (
	"context"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

var screenshot = flag.String("screenshot", "", "file for a picture of the web page, as in the README")

type browser struct {
	t   *testing.T
	ctx context.Context
}

func openPage(t *testing.T, m *h.Mesh) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"), chromedp.WindowSize(1280, 900),
		chromedp.WSURLReadTimeout(h.Patience), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		// The browser may reach nothing but loopback.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true))
	ctx, quit := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(quit)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b := browser{t, ctx}
	b.do(chromedp.Navigate("http://" + m.XDS.Admin))
	return b
}

func (b browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	h.Check(b.t, chromedp.Do(b.ctx, actions...))
}

func (b browser) value(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	h.Check(b.t, err)
	return text
}

func (b browser) await(expression, want string) {
	b.t.Helper()
	h.Eventually(b.t, expression+" to hold "+want, func() error {
		if got := b.value(expression); !strings.Contains(got, want) {
			return fmt.Errorf("it is %.2000q", got)
		}
		return nil
	})
}

func textOf(id string) string { return fmt.Sprintf("document.getElementById(%q).textContent", id) }

const callLabels = `[...document.querySelectorAll("#map [role=button]")].map(call => call.ariaLabel)`

func (b browser) tabTo(label string) {
	b.t.Helper()
	for range 30 {
		if b.do(chromedp.KeyEvent(kb.Tab)); b.value("document.activeElement.ariaLabel ?? document.activeElement.id") == label {
			return
		}
	}
	b.t.Fatalf("the Tab key does not reach %q", label)
}

func (b browser) scheme(name string) (background string) {
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: name}}
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
	h.Check(b.t, err)
	return b.value("getComputedStyle(document.body).backgroundColor")
}

func TestThePageFollowsTheMeshAndWorksByKeyboard(t *testing.T) {
	need(t, "chromium")
	m := start(t, h.ConsulOptions{ACL: true})
	m.Write(`{Kind: ingress-gateway, Name: ingress, Listeners: [{Port: %d, Services: [{Name: web}]}]}`, h.FreePort(t))
	m.Ingress("ingress", "")
	m.Sidecar(h.Service{Name: "web", App: h.TCPApp(t, "web"), Upstreams: map[string]int{"api": h.FreePort(t), "billing": h.FreePort(t), "search": h.FreePort(t)}})
	m.Sidecar(h.Service{Name: "api", App: h.TCPApp(t, "api"), Proxy: "Config: {protocl: tcp}"})
	m.Sidecar(h.Service{Name: "billing", App: h.TCPApp(t, "billing")})
	m.RegisterService(h.Service{Name: "search"}, h.FreePort(t))
	h.Check(t, m.Client.Agent().EnableServiceMaintenance("search-sidecar-proxy", ""))
	m.Intend("web", "ingress allow")
	m.Intend("api", "web allow")
	m.Intend("search", "web allow")

	b := openPage(t, m)
	b.await(textOf("notice"), "operator:read")
	b.tabTo("token")
	b.do(chromedp.KeyEvent(m.Token + kb.Enter))
	b.await(callLabels, "web to billing: denied,web to search: unhealthy,ingress to web: allowed,web to api: allowed")
	b.await(textOf("problems"), `did you mean "protocol"?`)
	b.await(textOf("summary"), "4 serving, 1 absent")
	b.tabTo("web to billing: denied")
	b.do(chromedp.KeyEvent(kb.Enter))
	b.await(textOf("explanation"), "consul intention create -allow -- web billing")
	equal(t, "the dark background", b.scheme("dark"), "rgb(13, 17, 23)")
	equal(t, "the light background", b.scheme("light"), "rgb(246, 248, 250)")
	if *screenshot != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		h.Check(t, err)
		h.Check(t, os.WriteFile(*screenshot, picture, 0o644))
	}

	m.Intend("billing", "web allow")
	b.await("document.activeElement.ariaLabel", "web to billing: allowed")
	b.await(textOf("explanation"), "Nothing in the mesh stands in the way")

	const markup = `<img src=x onerror=alert(1)>`
	m.Bootstrapped("--proxy-id", markup, "--token", m.Token)
	m.Write(`{Kind: service-intentions, Name: api, Sources: [{Name: %q, Action: deny}]}`, markup)
	b.await(textOf("proxies"), markup)
	b.await(callLabels, markup+" to api: denied")
	equal(t, "elements made from names", b.value(`document.querySelectorAll("img").length`), "0")
	equal(t, "requests to other hosts", b.value(`performance.getEntriesByType("resource").filter(r => !r.name.startsWith(location.origin)).length`), "0")

	m.XDS.Kill()
	b.await(textOf("notice"), "may be out of date")
}

func TestThePageStaysSmallWithFiveThousandProxies(t *testing.T) {
	need(t, "chromium")
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{})
	for group := range 100 {
		node := fmt.Sprint("host-", group)
		operations := api.TxnOps{{Node: &api.NodeTxnOp{Verb: api.NodeSet, Node: api.Node{Node: node, Address: "127.0.0.1"}}}}
		for n := range 50 {
			operations = append(operations, &api.TxnOp{Service: &api.ServiceTxnOp{Verb: api.ServiceSet, Node: node, Service: api.AgentService{
				Kind: api.ServiceKindConnectProxy, ID: fmt.Sprintf("proxy-%d-%d-x", group, n), Service: fmt.Sprintf("app-%d-proxy", group), Port: 1000 + n,
				Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: fmt.Sprint("app-", group)},
			}}})
		}
		consul.Intend(fmt.Sprint("app-", (group+1)%100), fmt.Sprint("app-", group, " allow"))
		written, response, _, err := consul.Client.Txn().Txn(operations, nil)
		if h.Check(t, err); !written {
			t.Fatal(response.Errors[0].What)
		}
	}
	b := openPage(t, consul.WithXDS(binary))
	b.await(textOf("range"), "1 to 50 of 5000")
	b.await(textOf("map-note"), "Showing 60 of 100 calls")
	equal(t, "the page has under 2,000 elements", b.value(`document.querySelectorAll("*").length < 2000`), "true")
	b.do(chromedp.Click("#next"))
	b.await(textOf("range"), "51 to 100 of 5000")
	// The driver types the slash although the page has taken that key.
	b.do(chromedp.KeyEvent("/" + kb.Backspace + "PROXY-77-7-x"))
	b.await(textOf("range"), "1 to 1 of 1")
	b.await(textOf("proxies"), "host-77")
}
