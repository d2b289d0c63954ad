package ads

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/xds/xds/internal/resource"
)

type metrics struct {
	streams            *prometheus.GaugeVec
	propagation        prometheus.Histogram
	refused            prometheus.Counter
	pushes, rejections [resource.NumTypes]prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	streams := factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "xds_streams", Help: "Open streams: waiting for their token or registration, serving, or relayed to Consul.",
	}, []string{"state"})
	pushes := factory.NewCounterVec(prometheus.CounterOpts{Name: "xds_pushes_total", Help: "Responses sent to proxies."}, []string{"type"})
	rejections := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "xds_rejections_total", Help: "Responses that a proxy rejected.",
	}, []string{"type"})
	m := metrics{
		streams: streams,
		propagation: factory.NewHistogram(prometheus.HistogramOpts{
			Name: "xds_change_to_ack_seconds", Help: "Time from the mirror seeing a change until a proxy has acknowledged it.",
			Buckets: []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15},
		}),
		refused: factory.NewCounter(prometheus.CounterOpts{Name: "xds_streams_refused_total", Help: "Streams that were refused or ended for cause."}),
	}
	for _, state := range []State{Waiting, Serving, Relayed} {
		streams.WithLabelValues(string(state))
	}
	for t := range resource.Type(resource.NumTypes) {
		m.pushes[t], m.rejections[t] = pushes.WithLabelValues(t.String()), rejections.WithLabelValues(t.String())
	}
	return m
}
