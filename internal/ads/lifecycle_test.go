package ads

import (
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/xds/xds/internal/load"
)

func TestDrain(t *testing.T) {
	const message = "shutting down"
	onBoth(t, "streams end one after another, and new ones are refused", func(t *testing.T, w *world) {
		ended := make([]time.Duration, 8)
		var streams []*script
		for range ended {
			streams = append(streams, w.served())
		}
		check(t, w.server.Ready())
		var running sync.WaitGroup
		started := time.Now()
		for i, s := range streams {
			running.Go(func() {
				_, err := s.Recv()
				ended[i] = time.Since(started)
				if !hasStatus(err, codes.Unavailable, message) {
					t.Errorf("got %v, want Unavailable with %q", err, message)
				}
				err = w.server.Ready()
				if err == nil || !strings.Contains(err.Error(), message) {
					t.Errorf("Ready gives %v while streams are ending, want %q", err, message)
				}
			})
		}
		// So few streams must not use all of the time, or they outlive the test's patience.
		w.server.Drain(2 * patience)
		running.Wait()
		slices.Sort(ended)
		for i, after := range ended {
			soonest := time.Duration(i) * drainPace
			if after < soonest {
				t.Errorf("stream %d ended after %s, want at least %s", i, after, soonest)
			}
		}
		w.open().expectEnd(codes.Unavailable, message)
		w.awaitSlotsTaken(0)
		w.awaitRefusals(0)
	})
	onBoth(t, "streams that are not served yet end too", func(_ *testing.T, w *world) {
		silent := w.open()
		waiting := w.open(withID("never"))
		waiting.subscribe(load.Cluster)
		w.awaitStreams("waiting", 1)
		w.awaitSlotsTaken(2)
		w.server.Drain(0)
		silent.expectEnd(codes.Unavailable, message)
		waiting.expectEnd(codes.Unavailable, message)
	})
	on(t, true, "with no streams", func(t *testing.T, w *world) {
		w.server.Drain(time.Second)
		if w.server.Ready() == nil {
			t.Error("the server is still ready")
		}
	})
}
