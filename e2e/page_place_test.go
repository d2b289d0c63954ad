package e2e

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	h "github.com/xds/xds/e2e/harness"
)

func TestThePageKeepsYourPlace(t *testing.T) {
	need(t, "chromium")
	m := startPlain(t)
	for n := range 60 {
		catalogSidecar(t, m.Consul, "far", fmt.Sprint("p", n), fmt.Sprintf("app-%02d", n), "db")
	}
	catalogSidecar(t, m.Consul, "far", "db", "db")
	b := openPage(t, m)
	b.see("#services", "Services 61")
	added := 0
	update := func() {
		t.Helper()
		added++
		catalogSidecar(t, m.Consul, "far", fmt.Sprint("new", added), fmt.Sprint("new-", added))
		b.see("nav", fmt.Sprint("Services ", 61+added), fmt.Sprint("Proxies ", 61+added))
	}

	// All the keys of a search make one history entry.
	entries, err := strconv.Atoi(b.value("history.length"))
	h.Check(t, err)
	b.fill("#search", "app-17")
	b.see("#services", "1 of 61 match")
	b.expect("history.length", strconv.Itoa(entries+1))
	b.follow("#services", "app-17")
	b.click("#callees .call")
	b.see("#explanation", "app-17 → db")
	b.back()
	b.await(firstOf("#explanation"), "null")
	b.see("h1", "app-17")
	b.back()
	b.see("#services", "1 of 61 match")
	b.do(chromedp.Reload())
	b.see("#services", "1 of 61 match")
	b.expect(firstOf("#search")+".value", "app-17")
	b.back()
	b.see("h1", "Overview")
	b.expect(firstOf("#search")+".value", "")

	// An update leaves the caret and a half-typed filter alone.
	b.visit("services")
	b.fill("#services input", "ap-"+kb.ArrowLeft)
	update()
	b.press("p")
	b.expect("document.activeElement.value", "app-")
	b.see("#services", "60 of 62 match")

	// It leaves the scrolling and a selection alone, also when it moves the selected row.
	b.visit("calls")
	const row = `#calls tbody tr:nth-child(30) td:nth-child(2)`
	b.see(row, "app-29")
	b.value("scrollTo(0, 700), getSelection().selectAllChildren(" + firstOf(row) + ")")
	update()
	b.expect("scrollY", "700")
	b.value("window.rowOf = getSelection().anchorNode.parentNode")
	m.Intend("db", "app-29 deny")
	b.await("rowOf.rowIndex === 1", "true")
	b.expect("getSelection().toString().trim()", "app-29")

	// Back returns to where the list was scrolled, even if the view has to load first.
	b.visit("service", "name", "db")
	b.see("#proxies", "absent")
	b.value(firstOf("#proxies a") + ".scrollIntoView()")
	scrolled := b.value("scrollY")
	equal(t, "the view has been scrolled", scrolled != "0", true)
	b.follow("#proxies", "db")
	b.see("#state", "absent")
	b.expect("scrollY", "0")
	b.back()
	b.await("scrollY === "+scrolled, "true")

	// It leaves a question that has not been asked yet alone.
	b.visit("explain", "source", "app-01", "destination", "db")
	b.fill("#path", "/ord")
	update()
	b.press("ers" + kb.Enter)
	b.see("#explanation h2", "app-01 → db /orders")
	b.back()
	b.await(firstOf("#path")+`.value === ""`, "true")
}
