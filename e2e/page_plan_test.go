package e2e

import (
	"os"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	h "github.com/xds/xds/e2e/harness"
)

func TestThePagePlansAChange(t *testing.T) {
	need(t, "chromium")
	m := startPlain(t)
	m.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"api": h.FreePort(t), "billing": h.FreePort(t)}})
	m.Sidecar(h.Service{Name: "api", App: h.TCPApp(t, "api")})
	m.Sidecar(h.Service{Name: "billing", App: h.TCPApp(t, "billing")})
	m.RegisterService(h.Service{Name: "post"}, h.FreePort(t))
	m.Intend("billing", "web deny")
	front := startPageFront(t, m)
	b := openURL(t, front.url+"#/plan")
	plan := func() { b.click("#make-plan") }
	plan()
	b.see("#plan .error", "paste an entry")

	// A mistake names its line.
	b.fill("#text", `Kind = "service-defaults"`+kb.Enter+`Name = = "api"`)
	plan()
	b.see("#plan .error", "No plan was made", "pasted:2")

	// Pasted text and a deletion, by keyboard.
	const deny = `{"Kind": "service-intentions", "Name": "api", "Sources": [{"Name": "web", "Action": "deny"}]}`
	b.fill("#text", deny)
	b.tabTo("deletions")
	b.press("service-intentions/billing")
	b.tabTo("make-plan")
	b.press(kb.Enter)
	b.see("#plan #calls", "would stop web api", "would start web billing")
	b.see("#edits", "created service-intentions/api pasted", "deleted service-intentions/billing")
	b.see("#plan", "Made on ", "less than a minute ago")
	b.expect(greenIn(".verdict"), "")

	// An edit takes the plan away, and so it does one that is still on its way.
	b.click("#diff")
	b.see("#plan", "The form has changed")
	b.never("#plan", "would start")
	release := front.delay("v1/plan", plan)
	b.expect(textOf("#plan"), "Planning…")
	b.fill("#deletions", "")
	plan()
	b.see("#plan #calls", "would stop web api")
	release()
	front.awaitNextPoll()
	b.click("#proxies summary")
	b.see("#proxies .diff ins", "+")

	// A reload keeps the form, but not its plan.
	b.do(chromedp.Reload())
	b.await(firstOf("#text")+"?.value", deny)
	b.expect(textOf("#plan"), "")

	// A registration, on a node that the form names.
	b.fill("#text", `service { name = "mail" port = 1 connect { sidecar_service { proxy { config { protocl = "tcp" } } } } }`)
	b.fill("#node", m.Node+kb.Enter)
	b.see("#new", "Problems that would appear 1", `did you mean "protocol"?`)
	b.see("#proxies", "mail-sidecar-proxy on node-1")

	// Several files. Only a call that works has traffic to shift.
	m.Intend("billing", "web allow")
	b.visit("calls")
	b.await(labelsOf(".call"), "web to billing: works")
	b.back()
	b.fill("#text", "")
	defaults := h.WriteFile(t, "defaults.hcl", "\ufeffKind = \"service-defaults\"\r\nName = \"api\"\r\nProtocol = \"http\"\r\n")
	resolver := h.WriteFile(t, "resolver.hcl", "Kind = \"service-resolver\"\nName = \"billing\"\nRedirect { Service = \"post\" }")
	splitter := h.WriteFile(t, "<b>.hcl", "Kind = \"service-splitter\"\nName = \"api\"\nSplits = [{ Weight = 10 }]")
	b.do(chromedp.SetUploadFiles(chromedp.CSS("#files"), []string{defaults, resolver, splitter}))
	b.see(".files", "defaults.hcl", "resolver.hcl", "<b>.hcl")
	plan()
	b.see("#edits", "refused service-splitter/api <b>.hcl", "100")
	b.click(`[aria-label="Remove <b>.hcl"]`)
	plan()
	b.see("#edits", "Edits 2", "created service-defaults/api defaults.hcl")
	b.see("#shifts", `100% "billing" 100% "post"`)
	b.see("#proxies", "web-sidecar-proxy", "drain")
	b.do(chromedp.EmulateViewport(360, 740))
	b.click("#proxies summary")
	b.see("#proxies .diff", "@@")
	b.expectNothingCutOff()

	// No plan is made of what a file held when it was chosen.
	h.Check(t, os.Remove(resolver))
	plan()
	b.see("#plan .error", "resolver.hcl: it has changed or cannot be read")
}
