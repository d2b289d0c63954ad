package snapshot

import (
	"cmp"
	"log/slog"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/xds/xds/internal/mesh"
)

// problemSet logs a Problem once, however many proxies have it. Cache.mu guards it.
type problemSet struct {
	log    *slog.Logger
	builds map[mesh.Problem]map[*build]struct{}
	gauge  *prometheus.GaugeVec
}

func newProblemSet(log *slog.Logger, metrics promauto.Factory) problemSet {
	s := problemSet{log: log, builds: map[mesh.Problem]map[*build]struct{}{}, gauge: metrics.NewGaugeVec(prometheus.GaugeOpts{
		Name: "xds_problems", Help: "Distinct Problems that connected proxies have now.",
	}, []string{"code"})}
	for _, code := range mesh.Codes() {
		s.gauge.WithLabelValues(string(code))
	}
	return s
}

func (s problemSet) replace(b *build, problems []mesh.Problem) {
	if slices.Equal(b.problems, problems) {
		return
	}
	for _, p := range problems {
		if s.builds[p] == nil {
			s.builds[p] = map[*build]struct{}{}
			s.gauge.WithLabelValues(string(p.Code)).Inc()
			s.log.Warn("problem", "code", p.Code, "subject", p.Subject, "cause", p.Cause, "fix", p.Fix, "for", b.label)
		}
		s.builds[p][b] = struct{}{}
	}
	for _, p := range b.problems {
		if _, has := s.builds[p][b]; !has || slices.Contains(problems, p) {
			continue
		}
		if delete(s.builds[p], b); len(s.builds[p]) == 0 {
			delete(s.builds, p)
			s.gauge.WithLabelValues(string(p.Code)).Dec()
		}
	}
	b.problems = problems
}

// Finding is a Problem with the proxies or clusters that have it.
type Finding struct {
	mesh.Problem
	// For names the first few of them, and Count counts them all.
	For   []string `json:"for"`
	Count int      `json:"count"`
}

// Findings returns the Problems of everything that is being watched, in a stable order.
func (c *Cache) Findings() []Finding {
	const named = 3
	c.mu.Lock()
	findings := make([]Finding, 0, len(c.problems.builds))
	for problem, builds := range c.problems.builds {
		f := Finding{Problem: problem, Count: len(builds)}
		for b := range builds {
			f.For = append(f.For, b.label)
		}
		findings = append(findings, f)
	}
	c.mu.Unlock()
	for i, f := range findings {
		slices.Sort(f.For)
		findings[i].For = f.For[:min(len(f.For), named)]
	}
	slices.SortFunc(findings, func(a, b Finding) int {
		return cmp.Or(cmp.Compare(a.Code, b.Code), cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.Cause, b.Cause))
	})
	return findings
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
