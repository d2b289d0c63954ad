package identity

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/identity/consultest"
)

func isDenied(err error) bool {
	_, denied := errors.AsType[*DeniedError](err)
	return denied
}

func TestOpening(t *testing.T) {
	run(t, "an empty token goes on as anonymous, never as ours", func(w *world) {
		w.consul.SetToken("anonymous", consultest.Token{Accessor: anonymousAccessor, Reads: []string{"db"}})
		for _, secret := range []string{"", " \t"} {
			h := w.open(secret)
			w.expectReads(h, map[string]bool{"db": true, "web": false})
			if _, err := h.ActAs(h.ctx, "web", func() {}); !isDenied(err) || !strings.Contains(err.Error(), "no token was sent") {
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
		const late = tokenPatience - 2*time.Second
		started := time.Now()
		time.AfterFunc(late, func() { w.grant("late") })
		w.open("late")
		if took := time.Since(started); took > late+time.Second {
			w.Errorf("it took %s", took)
		}
	})
	run(t, "a token that never appears is refused after ten seconds", func(w *world) {
		started := time.Now()
		_, err := w.tryOpen("unknown")
		if took := time.Since(started); !errors.Is(err, ErrUnknownToken) || took < 10*time.Second || took > 11*time.Second {
			w.Errorf("got %v after %s", err, took)
		}
	})
	run(t, "a token that is no header value is refused without asking", func(w *world) {
		if _, err := w.tryOpen("a\nb"); !errors.Is(err, ErrUnknownToken) || len(w.consul.Calls("/")) > 0 {
			w.Errorf("got %v after the calls %v", err, w.consul.Calls("/"))
		}
	})
	run(t, "a token that lacks rights is refused at once, and gets no leaf", func(w *world) {
		w.grant("secret", "db")
		h, started := w.open("secret"), time.Now()
		_, err := h.ActAs(h.ctx, "web", func() {})
		if !isDenied(err) || time.Since(started) > 0 || len(w.consul.Calls(leafPath)) > 0 {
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
		if h := w.open("whatever"); h.Scope() != "" || w.leafOf(h, "web").KeyPEM == "" {
			w.Errorf("got the scope %q, or no key", h.Scope())
		}
	}, func(c *api.Config) { c.Token = "" })
	run(t, "an agent without ACLs is not believed while we have a token", func(w *world) {
		w.consul.DisableACLs()
		if one, two := w.open("one").Scope(), w.open("two").Scope(); one == "" || one == two {
			w.Errorf("got the scopes %q and %q", one, two)
		}
	})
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
		first, second, other := w.open("one"), w.open("one"), w.open("two")
		w.consul.DeleteToken("one")
		w.pass(DefaultRecheck)
		if !errors.Is(first.ended(), ErrUnknownToken) || !errors.Is(second.ended(), ErrUnknownToken) || other.ended() != nil {
			w.Errorf("they ended with %v, %v and %v", first.ended(), second.ended(), other.ended())
		}
		if _, err := w.tryOpen("one"); !errors.Is(err, ErrUnknownToken) {
			w.Errorf("opening it again gave %v", err)
		}
	})
	run(t, "losing a service ends only the sessions that act as it", func(w *world) {
		w.grant("both", "web", "db")
		web, db := w.open("both"), w.open("both")
		w.actAs(web, "web")
		w.actAs(db, "db")
		w.grant("both", "db")
		w.pass(DefaultRecheck)
		if !isDenied(web.ended()) || db.ended() != nil {
			w.Errorf("web ended with %v and db with %v", web.ended(), db.ended())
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

func TestScopes(t *testing.T) {
	run(t, "a service that one listing missed is asked about again", func(w *world) {
		w.grant("web")
		var caughtUp atomic.Bool
		w.intercept = func(answer http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path != listPath || caughtUp.Load() {
				return false
			}
			_, _ = answer.Write([]byte(`{"web": []}`))
			return true
		}
		h := w.open("web")
		w.pass(0)
		w.expectReads(h, map[string]bool{"web": true, "db": false})
		caughtUp.Store(true)
		w.pass(confirmDenialAfter)
		w.expectReads(h, map[string]bool{"db": true})
	})
	run(t, "tokens with equal rights share a scope and one listing", func(w *world) {
		for _, service := range []string{"web", "db"} {
			w.consul.SetToken(service, consultest.Token{Accessor: service, Identity: service, Reads: everything})
		}
		if web, db := w.open("web"), w.open("db"); web.Scope() != db.Scope() {
			w.Errorf("got the scopes %q and %q", web.Scope(), db.Scope())
		}
		if w.pass(time.Second); len(w.consul.Calls(listPath)) != 1 {
			w.Errorf("got the listings %v", w.consul.Calls(listPath))
		}
	})
	run(t, "tokens with other policies do not", func(w *world) {
		w.grant("wide")
		w.consul.SetToken("narrow", consultest.Token{Accessor: "narrow", Policy: "narrow", Reads: []string{"web"}})
		wide, narrow := w.open("wide"), w.open("narrow")
		w.expectReads(wide, map[string]bool{"web": true, "db": true})
		w.expectReads(narrow, map[string]bool{"web": true, "db": false})
	})
	run(t, "a new service is judged at once", func(w *world) {
		w.consul.SetToken("t", consultest.Token{Accessor: "t", Policy: "p", Reads: []string{"open"}})
		h := w.open("t")
		w.register("open")
		w.register("closed")
		w.pass(0)
		w.expectReads(h, map[string]bool{"open": true, "closed": false})
	})
	run(t, "an edited policy narrows a live scope", func(w *world) {
		w.grant("t")
		h := w.open("t")
		w.consul.SetToken("t", consultest.Token{Accessor: "id-of-t", Policy: "t", Reads: []string{"web"}})
		w.pass(DefaultRecheck)
		w.check(h.ended())
		w.expectReads(h, map[string]bool{"web": true, "db": false})
	})
	run(t, "a token that was widened does not widen its old scope", func(w *world) {
		narrow := consultest.Token{Accessor: "t", Policy: "narrow"}
		w.consul.SetToken("t", narrow)
		h := w.open("t")
		w.consul.SetToken("t", consultest.Token{Accessor: "t", Policy: "wide", Reads: everything})
		w.register("new")
		w.pass(0)
		if allowed, _ := w.store.View().Reader().MayRead(h.Scope(), "", "new"); allowed || !errors.Is(h.ended(), ErrRightsChanged) {
			w.Errorf("allowed is %t, and the session ended with %v", allowed, h.ended())
		}
	})
	run(t, "a scope goes on when some of its tokens are deleted", func(w *world) {
		var last holder
		for _, secret := range strings.Split("abcdefghijklmnopqrstuvwxyz", "") {
			w.consul.SetToken(secret, consultest.Token{Accessor: secret, Policy: "shared", Reads: everything})
			if last = w.open(secret); secret != "z" {
				w.consul.DeleteToken(secret)
			}
		}
		w.register("new")
		w.pass(0)
		w.check(last.ended())
		w.expectReads(last, map[string]bool{"new": true})
	})
	run(t, "a scope is forgotten with its last session", func(w *world) {
		w.grant("t")
		first, second := w.open("t"), w.open("t")
		first.Close()
		w.expectReads(second, map[string]bool{"web": true})
		second.Close()
		if _, known := w.store.View().Reader().MayRead(second.Scope(), "", "web"); known {
			w.Error("the catalog still has its rights")
		}
	})
}

func TestOperators(t *testing.T) {
	run(t, "an outage admits only those who were admitted before", func(w *world) {
		w.consul.SetToken("op", consultest.Token{Accessor: "op", Policy: "op", Reads: everything, Writes: everything})
		w.check(w.authority.MayOperate(w.Context(), "op"))
		w.consul.FailWith(http.StatusInternalServerError)
		w.pass(2 * DefaultRecheck)
		w.check(w.authority.MayOperate(w.Context(), "op"))
		if w.authority.MayOperate(w.Context(), serverToken) == nil {
			w.Error("a token that was never checked is admitted")
		}
		w.consul.FailWith(0)
		w.consul.DeleteToken("op")
		if w.authority.MayOperate(w.Context(), "op") == nil {
			w.Error("a deleted token is admitted")
		}
		w.consul.FailWith(http.StatusInternalServerError)
		if w.authority.MayOperate(w.Context(), "op") == nil {
			w.Error("a token that was refused is admitted in the next outage")
		}
	})
}
