package catalog

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"time"
)

// requestTimeout is allowed on top of a query's wait. Consul takes 7 s to say that it has no leader.
const requestTimeout = 10 * time.Second

type timeoutKey struct{}

// withShortTimeout gives the requests of ctx another timeout than the usual one.
func withShortTimeout(ctx context.Context, timeout time.Duration) context.Context {
	return context.WithValue(ctx, timeoutKey{}, timeout)
}

// timeoutOf returns how long Consul may take to answer a request.
func timeoutOf(request *http.Request) time.Duration {
	if timeout, ok := request.Context().Value(timeoutKey{}).(time.Duration); ok {
		return timeout
	}
	wait, _ := time.ParseDuration(request.URL.Query().Get("wait")) // most requests have none
	// Consul adds up to a sixteenth to the wait.
	return wait + wait/16 + requestTimeout
}

// withRequestTimeout is context.WithTimeout with a clock that stands still while the request waits for one of the
// pool's connections. A request that has only waited its turn must not count as a failure of Consul.
func withRequestTimeout(parent context.Context, timeout time.Duration) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	clock := time.AfterFunc(timeout, func() { cancel(context.DeadlineExceeded) })
	trace := &httptrace.ClientTrace{
		GetConn:      func(string) { clock.Stop() },
		DNSStart:     func(httptrace.DNSStartInfo) { clock.Reset(timeout) },
		ConnectStart: func(_, _ string) { clock.Reset(timeout) },
		GotConn:      func(httptrace.GotConnInfo) { clock.Reset(timeout) },
	}
	return httptrace.WithClientTrace(ctx, trace), func() {
		clock.Stop()
		cancel(nil)
	}
}
