package state

import (
	"runtime/debug"
	"testing"

	"github.com/hashicorp/consul/api"
)

func TestASharedAnswerLastsWhileWhatItReadDoes(t *testing.T) {
	// A collection may forget the answer at any time.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	s := NewStore()
	s.SetInstances("web-proxy", sidecarRows("web", "", 1))
	computed := 0
	ask := func(view View) (*Reader, int) {
		r := view.Reader()
		return r, Derive(r, func(r *Reader) int {
			return Shared(r, "services", func(r *Reader) int {
				computed++
				return len(r.Services())
			})
		})
	}
	expect := func(when string, view View, want, wantComputed int) *Reader {
		t.Helper()
		r, got := ask(view)
		if got != want || computed != wantComputed {
			t.Fatalf("%s the answer is %d after %d computations, want %d after %d", when, got, computed, want, wantComputed)
		}
		return r
	}
	old := s.View()
	expect("at first", old, 2, 1)
	s.SetIntentions(api.ServiceIntentions, []api.ConfigEntry{&api.ServiceIntentionsConfigEntry{Name: "web"}}, false)
	borrower := expect("after another change", s.View(), 2, 1)

	fork, _ := s.View().With(Changes{Instances: map[string][]*api.ServiceEntry{"db-proxy": sidecarRows("db", "", 2)}})
	expect("in a fork", fork, 4, 2)
	expect("beside the fork", s.View(), 2, 2)

	feed := s.NewFeed()
	s.SetInstances("api-proxy", sidecarRows("api", "", 3))
	view, changed := feed.Take()
	if got := effectOn(borrower, changed); got != MaybeOutdated {
		t.Errorf("a new service has the effect %d on a Reader that computed nothing itself", got)
	}
	expect("after a new service", view, 4, 3)
	expect("in an older View", old, 2, 4)
}
