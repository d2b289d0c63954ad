package catalog

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const tokenHeader = "X-Consul-Token"

// transport is the http.RoundTripper that all requests to Consul pass. It counts them, can abort them, and fills in
// our token.
type transport struct {
	next http.RoundTripper
	*transportState
}

// transportState is shared by the transports of one Mirror.
type transportState struct {
	requests *prometheus.CounterVec
	inFlight cancelGroup
	// http2 is set once an answer has come over HTTP/2.
	http2 atomic.Bool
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
	return &transport{next: next, transportState: shared}
}

// clientOver returns a client that shares t's state, and sends its requests through next.
func (t *transport) clientOver(next http.RoundTripper) *http.Client {
	return &http.Client{
		Transport: &transport{next: next, transportState: t.transportState},
		// A redirect would carry the token elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func (t *transport) RoundTrip(original *http.Request) (*http.Response, error) {
	ctx, cancel := t.inFlight.withCancel(original.Context())
	request := original.WithContext(ctx)
	if request.Header.Get(tokenHeader) == t.tokenPlaceholder {
		request.Header = request.Header.Clone()
		request.Header.Set(tokenHeader, t.token())
	}
	response, err := t.next.RoundTrip(request)
	if err != nil {
		if !errors.Is(ctx.Err(), context.Canceled) {
			t.requests.WithLabelValues("error").Inc()
		}
		cancel()
		return nil, err
	}
	t.requests.WithLabelValues(strconv.Itoa(response.StatusCode)).Inc()
	if response.ProtoMajor == 2 {
		t.http2.Store(true)
	}
	response.Body = cancelOnClose{ReadCloser: response.Body, cancel: cancel}
	return response, nil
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
