package catalog

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const tokenHeader = "X-Consul-Token"

// namespacedPaths are those at which Consul Enterprise reads the namespace of the token, unless it is told another.
var namespacedPaths = regexp.MustCompile(
	`/v1/(health|catalog|config|query|discovery-chain|connect/intentions|agent/(checks|service|connect/ca/leaf))\b`)

// transport is the http.RoundTripper that all requests to Consul pass. It paces, times and counts them, can abort them,
// and fills in our token and namespace.
type transport struct {
	next http.RoundTripper
	// throttle is nil towards another node's agent, whose limits are its own.
	throttle *throttle
	*transportState
}

// transportState is shared by the transports of one Mirror.
type transportState struct {
	requests *prometheus.CounterVec
	inFlight cancelGroup
	// http2 is set once an answer has come over HTTP/2.
	http2 atomic.Bool
	// enterprise is set while Consul is known to be Consul Enterprise. Any other refuses a request with a namespace.
	enterprise atomic.Bool
	// token returns our current token.
	token func() string
	// tokenPlaceholder stands for that token in a request. Proxies' tokens pass here too, and none can guess it.
	tokenPlaceholder string
}

func newTransport(next http.RoundTripper, settings *Settings) *transport {
	requests := promauto.With(settings.Metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "xds_consul_requests_total",
		Help: "Requests to Consul by HTTP status, or \"error\" for those that got no answer.",
	}, []string{"code"})
	// An alert on an increase needs a series that starts at zero.
	for _, code := range []string{"200", "429", "500", "error"} {
		requests.WithLabelValues(code)
	}
	shared := &transportState{
		requests:         requests,
		token:            settings.Token,
		tokenPlaceholder: rand.Text(),
	}
	return &transport{next: next, throttle: newThrottle(settings.Watches), transportState: shared}
}

// over returns a transport that shares t's state, and sends its requests through next.
func (t *transport) over(next http.RoundTripper) *transport {
	return &transport{next: next, throttle: t.throttle, transportState: t.transportState}
}

func (t *transport) client() *http.Client {
	return &http.Client{
		Transport: t,
		// A redirect would carry the token elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func (t *transport) RoundTrip(original *http.Request) (*http.Response, error) {
	release, err := t.throttle.awaitTurn(original)
	if err != nil {
		return nil, err
	}
	defer release()
	abortable, finish := t.inFlight.withCancel(original.Context())
	ctx, stopClock := withRequestTimeout(abortable, timeoutOf(original))
	cancel := func() {
		stopClock()
		finish()
	}
	response, err := t.next.RoundTrip(t.complete(original.WithContext(ctx)))
	if err != nil {
		if cause := context.Cause(ctx); errors.Is(cause, context.DeadlineExceeded) {
			err = cause
		}
		if !errors.Is(context.Cause(ctx), context.Canceled) {
			t.requests.WithLabelValues("error").Inc()
		}
		cancel()
		return nil, err
	}
	t.requests.WithLabelValues(strconv.Itoa(response.StatusCode)).Inc()
	if response.ProtoMajor == 2 {
		t.http2.Store(true)
	}
	t.throttle.observe(original, response)
	response.Body = cancelOnClose{ReadCloser: response.Body, cancel: cancel}
	return response, nil
}

// complete fills in our token and namespace. It takes a shallow copy of a request, and leaves the original alone.
func (t *transport) complete(request *http.Request) *http.Request {
	if request.Header.Get(tokenHeader) == t.tokenPlaceholder {
		request.Header = request.Header.Clone()
		request.Header.Set(tokenHeader, t.token())
	}
	if t.enterprise.Load() && namespacedPaths.MatchString(request.URL.Path) {
		query := request.URL.Query()
		if query.Get("ns") != allNamespaces {
			query.Set("ns", defaultNamespace)
			request.URL = new(*request.URL)
			request.URL.RawQuery = query.Encode()
		}
	}
	return request
}

// abortAll ends the requests that are in flight.
func (t *transport) abortAll() { t.inFlight.cancelAll() }

func (t *transport) closeIdle() { (&http.Client{Transport: t.next}).CloseIdleConnections() }

// cancelOnClose is a response body that releases its request's context.
type cancelOnClose struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b cancelOnClose) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
