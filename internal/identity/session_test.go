package identity

import (
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/identity/consultest"
)

func TestOpening(t *testing.T) {
	run(t, "an empty token goes on as anonymous, never as ours", func(w *world) {
		w.consul.SetToken("anonymous", consultest.Token{Accessor: anonymousAccessor, Reads: []string{"db"}})
		for _, secret := range []string{"", " \t"} {
			h := w.open(secret)
			w.expectReads(h, map[string]bool{"db": true, "web": false})
			_, err := h.ActAs(h.ctx, "web", func() {})
			if !IsDenied(err) || !strings.Contains(err.Error(), "no token was sent") {
				w.Errorf("got %v, want a denial that says that no token was sent", err)
			}
		}
		for _, call := range w.consul.Calls("/") {
			if call.Secret != "anonymous" {
				w.Errorf("%s was called with the token %q", call.Path, call.Secret)
			}
		}
	})
	run(t, "a token that replicates late is accepted soon after", func(w *world) {
		const late = unknownTokenGrace - 2*time.Second
		started := time.Now()
		time.AfterFunc(late, func() { w.grant("late") })
		w.open("late")
		took := time.Since(started)
		if took > late+time.Second {
			w.Errorf("it took %s", took)
		}
	})
	run(t, "a token that never appears is refused after ten seconds", func(w *world) {
		started := time.Now()
		_, err := w.tryOpen("unknown")
		took := time.Since(started)
		if !errors.Is(err, ErrUnknownToken) || took < 10*time.Second || took > 11*time.Second {
			w.Errorf("got %v after %s", err, took)
		}
	})
	run(t, "a token that is no header value is refused without asking", func(w *world) {
		_, err := w.tryOpen("a\nb")
		if !errors.Is(err, ErrUnknownToken) || len(w.consul.Calls("/")) > 0 {
			w.Errorf("got %v after the calls %v", err, w.consul.Calls("/"))
		}
	})
	run(t, "a token that lacks rights is refused at once, and gets no leaf", func(w *world) {
		w.grant("secret", "db")
		h := w.open("secret")
		started := time.Now()
		_, err := h.ActAs(h.ctx, "web", func() {})
		if !IsDenied(err) || time.Since(started) > 0 || len(w.consul.Calls(leafPath)) > 0 {
			w.Errorf("got %v after %s and the calls %v", err, time.Since(started), w.consul.Calls(leafPath))
		}
	})
	run(t, "an outage is no refusal, however long", func(w *world) {
		w.grant("web")
		w.consul.FailWith(http.StatusInternalServerError)
		time.AfterFunc(time.Minute, func() { w.consul.FailWith(0) })
		w.expectReads(w.open("web"), map[string]bool{"db": true})
	})
	run(t, "without ACLs any token reads everything and gets a leaf", func(w *world) {
		w.consul.DisableACLs()
		h := w.open("whatever")
		if h.Scope() != "" || w.leafOf(h, "web").KeyPEM == "" {
			w.Errorf("got the scope %q, or no key", h.Scope())
		}
	}, func(c *api.Config) { c.Token = "" })
	run(t, "an agent without ACLs is not believed while its servers have them", func(w *world) {
		w.consul.DisableAgentACLs()
		w.grant("one")
		w.grant("two")
		one := w.open("one").Scope()
		two := w.open("two").Scope()
		if one == "" || one == two {
			w.Errorf("got the scopes %q and %q", one, two)
		}
	}, func(c *api.Config) { c.Token = "" })
	run(t, "closing twice harms no other session", func(w *world) {
		w.grant("web")
		first := w.open("web")
		first.Close()
		second := w.open("web")
		first.Close()
		w.expectReads(second, map[string]bool{"db": true})
	})
}

func TestRechecking(t *testing.T) {
	run(t, "a deleted token ends its sessions and no others", func(w *world) {
		w.grant("one")
		w.grant("two")
		first := w.open("one")
		second := w.open("one")
		other := w.open("two")
		w.consul.DeleteToken("one")
		w.pass(DefaultRecheck)
		bothEnded := errors.Is(first.ended(), ErrUnknownToken) && errors.Is(second.ended(), ErrUnknownToken)
		if !bothEnded || other.ended() != nil {
			w.Errorf("they ended with %v, %v and %v", first.ended(), second.ended(), other.ended())
		}
		_, err := w.tryOpen("one")
		if !errors.Is(err, ErrUnknownToken) {
			w.Errorf("opening it again gave %v", err)
		}
	})
	run(t, "losing a service ends only the sessions that act as it", func(w *world) {
		w.grant("both", "web", "db")
		web := w.open("both")
		db := w.open("both")
		w.actAs(web, "web")
		w.actAs(db, "db")
		w.grant("both", "db")
		w.pass(DefaultRecheck)
		if !IsDenied(web.ended()) || db.ended() != nil {
			w.Errorf("web ended with %v and db with %v", web.ended(), db.ended())
		}
	})
	run(t, "a service identity takes one question, and losing it ends the session", func(w *world) {
		token := consultest.Token{Accessor: "id", Identity: "web", Reads: everything, Writes: []string{"web"}}
		w.consul.SetToken("web", token)
		web := w.open("web")
		w.actAs(web, "web")
		const authorize = "/v1/internal/acl/authorize"
		before := len(w.consul.Calls(authorize))
		w.pass(3 * DefaultRecheck)
		if asked := len(w.consul.Calls(authorize)) - before; asked > 0 || web.ended() != nil {
			w.Errorf("its rights were asked for %d times, and it ended with %v", asked, web.ended())
		}
		token.Identity, token.Writes = "db", []string{"db"}
		w.consul.SetToken("web", token)
		w.pass(DefaultRecheck)
		if !IsDenied(web.ended()) {
			w.Errorf("it ended with %v", web.ended())
		}
	})
	run(t, "a policy beside a service identity can take its right away", func(w *world) {
		token := consultest.Token{Accessor: "id", Policy: "p", Identity: "web", Reads: everything, Writes: []string{"web"}}
		w.consul.SetToken("web", token)
		web := w.open("web")
		w.actAs(web, "web")
		token.Writes = nil
		w.consul.SetToken("web", token)
		w.pass(DefaultRecheck)
		if !IsDenied(web.ended()) {
			w.Errorf("it ended with %v", web.ended())
		}
	})
	run(t, "other policies ask for a new session, which has another scope", func(w *world) {
		w.grant("web")
		old := w.open("web")
		w.consul.SetToken("web", consultest.Token{Accessor: "id-of-web", Policy: "narrow", Reads: []string{"web"}})
		w.pass(DefaultRecheck)
		if !errors.Is(old.ended(), ErrRightsChanged) {
			w.Errorf("it ended with %v", old.ended())
		}
		w.expectReads(w.open("web"), map[string]bool{"web": true, "db": false})
	})
	run(t, "sessions outlast an outage, and are checked soon after it", func(w *world) {
		w.grant("web", "web")
		h := w.open("web")
		w.actAs(h, "web")
		w.consul.FailWith(http.StatusInternalServerError)
		w.consul.DeleteToken("web")
		w.pass(3 * DefaultRecheck)
		w.check(h.ended())
		w.expectReads(h, map[string]bool{"db": true})
		w.consul.FailWith(0)
		w.pass(5 * time.Second)
		if !errors.Is(h.ended(), ErrUnknownToken) {
			w.Errorf("it ended with %v", h.ended())
		}
	})
}
