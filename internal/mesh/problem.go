package mesh

import "slices"

// Problem is something in a user's configuration that cannot be honoured. The rest of the proxy is still served.
// Programs recognise a Problem by its Subject and Reason. Cause and Fix are for people, and their wording may change.
type Problem struct {
	Code    Code    `json:"code"`
	Reason  Reason  `json:"-"`
	Subject Subject `json:"subject"`
	Cause   string  `json:"cause"`
	Fix     string  `json:"fix"`
	// NeedsConsul marks a feature that Consul's own xDS has, so that a relay can serve the proxy in full.
	NeedsConsul bool `json:"-"`
}

// NewProblem returns a Problem with the Code of its Reason.
func NewProblem(reason Reason, subject Subject, cause, fix string) Problem {
	return Problem{
		Code:    reason.Code(),
		Reason:  reason,
		Subject: subject,
		Cause:   cause,
		Fix:     fix,
	}
}

// Problems is a list that holds each Problem once.
type Problems []Problem

// Add appends the Problems that the list lacks.
func (p *Problems) Add(found ...Problem) {
	for _, problem := range found {
		if !slices.Contains(*p, problem) {
			*p = append(*p, problem)
		}
	}
}

// Report adds a new Problem.
func (p *Problems) Report(reason Reason, subject Subject, cause, fix string) {
	p.Add(NewProblem(reason, subject, cause, fix))
}

// NeedsConsul reports whether Consul's own xDS would honour something in the list, and whether callers are denied for
// that reason.
func (p Problems) NeedsConsul() (needed, denies bool) {
	for _, problem := range p {
		if problem.NeedsConsul {
			needed = true
			denies = denies || problem.Code == Unenforceable
		}
	}
	return needed, denies
}

// Finding is a Problem with the proxies or clusters that have it.
type Finding struct {
	Problem
	// For names the first few of them, and Count counts them all.
	For   []string `json:"for"`
	Count int      `json:"count"`
}

// WholeProblem is a Problem that keeps all of its fields in JSON, as another server needs them.
type WholeProblem struct {
	Code        Code
	Reason      Reason
	Subject     wholeSubject
	Cause       string
	Fix         string
	NeedsConsul bool
}

// wholeSubject lacks the methods that reduce a Subject to its Text.
type wholeSubject Subject

// Whole returns the Problem in the form for another server.
func (p Problem) Whole() WholeProblem {
	return WholeProblem{p.Code, p.Reason, wholeSubject(p.Subject), p.Cause, p.Fix, p.NeedsConsul}
}

// Problem undoes Whole.
func (p WholeProblem) Problem() Problem {
	return Problem{p.Code, p.Reason, Subject(p.Subject), p.Cause, p.Fix, p.NeedsConsul}
}
