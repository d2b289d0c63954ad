package catalog

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/xds/xds/internal/state"
)

func TestOnlyAListWithOtherNamesCountsAsChanged(t *testing.T) {
	known := func(listed bool) *service { return &service{listed: listed, watched: true, refetch: func() {}} }
	for name, c := range map[string]struct {
		services map[string]*service
		want     bool
	}{
		"the same":            {map[string]*service{"web": known(true)}, false},
		"one has gone":        {map[string]*service{"web": known(true), "db": known(true)}, true},
		"one had gone before": {map[string]*service{"web": known(true), "db": known(false)}, false},
		"one has come back":   {map[string]*service{"web": known(false)}, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			mirror, err := NewMirror(inProcessConfig(&quietConsul{}), (*Store)(state.NewStore()), Options{})
			if err != nil {
				t.Fatal(err)
			}
			mirror.services.services = c.services
			if _, got := mirror.services.applyList(t.Context(), map[string][]string{"Web": nil}); got != c.want {
				t.Errorf("%s: changed is %t", name, got)
			}
		})
	}
}

func TestAnIdleListPausesUntilAnUnknownProxyConnects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := state.NewStore()
		services := newServiceSet(&Mirror{store: store, settings: &Settings{}})
		expect := func(when string, names int, want time.Duration) {
			started := time.Now()
			services.pauseIdleList(t.Context(), names)
			if got := time.Since(started); got != want {
				t.Errorf("%s the pause is %s, want %s", when, got, want)
			}
		}
		expect("with 40 names", 40, 10*time.Millisecond)
		expect("with 40,000 names", 40_000, time.Second)
		time.AfterFunc(time.Millisecond, func() { addWatchers(store, 1, func(r *state.Reader) { r.Proxies("new") }) })
		expect("when a proxy connects", 40_000, time.Millisecond)
		services.services["unwatched"] = &service{}
		expect("while the list starts the sweeps", 40_000, 0)
	})
}
