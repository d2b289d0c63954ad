package identity

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/xds/xds/internal/identity/consultest"
	"github.com/xds/xds/internal/mesh"
)

// failLeaves answers the next n requests for a leaf with an error.
func (w *world) failLeaves(n, status int, body string) {
	w.pass(0)
	w.intercept.Store(new(interceptor(func(response http.ResponseWriter, r *http.Request) bool {
		if !strings.HasPrefix(r.URL.Path, leafPath) || n == 0 {
			return false
		}
		n--
		http.Error(response, body, status)
		return true
	})))
}

func TestLeaves(t *testing.T) {
	run(t, "a leaf is shared by one token's sessions, and never between tokens", func(w *world) {
		for _, secret := range []string{"one", "two"} {
			w.consul.SetToken(secret, consultest.Token{Accessor: secret, Identity: "web", Writes: []string{"web"}})
		}
		one := w.leafOf(w.open("one"), "web")
		again := w.leafOf(w.open("one"), "web")
		two := w.leafOf(w.open("two"), "web")
		if one != again || one.KeyPEM == two.KeyPEM {
			w.Errorf("shared within a token: %t; between tokens: %t", one == again, one.KeyPEM == two.KeyPEM)
		}
		calls := w.consul.Calls(leafPath)
		if len(calls) != 2 || calls[0].Secret != "one" || calls[1].Secret != "two" {
			w.Errorf("got the calls %v, want one with each token", calls)
		}
	})
	run(t, "renewal follows the leaf's own life, with no polling before", func(w *world) {
		w.grant("web", "web")
		lease, renewed := w.actAs(w.open("web"), "web")
		for round := range 2 {
			old := *lease.Leaf()
			issued := time.Now()
			<-renewed
			age := time.Since(issued)
			if age < consultest.LeafLife/2 || age > consultest.LeafLife*9/10 || *lease.Leaf() == old {
				w.Errorf("it was renewed after %s", age)
			}
			calls := w.consul.Calls(leafPath)
			if len(calls) != round+2 {
				w.Errorf("got %d calls for %d leaves", len(calls), round+2)
			}
		}
	})
	run(t, "a new root renews the leaf within seconds, once", func(w *world) {
		w.grant("web", "web")
		lease, _ := w.actAs(w.open("web"), "web")
		w.pass(time.Minute)
		w.consul.RotateRoot()
		w.announceRoot()
		w.pass(5 * time.Second)
		w.check(mesh.ParseCertificates(lease.Leaf().CertPEM)[0].CheckSignatureFrom(mesh.ParseCertificates(w.consul.Root())[0]))
		w.pass(time.Minute)
		if len(w.consul.Calls(leafPath)) != 2 {
			w.Errorf("got the calls %v, want two", w.consul.Calls(leafPath))
		}
	})
	run(t, "a token that was narrowed gets no renewal", func(w *world) {
		w.grant("web", "web")
		h := w.open("web")
		w.actAs(h, "web")
		w.grant("web")
		w.consul.RotateRoot()
		w.announceRoot()
		w.pass(5 * time.Second)
		if !IsDenied(h.ended()) || len(w.consul.Calls(leafPath)) != 1 {
			w.Errorf("it ended with %v after the calls %v", h.ended(), w.consul.Calls(leafPath))
		}
	})
	run(t, "a busy signer holds back only the leaf", func(w *world) {
		w.grant("web", "web")
		h := w.open("web")
		w.failLeaves(5, http.StatusTooManyRequests, "rate limit reached")
		lease, renewed := w.actAs(h, "web")
		if lease.Leaf() != nil {
			w.Error("there is a leaf before any was signed")
		}
		<-renewed
		if lease.Leaf() == nil {
			w.Error("there is no leaf after the notification")
		}
	})
	run(t, "the signer's refusal overrules the agent's yes", func(w *world) {
		w.grant("web", "web")
		h := w.open("web")
		w.failLeaves(1, http.StatusForbidden, "Permission denied")
		_, err := h.ActAs(h.ctx, "web", func() {})
		if !IsDenied(err) {
			w.Errorf("got %v", err)
		}
	})
	run(t, "an outage keeps the old leaf, and renewal follows its end", func(w *world) {
		w.grant("web", "web")
		lease, _ := w.actAs(w.open("web"), "web")
		old := *lease.Leaf()
		w.pass(consultest.LeafLife * 59 / 100)
		w.consul.FailWith(http.StatusInternalServerError)
		w.pass(2 * time.Minute)
		if *lease.Leaf() != old {
			w.Error("the leaf changed during the outage")
		}
		w.consul.FailWith(0)
		w.pass(time.Second)
		if *lease.Leaf() == old {
			w.Error("the leaf was not renewed after the outage")
		}
	})
	run(t, "a stand-in for a leaf with hosts is renewed", func(w *world) {
		w.grant("edge", "edge")
		lease := w.open("edge").Hold(mesh.Certificate{Service: mesh.Local("edge"), Hosts: []string{"example.com"}}, func() {})
		w.pass(2 * consultest.LeafLife)
		_, err := lease.Outcome()
		if expires := mesh.ParseCertificates(lease.Leaf().CertPEM)[0].NotAfter; err == nil || !expires.After(time.Now()) {
			w.Errorf("signing gave %v, and the stand-in expires at %s", err, expires)
		}
	})
	run(t, "a leaf with hosts gives way to a stand-in only when it is about to expire", func(w *world) {
		w.grant("edge", "edge")
		inUse := leafInUse{chain: mesh.ParseCertificates(w.leafOf(w.open("edge"), "edge").CertPEM)}
		w.pass(consultest.LeafLife * 90 / 100)
		early := inUse.takesStandIn()
		w.pass(consultest.LeafLife * 6 / 100)
		if early || !inUse.takesStandIn() {
			w.Errorf("it gives way early: %t, and in the end: %t", early, inUse.takesStandIn())
		}
	})
	run(t, "a 403 that is not Consul's ends nothing", func(w *world) {
		w.grant("web", "web")
		h := w.open("web")
		lease, _ := w.actAs(h, "web")
		w.consul.FailWith(http.StatusForbidden)
		w.pass(consultest.LeafLife)
		w.consul.FailWith(0)
		w.failLeaves(3, http.StatusForbidden, "Forbidden")
		w.pass(time.Minute)
		w.check(h.ended())
		if !h.Expires(lease).After(time.Now()) {
			w.Error("the leaf was not renewed")
		}
	})
	run(t, "nothing is asked after the last session closes", func(w *world) {
		w.grant("web", "web")
		h := w.open("web")
		w.actAs(h, "web")
		h.Close()
		w.pass(0)
		before := len(w.consul.Calls("/"))
		w.pass(consultest.LeafLife)
		if len(w.consul.Calls("/")) != before {
			w.Errorf("got the calls %v", w.consul.Calls("/")[before:])
		}
	})
}
