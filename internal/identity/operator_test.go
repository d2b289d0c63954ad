package identity

import (
	"net/http"
	"testing"

	"github.com/xds/xds/internal/identity/consultest"
)

func TestOperators(t *testing.T) {
	run(t, "the servers decide when the agent has ACLs off", func(w *world) {
		w.consul.DisableAgentACLs()
		w.grant("web", "web")
		_, err := w.authority.MissingPolicy(w.Context())
		w.check(err)
		w.check(w.authority.MayOperate(w.Context(), serverToken))
		for _, status := range []int{0, http.StatusInternalServerError} {
			w.consul.FailWith(status)
			for _, secret := range []string{"", "web", "wrong"} {
				if w.authority.MayOperate(w.Context(), secret) == nil {
					w.Errorf("%q is admitted while Consul answers with %d", secret, status)
				}
			}
		}
	})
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
