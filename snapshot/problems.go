package snapshot

import (
	"log/slog"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/xds/xds/mesh"
)

// problemSet logs a Problem once, however many proxies have it. Cache.mu guards it.
type problemSet struct {
	log    *slog.Logger
	builds map[mesh.Problem]int
	gauge  *prometheus.GaugeVec
}

func newProblemSet(log *slog.Logger, metrics promauto.Factory) problemSet {
	return problemSet{log: log, builds: map[mesh.Problem]int{}, gauge: metrics.NewGaugeVec(prometheus.GaugeOpts{
		Name: "xds_problems", Help: "Distinct Problems that connected proxies have now.",
	}, []string{"code"})}
}

func (s problemSet) replace(b *build, problems []mesh.Problem) {
	if slices.Equal(b.problems, problems) {
		return
	}
	for _, p := range problems {
		if s.builds[p]++; s.builds[p] == 1 {
			s.gauge.WithLabelValues(string(p.Code)).Inc()
			s.log.Warn("problem", "code", p.Code, "subject", p.Subject, "cause", p.Cause, "fix", p.Fix, "for", b.label)
		}
	}
	for _, p := range b.problems {
		if s.builds[p]--; s.builds[p] == 0 {
			delete(s.builds, p)
			s.gauge.WithLabelValues(string(p.Code)).Dec()
		}
	}
	b.problems = problems
}

// Reporter returns a function that sets the Problems of something outside the Cache. Nil clears them.
func (c *Cache) Reporter(label string) func([]mesh.Problem) {
	owner := &build{label: label}
	return func(problems []mesh.Problem) {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.problems.replace(owner, problems)
	}
}
