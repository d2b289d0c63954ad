package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// rateLimit answers as the servers of Consul 1.15 and later do when their limit is reached.
type rateLimit struct {
	// all refuses every read, and consistent those that need the leader.
	all, consistent atomic.Bool
	// refusedIntentions counts the reads of the intentions that were refused.
	refusedIntentions atomic.Int64
}

func (l *rateLimit) answer(w http.ResponseWriter, r *http.Request) bool {
	switch {
	case r.URL.Query().Has("consistent") && l.consistent.Load():
		http.Error(w, "rate limit exceeded for operation that can only be performed by the leader, try again later", http.StatusServiceUnavailable)
	case l.all.Load():
		http.Error(w, "rate limit exceeded, try again later or against a different server", http.StatusTooManyRequests)
	default:
		return false
	}
	if strings.HasSuffix(r.URL.Path, "/config/service-intentions") {
		l.refusedIntentions.Add(1)
	}
	return true
}

func TestTheServersRateLimitIsNamedAndRetriedWithoutTheLeader(t *testing.T) {
	need(t)
	t.Parallel()
	var limit rateLimit
	consul := layer{answer: limit.answer}.over(t, h.StartConsul(t, h.ConsulOptions{}))
	m := &h.Mesh{Consul: consul, XDS: h.NewXDS(t, binary, consul)}
	limit.consistent.Store(true)
	m.XDS.Launch()
	m.XDS.AwaitOutput(t, "waiting for Consul", "limit the rate of requests", "request_limits")
	equal(t, "a missing leader is blamed", strings.Contains(m.XDS.Output(), "have a leader"), false)
	limit.consistent.Store(false)
	awaitReadiness(t, m.XDS, 200)
	m.Sidecar(h.Service{Name: "db", App: h.TCPApp(t, "db")})
	web := caller(t, m, "web", "db")
	awaitPing(t, local, web, "db")

	limit.consistent.Store(true)
	limit.all.Store(true)
	// This change ends the query that was already waiting.
	m.Intend("db", "cron deny")
	h.Eventually(t, "retries", func() error {
		if n := limit.refusedIntentions.Load(); n < 2 {
			return fmt.Errorf("%d reads were refused", n)
		}
		return nil
	})
	m.Intend("db", "web deny")
	h.Check(t, local.Ping(web, "db"))
	limit.all.Store(false)
	awaitClosed(t, local, web, "db")
	equal(t, "watches were given up", strings.Contains(m.XDS.Output(), "code=throttled"), false)
	limit.consistent.Store(false)
	awaitAnswer(t, m, "status", 0)
}
