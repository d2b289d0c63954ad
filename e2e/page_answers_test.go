package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	h "github.com/xds/xds/e2e/harness"
)

// pageFront serves the admin port under a path prefix, and can interfere with requests.
type pageFront struct {
	t     *testing.T
	url   string
	admin http.Handler
	// meddler takes the requests in place of admin.
	meddler atomic.Pointer[http.HandlerFunc]
}

func startPageFront(t *testing.T, m *h.Mesh) *pageFront {
	const prefix = "/tools/xds"
	admin := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: m.XDS.Admin})
	admin.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	f := &pageFront{t: t, admin: admin}
	f.passAll()
	server := httptest.NewServer(http.StripPrefix(prefix, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		(*f.meddler.Load())(w, r)
	})))
	t.Cleanup(server.Close)
	f.url = server.URL + prefix + "/"
	return f
}

func (f *pageFront) passAll() { f.meddle("", f.admin.ServeHTTP) }

// meddle gives a handler the requests whose URL holds a text, in place of the last such handler.
func (f *pageFront) meddle(text string, handler http.HandlerFunc) {
	f.meddler.Store(new(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.Contains(r.URL.String(), text) {
			handler(w, r)
		} else {
			f.admin.ServeHTTP(w, r)
		}
	})))
}

// delay has ask cause a request whose URL holds a text, and keeps it from its answer until release.
func (f *pageFront) delay(text string, ask func()) (release func()) {
	var arrived atomic.Bool
	var answered sync.WaitGroup
	released := make(chan struct{})
	f.meddle(text, func(w http.ResponseWriter, r *http.Request) {
		answered.Add(1)
		defer answered.Done()
		arrived.Store(true)
		<-released
		f.admin.ServeHTTP(w, r)
	})
	release = sync.OnceFunc(func() {
		close(released)
		answered.Wait()
	})
	f.t.Cleanup(release)
	ask()
	f.await("a request for "+text, arrived.Load)
	f.passAll()
	return release
}

func (f *pageFront) await(what string, isDone func() bool) {
	f.t.Helper()
	h.Eventually(f.t, what, func() error {
		if !isDone() {
			return errors.New("it has not come")
		}
		return nil
	})
}

// awaitNextPoll returns once the page has had the time to show what it has been sent.
func (f *pageFront) awaitNextPoll() {
	f.delay("v1/status", func() {})()
}

func TestThePageNeverShowsAnAnswerToAnotherQuestion(t *testing.T) {
	need(t, "chromium")
	m := startPlain(t)
	m.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"api": h.FreePort(t), "billing": h.FreePort(t)}})
	m.Sidecar(h.Service{Name: "api", App: h.TCPApp(t, "api")})
	m.RegisterService(h.Service{Name: "billing"}, h.FreePort(t))
	m.Intend("billing", "web deny")
	front := startPageFront(t, m)
	b := openURL(t, front.url+"#/explain?source=web&destination=api")
	const works = "Nothing in the mesh stands in the way"
	b.see("#explanation", works)

	// The answer goes at the first key, and does not come back while the next is on its way.
	b.fill("#destination", "billing")
	b.see("main", "The question has changed")
	b.expect(firstOf("#explanation"), "null")
	release := front.delay("destination=billing", func() { b.press(kb.Enter) })
	b.expect(textOf("#explanation"), "web → billing Loading the explanation…")
	release()
	b.see("#explanation", "This call fails")

	// Nor does an answer that is overtaken by a later one.
	b.never("#explanation", works)
	release = front.delay("destination=api", func() { b.fill("#destination", "api"+kb.Enter) })
	b.fill("#destination", "billing"+kb.Enter)
	b.see("#explanation", "This call fails")
	release()
	front.awaitNextPoll()

	b.fill("#source", "nobody"+kb.Enter)
	b.see("#explanation .error", `"nobody"`)
	b.expect(firstOf(".verdict"), "null")

	b.visit("service", "name", "web")
	b.see("#proxies", "web-sidecar-proxy")
	release = front.delay("name=api", func() { b.follow("#callees", "api") })
	b.expect(textOf("main"), "SERVICE api Loading this service…")
	release()
	b.see("#proxies", "api-sidecar-proxy")
}

func TestThePageTellsLoadingFailedStaleAndEmptyApart(t *testing.T) {
	need(t, "chromium")
	m := startPlain(t)
	front := startPageFront(t, m)
	var b browser
	release := front.delay("v1/status", func() { b = openURL(t, front.url+"#/problems") })
	b.see("main", "Loading the Problems")
	b.expect(firstOf("#problems"), "null")
	release()
	b.see("#problems", "No Problem is known")

	m.Sidecar(h.Service{Name: "web", Proxy: "Config: {protocl: tcp}"})
	b.see("#problems", "protocl")
	b.never("main", "No Problem")
	b.fill("#search", "zebra")
	b.see("#problems", "0 of 1 match")
	b.back()

	front.meddle("v1/status", func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "<html>", http.StatusBadGateway) })
	b.see("#notices p", "may be out of date", "502", "It is from ")
	b.see("#problems", "protocl")
	b.do(chromedp.Reload())
	b.see("main .error", "Cannot show the Problems", "502")
	b.expect(firstOf("#problems"), "null")
	front.passAll()
	b.see("#problems", "protocl")
	b.expect(textOf("#notices p"), "")

	// A server that hangs sends no error. The page's clock is put forward, to spare the wait.
	release = front.delay("v1/status", func() {})
	b.value("Date.now = (now => () => now() + 15000)(Date.now)")
	b.see("#notices p", "may be out of date", "the next answer has not come")
	release()
	b.await(textOf("#notices p")+` === ""`, "true")

	// What the server cannot see is not green either. Only a real peer would give that, so the map is made up.
	front.meddle("v1/map", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"services": [], "calls": [{"source": "a", "destination": "b", "state": "allowed"},
			{"source": "a", "destination": "c", "state": "allowed", "unseen": true}]}`)
	})
	b.visit("calls")
	b.await(labelsOf(".call"), "a to c: uncertain,a to b: works")
	b.expect(greenIn(".call .badge"), "a to b: works")
	front.passAll()

	// A service that has gone is not shown as it last was.
	b.visit("service", "name", "nowhere")
	b.see("main .error", "Cannot show this service", `"nowhere"`)
	m.RegisterService(h.Service{Name: "nowhere"}, h.FreePort(t))
	b.see("#proxies", "nowhere-sidecar-proxy")
	m.Deregister("nowhere-sidecar-proxy", "nowhere")
	b.see("main .error", "Cannot show this service")
}
