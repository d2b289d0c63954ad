package identity

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

func (a *Authority) registerMetrics(registerer prometheus.Registerer) {
	factory := promauto.With(registerer)
	a.issued = factory.NewCounter(prometheus.CounterOpts{
		Name: "xds_leaves_issued_total",
		Help: "Leaf certificates obtained, first ones and renewals.",
	})
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "xds_leaf_soonest_expiry_timestamp_seconds",
		Help: "When the first leaf in use expires, or 0 if there is none.",
	}, a.soonestExpiry)
}

// soonestExpiry returns the Unix time at which the first leaf expires, or 0.
func (a *Authority) soonestExpiry() (soonest float64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, l := range a.leaves {
		if l.expires.IsZero() {
			continue
		}
		at := float64(l.expires.Unix())
		if soonest == 0 || at < soonest {
			soonest = at
		}
	}
	return soonest
}
