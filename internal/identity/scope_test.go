package identity

import (
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xds/xds/internal/identity/consultest"
	"github.com/xds/xds/internal/mesh"
)

func TestScopes(t *testing.T) {
	run(t, "a service that one listing missed is asked about again", func(w *world) {
		w.grant("web")
		var caughtUp atomic.Bool
		w.intercept.Store(new(interceptor(func(answer http.ResponseWriter, r *http.Request) bool {
			if r.URL.Path != listPath || caughtUp.Load() {
				return false
			}
			_, _ = answer.Write([]byte(`{"web": []}`))
			return true
		})))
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
		web := w.open("web")
		db := w.open("db")
		if web.Scope() != db.Scope() {
			w.Errorf("got the scopes %q and %q", web.Scope(), db.Scope())
		}
		w.pass(time.Second)
		if len(w.consul.Calls(listPath)) != 1 {
			w.Errorf("got the listings %v", w.consul.Calls(listPath))
		}
	})
	run(t, "tokens with other policies do not", func(w *world) {
		w.grant("wide")
		w.consul.SetToken("narrow", consultest.Token{Accessor: "narrow", Policy: "narrow", Reads: []string{"web"}})
		wide := w.open("wide")
		narrow := w.open("narrow")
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
		allowed, _ := w.store.View().Reader().MayRead(h.Scope(), mesh.Local("new"))
		if allowed || !errors.Is(h.ended(), ErrRightsChanged) {
			w.Errorf("allowed is %t, and the session ended with %v", allowed, h.ended())
		}
	})
	run(t, "a scope goes on when some of its tokens are deleted", func(w *world) {
		var last holder
		for _, secret := range strings.Split("abcdefghijklmnopqrstuvwxyz", "") {
			w.consul.SetToken(secret, consultest.Token{Accessor: secret, Policy: "shared", Reads: everything})
			last = w.open(secret)
			if secret != "z" {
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
		first := w.open("t")
		second := w.open("t")
		first.Close()
		w.expectReads(second, map[string]bool{"web": true})
		second.Close()
		_, known := w.store.View().Reader().MayRead(second.Scope(), mesh.Local("web"))
		if known {
			w.Error("the catalog still has its rights")
		}
	})
}
