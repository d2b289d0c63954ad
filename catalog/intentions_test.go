package catalog

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

// noIntentions answers with an empty list, and reports its first byte as net/http does.
type noIntentions struct{}

func (noIntentions) RoundTrip(r *http.Request) (*http.Response, error) {
	if trace := httptrace.ContextClientTrace(r.Context()); trace != nil && trace.GotFirstResponseByte != nil {
		trace.GotFirstResponseByte()
	}
	answer := httptest.NewRecorder()
	answer.Header().Set("X-Consul-Index", "6")
	answer.Header().Set("X-Consul-LastContact", "0")
	_, err := answer.WriteString("[]")
	return answer.Result(), err
}

// A query that is tried again does not block, so a Consul that keeps failing holds up no build.
func TestOnlyTheAnswerToABlockingQueryAnnouncesIntentions(t *testing.T) {
	for index, want := range map[uint64]bool{0: false, 5: true} {
		synctest.Test(t, func(t *testing.T) {
			store := state.NewStore()
			config := &api.Config{HttpClient: &http.Client{Transport: noIntentions{}}}
			mirror, err := NewMirror(config, (*Store)(store), Options{Logger: slog.New(slog.DiscardHandler)})
			if err != nil {
				t.Fatal(err)
			}
			options := (&api.QueryOptions{WaitIndex: index}).WithContext(t.Context())
			if _, err := mirror.newIntentionFollower(api.ServiceIntentions).fetch(options); err != nil {
				t.Fatal(err)
			}
			fetchedAt := time.Now()
			store.YieldToIntentions()
			if waited := time.Now().After(fetchedAt); waited != want {
				t.Errorf("after a query with the index %d, a build waits: %t", index, waited)
			}
		})
	}
}
