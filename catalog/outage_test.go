package catalog

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestALinkThatComesBackIsLoggedAsOneOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		consul := &quietConsul{self: "{}"}
		consul.setVersions("1.14.5")
		var silent atomic.Bool
		link := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !silent.Load() {
				consul.ServeHTTP(w, r)
				return
			}
			<-r.Context().Done()
		})
		var log lockedLog
		store, stop := startLoggingMirror(t, inProcessConfig(slowToFail(link)), &log, 10)
		defer stop()

		silent.Store(true)
		time.Sleep(2 * lostAfter)
		silent.Store(false)
		time.Sleep(2 * lostAfter)

		for _, line := range []string{"Consul is not answering", "Consul is answering again"} {
			if n := strings.Count(log.String(), line); n != 1 {
				t.Errorf("%q is logged %d times:\n%s", line, n, &log)
			}
		}
		if store.Away() || store.Trouble() != "" {
			t.Errorf("away is %t, and the trouble %q", store.Away(), store.Trouble())
		}
	})
}

// slowToFail makes an aborted request fail only after the heartbeat has gone on.
func slowToFail(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r)
		if r.Context().Err() != nil {
			time.Sleep(time.Millisecond)
		}
	})
}
