package ads

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/xds/xds/internal/snapshot"
)

type metrics struct {
	waiting, serving   prometheus.Gauge
	refused            prometheus.Counter
	pushes, rejections [snapshot.NumTypes]prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) metrics {
	factory := promauto.With(registerer)
	streams := factory.NewGaugeVec(prometheus.GaugeOpts{
		Name: "xds_streams", Help: "Open streams: waiting for their token or registration, or being served.",
	}, []string{"state"})
	pushes := factory.NewCounterVec(prometheus.CounterOpts{Name: "xds_pushes_total", Help: "Responses sent to proxies."}, []string{"type"})
	rejections := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "xds_rejections_total", Help: "Responses that a proxy rejected.",
	}, []string{"type"})
	m := metrics{
		waiting: streams.WithLabelValues("waiting"), serving: streams.WithLabelValues("serving"),
		refused: factory.NewCounter(prometheus.CounterOpts{Name: "xds_streams_refused_total", Help: "Streams that were refused or ended for cause."}),
	}
	for t := range snapshot.Type(snapshot.NumTypes) {
		m.pushes[t], m.rejections[t] = pushes.WithLabelValues(t.String()), rejections.WithLabelValues(t.String())
	}
	return m
}
