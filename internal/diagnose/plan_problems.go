package diagnose

import (
	"context"
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// problemIdentity leaves out a Problem's wording, in which a count or a name may change while it stays the same one.
type problemIdentity struct {
	reason  mesh.Reason
	subject mesh.Subject
}

func identityOf(problem mesh.Problem) problemIdentity {
	return problemIdentity{problem.Reason, problem.Subject}
}

// problemComparison collects the Problems that come and go. One comes if any proxy gets it, and goes if none keeps it.
type problemComparison struct {
	// coming are those that proxies get, and inherited those that new proxies start with, which may be old ones.
	coming, inherited, going []mesh.Finding
	before                   map[mesh.Problem]bool
	after                    map[problemIdentity]bool
	// skipped holds the indexes of the proxies before that were not resolved.
	skipped []int
}

func newProblemComparison(f *fork) *problemComparison {
	c := &problemComparison{before: map[mesh.Problem]bool{}, after: map[problemIdentity]bool{}}
	c.going = withExportFindings(nil, f.before.state, f.before.resolved.Exports())
	c.inherited = withExportFindings(nil, f.after.state, f.after.resolved.Exports())
	for _, finding := range c.going {
		c.before[finding.Problem] = true
	}
	for _, finding := range c.inherited {
		c.after[identityOf(finding.Problem)] = true
	}
	return c
}

// ownProblems is empty for a proxy that is relayed, and so has none of ours.
func (p *draftProxy) ownProblems() mesh.Problems {
	if p.relayReason() != "" {
		return nil
	}
	return p.problems
}

func (c *problemComparison) compare(old, next *draftProxy) {
	lacks := func(p *draftProxy, problem mesh.Problem) bool {
		isSame := func(own mesh.Problem) bool { return identityOf(own) == identityOf(problem) }
		return !slices.ContainsFunc(p.ownProblems(), isSame)
	}
	findingOf := func(problem mesh.Problem) mesh.Finding {
		return mesh.Finding{Problem: problem, For: []string{next.label()}, Count: 1}
	}
	for _, problem := range old.ownProblems() {
		c.before[problem] = true
		if lacks(next, problem) {
			c.going = append(c.going, findingOf(problem))
		}
	}
	for _, problem := range next.ownProblems() {
		c.after[identityOf(problem)] = true
		if old.isNew {
			c.inherited = append(c.inherited, findingOf(problem))
		} else if lacks(old, problem) {
			c.coming = append(c.coming, findingOf(problem))
		}
	}
}

// keep takes in a proxy that is the same on both sides.
func (c *problemComparison) keep(p *draftProxy) {
	p.problems.Add(p.translationProblems()...)
	c.compare(p, p)
}

// result resolves the skipped proxies only if their Problems matter.
func (c *problemComparison) result(ctx context.Context, before *planSide) (coming, going []mesh.Finding) {
	isNew := func(finding mesh.Finding) bool { return !c.before[finding.Problem] }
	isGone := func(finding mesh.Finding) bool { return !c.after[identityOf(finding.Problem)] }
	if slices.ContainsFunc(c.inherited, isNew) || slices.ContainsFunc(c.going, isGone) {
		for _, i := range c.skipped {
			if ctx.Err() == nil {
				c.keep(before.begin(before.view.resolve(i)))
				delete(before.view.configs, i)
			}
		}
	}
	return mergeFindings(append(c.coming, filter(c.inherited, isNew)...)), mergeFindings(filter(c.going, isGone))
}
