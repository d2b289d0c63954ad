package state

import (
	"context"
	"crypto/rand"
	"io"
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const tokenHeader = "X-Consul-Token"

// meter is the one place that all requests to Consul pass. It counts them, can abort them, and fills in our token.
type meter struct {
	next http.RoundTripper
	*meterState
}

type meterState struct {
	requests *prometheus.CounterVec
	http2    atomic.Bool
	inFlight broadcast
	// token returns what to send for placeholder. Proxies' tokens pass here too, and none can guess that.
	token       func() string
	placeholder string
}

func newMeter(next http.RoundTripper, options Options) *meter {
	m := &meter{next, &meterState{
		token: options.Token, placeholder: rand.Text(),
		requests: promauto.With(options.Metrics).NewCounterVec(prometheus.CounterOpts{
			Name: "xds_consul_requests_total",
			Help: "Requests to Consul by HTTP status, or \"error\" for those that got no answer.",
		}, []string{"code"}),
	}}
	// An alert on an increase needs a series that starts at zero.
	for _, code := range []string{"200", "429", "500", "error"} {
		m.requests.WithLabelValues(code)
	}
	return m
}

// client sends through another transport.
func (m *meter) client(next http.RoundTripper) *http.Client {
	return &http.Client{
		Transport: &meter{next, m.meterState},
		// A redirect would carry the token elsewhere.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func (m *meter) RoundTrip(original *http.Request) (*http.Response, error) {
	ctx, done := m.inFlight.until(original.Context())
	request := original.WithContext(ctx)
	if request.Header.Get(tokenHeader) == m.placeholder {
		request.Header = request.Header.Clone()
		request.Header.Set(tokenHeader, m.token())
	}
	response, err := m.next.RoundTrip(request)
	if err != nil {
		if !cancelled(ctx) {
			m.requests.WithLabelValues("error").Inc()
		}
		done()
		return nil, err
	}
	m.requests.WithLabelValues(strconv.Itoa(response.StatusCode)).Inc()
	if response.ProtoMajor == 2 {
		m.http2.Store(true)
	}
	response.Body = body{response.Body, done}
	return response, nil
}

func (m *meter) abort() { m.inFlight.send() }

func (m *meter) closeIdle() { (&http.Client{Transport: m.next}).CloseIdleConnections() }

type body struct {
	io.ReadCloser
	done context.CancelFunc
}

func (b body) Close() error {
	defer b.done()
	return b.ReadCloser.Close()
}
