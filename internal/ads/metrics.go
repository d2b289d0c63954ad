package ads

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/xds/xds/internal/resource"
)

type metrics struct {
	streams     *prometheus.GaugeVec
	propagation prometheus.Histogram
	refused     prometheus.Counter
	pushes      [resource.NumTypes]prometheus.Counter
	rejections  [resource.NumTypes]prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	m := metrics{
		streams: factory.NewGaugeVec(prometheus.GaugeOpts{
			Name: "xds_streams",
			Help: "Open streams: waiting for their token or registration, serving, or relayed to Consul.",
		}, []string{"state"}),
		propagation: factory.NewHistogram(prometheus.HistogramOpts{
			Name:    "xds_change_to_ack_seconds",
			Help:    "Time from the mirror seeing a change until a proxy has acknowledged it.",
			Buckets: []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 15},
		}),
		refused: factory.NewCounter(prometheus.CounterOpts{
			Name: "xds_streams_refused_total",
			Help: "Streams that were refused or ended for cause.",
		}),
		pushes: countersByType(factory, prometheus.CounterOpts{
			Name: "xds_pushes_total",
			Help: "Responses sent to proxies.",
		}),
		rejections: countersByType(factory, prometheus.CounterOpts{
			Name: "xds_rejections_total",
			Help: "Responses that a proxy rejected.",
		}),
	}
	for _, state := range []State{Waiting, Serving, Relayed} {
		m.streams.WithLabelValues(string(state))
	}
	return m
}

func countersByType(factory promauto.Factory, options prometheus.CounterOpts) [resource.NumTypes]prometheus.Counter {
	vector := factory.NewCounterVec(options, []string{"type"})
	var counters [resource.NumTypes]prometheus.Counter
	for t := range resource.Type(resource.NumTypes) {
		counters[t] = vector.WithLabelValues(t.String())
	}
	return counters
}
