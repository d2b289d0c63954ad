package e2e

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	h "github.com/xds/xds/e2e/harness"
)

// browser is a tab of Chromium. Its methods take JavaScript expressions, or CSS selectors where they say so.
type browser struct {
	t   *testing.T
	ctx context.Context
}

// recordFaults runs before the page's own scripts. What it records outlives a reload.
const recordFaults = `
	window.fault = (text) => { sessionStorage.faults = (sessionStorage.faults ?? "") + text + "\n" };
	addEventListener("error", (event) => fault(event.error?.stack ?? event.message));
	addEventListener("unhandledrejection", (event) => fault(event.reason?.stack ?? event.reason));
	addEventListener("securitypolicyviolation", (event) => fault("against " + event.violatedDirective));`

func openPage(t *testing.T, m *h.Mesh) browser { return openURL(t, "http://"+m.XDS.Admin) }

// openURL also checks, at cleanup, that the page threw no exception and kept to its security policy.
func openURL(t *testing.T, address string) browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath("chromium"),
		chromedp.WSURLReadTimeout(h.Patience), chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		// The browser may reach nothing but loopback.
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"), chromedp.Flag("no-proxy-server", true))
	ctx, quit := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(quit)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)
	b := browser{t, ctx}
	b.do(chromedp.EmulateViewport(1280, 800))
	_, err := chromedp.Call(ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{Source: recordFaults})
	h.Check(t, err)
	b.do(chromedp.Navigate(address))
	t.Cleanup(func() { b.expect(`sessionStorage.faults ?? ""`, "") })
	return b
}

func (b browser) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	h.Check(b.t, chromedp.Do(b.ctx, actions...))
}

func (b browser) value(expression string) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String(("+expression+"))"))
	h.Check(b.t, err)
	return text
}

func (b browser) expect(expression, want string) {
	b.t.Helper()
	equal(b.t, expression, b.value(expression), want)
}

// await waits until an expression's value holds all the parts.
func (b browser) await(expression string, parts ...string) {
	b.t.Helper()
	h.Eventually(b.t, fmt.Sprintf("%s to hold %q", expression, parts), func() error {
		got := b.value(expression)
		for _, part := range parts {
			if !strings.Contains(got, part) {
				return fmt.Errorf("it is %.2000q, at %s", got, b.value("location.hash"))
			}
		}
		return nil
	})
}

// see waits until the elements of a selector show all the parts.
func (b browser) see(selector string, parts ...string) {
	b.t.Helper()
	b.await(textOf(selector), parts...)
}

// never fails the test if a selector's elements show a text, now or at any moment until the page is reloaded.
func (b browser) never(selector, text string) {
	b.t.Helper()
	b.value(fmt.Sprintf(`(() => {
		const check = () => %s.includes(%[2]q) && fault("it showed " + %[2]q + " at " + location.hash);
		new MutationObserver(check).observe(document, {subtree: true, childList: true, characterData: true});
		check();
	})()`, textOf(selector), text))
}

func allOf(selector string) string {
	return fmt.Sprintf("[...document.querySelectorAll(%q)]", selector)
}

func firstOf(selector string) string { return fmt.Sprintf("document.querySelector(%q)", selector) }

// textOf is what the elements of a selector show, with one space for each run of white space.
func textOf(selector string) string {
	return allOf(selector) + `.map(found => found.innerText).join(" ").replace(/\s+/g, " ")`
}

func labelsOf(selector string) string { return allOf(selector) + ".map(found => found.ariaLabel)" }

const focusedName = `(focused => focused.ariaLabel || focused.id || focused.innerText)(document.activeElement)`

// visit goes to a view, as by the address bar. Parameters are names and values in turn.
func (b browser) visit(view string, parameters ...string) {
	b.t.Helper()
	query := url.Values{}
	for i := 0; i < len(parameters); i += 2 {
		query.Set(parameters[i], parameters[i+1])
	}
	b.value(fmt.Sprintf("location.hash = %q", strings.TrimSuffix("#/"+view+"?"+query.Encode(), "?")))
}

// click waits for a selector's element, and clicks it with the mouse.
func (b browser) click(selector string) {
	b.t.Helper()
	b.await(firstOf(selector)+" !== null", "true")
	b.do(chromedp.Click(chromedp.CSS(selector)))
}

// follow activates the link with exactly that text, inside a selector's element.
func (b browser) follow(selector, text string) {
	b.t.Helper()
	link := fmt.Sprintf("%s.find(link => link.textContent === %q)", allOf(selector+" a"), text)
	b.await(link+" !== undefined", "true")
	b.value(link + ".focus()")
	b.press(kb.Enter)
}

func (b browser) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// fill types over what a selector's field holds.
func (b browser) fill(selector, keys string) {
	b.t.Helper()
	b.await(firstOf(selector)+" !== null", "true")
	b.value(fmt.Sprintf("(field => { field.focus(); field.select() })(%s)", firstOf(selector)))
	b.press(kb.Backspace + keys)
}

// tabTo presses Tab until the focus is on the element with that label, ID or text.
func (b browser) tabTo(name string) {
	b.t.Helper()
	for range 60 {
		if b.press(kb.Tab); b.value(focusedName) == name {
			return
		}
	}
	b.t.Fatalf("the Tab key does not reach %q", name)
}

func (b browser) back() {
	b.t.Helper()
	b.value("history.back()")
}

func (b browser) scheme(name string) (background string) {
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: name}}
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
	h.Check(b.t, err)
	return b.value("getComputedStyle(document.body).backgroundColor")
}

// greenIn is the text of those of a selector's elements whose colour is green.
func greenIn(selector string) string {
	return allOf(selector) + `.filter(found => {
		const [red, green, blue] = getComputedStyle(found).color.match(/\d+/g).map(Number);
		return green > red + 40 && green > blue + 40;
	}).map(found => found.closest("[aria-label]")?.ariaLabel ?? found.innerText)`
}

// expectNothingCutOff checks that nothing reaches out of the window or of its box, once the view has loaded.
func (b browser) expectNothingCutOff() {
	b.t.Helper()
	b.await(allOf(".loading")+".length === 0", "true")
	cutOff := allOf("html, #page *:not(input, textarea, .wire)") + `.filter(found =>
		found.getBoundingClientRect().right > innerWidth || (found.clientWidth > 0 && found.scrollWidth > found.clientWidth + 1)
	).map(found => found.tagName + "." + found.className)`
	equal(b.t, "what is cut off at "+b.value("location.hash"), b.value(cutOff), "")
}
