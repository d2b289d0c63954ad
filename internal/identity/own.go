package identity

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// MissingPolicy returns the rules that the server's own token lacks, or "". With too few rights Consul leaves rows out
// and says nothing.
func (a *Authority) MissingPolicy(ctx context.Context) (string, error) {
	if described, err := a.consul.describe(ctx, a.consul.config.Token); err != nil || described.accessor == "" {
		a.noteOperator(anyone, false, err == nil)
		return "", err
	}
	var missing []string
	for _, resource := range []string{"service", "node"} {
		allowed, err := a.consul.allows(ctx, a.consul.config.Token, resource, "xds-probe-"+rand.Text(), "read")
		if err != nil {
			return "", err
		}
		if !allowed {
			missing = append(missing, fmt.Sprintf(`%s_prefix "" { policy = "read" }`, resource))
		}
	}
	return strings.Join(missing, " "), nil
}

func (a *Authority) registerMetrics(registerer prometheus.Registerer) {
	factory := promauto.With(registerer)
	a.issued = factory.NewCounter(prometheus.CounterOpts{Name: "xds_leaves_issued_total", Help: "Leaf certificates obtained, first ones and renewals."})
	factory.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "xds_leaf_soonest_expiry_timestamp_seconds", Help: "When the first leaf in use expires, or 0 if there is none.",
	}, func() (soonest float64) {
		a.mu.Lock()
		defer a.mu.Unlock()
		for _, l := range a.leaves {
			if at := float64(l.expires.Unix()); !l.expires.IsZero() && (soonest == 0 || at < soonest) {
				soonest = at
			}
		}
		return soonest
	})
}
