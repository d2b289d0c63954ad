package snapshot

import (
	"cmp"
	"log/slog"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/xds/xds/internal/mesh"
)

// problemSet holds the current Problems of everything. It logs and counts each once, however many proxies have it.
type problemSet struct {
	log   *slog.Logger
	gauge *prometheus.GaugeVec

	mu     sync.Mutex
	owners map[mesh.Problem]map[*problemOwner]struct{}
}

// problemOwner is something that has Problems: a build, or the caller of Cache.Reporter.
type problemOwner struct {
	label string
	// problems is guarded by problemSet.mu.
	problems []mesh.Problem
}

func newProblemSet(log *slog.Logger, metrics promauto.Factory) *problemSet {
	gauge := metrics.NewGaugeVec(prometheus.GaugeOpts{
		Name: "xds_problems",
		Help: "Distinct Problems that connected proxies have now.",
	}, []string{"code"})
	for _, code := range mesh.Codes() {
		gauge.WithLabelValues(string(code))
	}
	return &problemSet{
		log:    log,
		gauge:  gauge,
		owners: map[mesh.Problem]map[*problemOwner]struct{}{},
	}
}

// replace sets the Problems of one owner.
func (s *problemSet) replace(owner *problemOwner, problems []mesh.Problem) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.Equal(owner.problems, problems) {
		return
	}
	for _, problem := range problems {
		s.add(owner, problem)
	}
	for _, problem := range owner.problems {
		if !slices.Contains(problems, problem) {
			s.remove(owner, problem)
		}
	}
	owner.problems = problems
}

func (s *problemSet) add(owner *problemOwner, p mesh.Problem) {
	if s.owners[p] == nil {
		s.owners[p] = map[*problemOwner]struct{}{}
		s.gauge.WithLabelValues(string(p.Code)).Inc()
		s.log.Warn("problem",
			"code", p.Code,
			"subject", p.Subject.Text,
			"cause", p.Cause,
			"fix", p.Fix,
			"for", owner.label)
	}
	s.owners[p][owner] = struct{}{}
}

func (s *problemSet) remove(owner *problemOwner, p mesh.Problem) {
	if _, has := s.owners[p][owner]; !has {
		return
	}
	delete(s.owners[p], owner)
	if len(s.owners[p]) == 0 {
		delete(s.owners, p)
		s.gauge.WithLabelValues(string(p.Code)).Dec()
	}
}

func (s *problemSet) of(owner *problemOwner) []mesh.Problem {
	s.mu.Lock()
	defer s.mu.Unlock()
	return owner.problems
}

func (s *problemSet) findings() []mesh.Finding {
	const maxLabels = 3
	findings := s.unsortedFindings()
	for i, finding := range findings {
		slices.Sort(finding.For)
		findings[i].For = finding.For[:min(len(finding.For), maxLabels)]
	}
	slices.SortFunc(findings, func(a, b mesh.Finding) int {
		return cmp.Or(
			cmp.Compare(a.Code, b.Code),
			cmp.Compare(a.Subject.Text, b.Subject.Text),
			cmp.Compare(a.Cause, b.Cause),
		)
	})
	return findings
}

// unsortedFindings is the part of findings that needs the lock, for which builds wait.
func (s *problemSet) unsortedFindings() []mesh.Finding {
	s.mu.Lock()
	defer s.mu.Unlock()
	findings := make([]mesh.Finding, 0, len(s.owners))
	for problem, owners := range s.owners {
		finding := mesh.Finding{Problem: problem, Count: len(owners)}
		for owner := range owners {
			finding.For = append(finding.For, owner.label)
		}
		findings = append(findings, finding)
	}
	return findings
}
