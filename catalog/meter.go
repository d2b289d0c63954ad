package catalog

import (
	"net/http"
	"strconv"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// meter counts requests to Consul and notices whether they travel over HTTP/2.
type meter struct {
	next     http.RoundTripper
	requests *prometheus.CounterVec
	http2    atomic.Bool
}

func newMeter(next http.RoundTripper, metrics prometheus.Registerer) *meter {
	return &meter{next: next, requests: promauto.With(metrics).NewCounterVec(prometheus.CounterOpts{
		Name: "xds_consul_requests_total",
		Help: "Requests to Consul by HTTP status, or \"error\" for those that got no answer.",
	}, []string{"code"})}
}

func (m *meter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := m.next.RoundTrip(request)
	switch {
	case err == nil:
		m.requests.WithLabelValues(strconv.Itoa(response.StatusCode)).Inc()
		if response.ProtoMajor == 2 {
			m.http2.Store(true)
		}
	case !cancelled(request.Context()):
		m.requests.WithLabelValues("error").Inc()
	}
	return response, err
}
