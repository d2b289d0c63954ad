package diagnose

import (
	"fmt"
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// Result is the outcome of a Step, or of several.
type Result string

// The values of Result. A Warning leaves the outcome of several steps OK.
const (
	OK      Result = "ok"
	Warning Result = "warning"
	Unknown Result = "unknown"
	Broken  Result = "broken"
)

// Step is one thing that was checked.
type Step struct {
	Name   string `json:"name"`
	Result Result `json:"result"`
	Text   string `json:"text"`
	Fix    string `json:"fix,omitempty"`
}

func okStep(name, format string, args ...any) Step {
	return Step{Name: name, Result: OK, Text: fmt.Sprintf(format, args...)}
}

func warningStep(name, format string, args ...any) Step {
	return Step{Name: name, Result: Warning, Text: fmt.Sprintf(format, args...)}
}

func unknownStep(name, format string, args ...any) Step {
	return Step{Name: name, Result: Unknown, Text: fmt.Sprintf(format, args...)}
}

func brokenStep(name, format string, args ...any) Step {
	return Step{Name: name, Result: Broken, Text: fmt.Sprintf(format, args...)}
}

// brokenBy returns a step that blames a Problem.
func brokenBy(name string, problem mesh.Problem) Step {
	return brokenStep(name, "%s: %s", problem.Subject, problem.Cause).withFix(problem.Fix)
}

// warnedBy returns a step for a Problem that does not break the call.
func warnedBy(name string, problem mesh.Problem) Step {
	return warningStep(name, "%s: %s", problem.Subject, problem.Cause).withFix(problem.Fix)
}

// doubtedBy returns a step for a Problem that may or may not break the call.
func doubtedBy(name string, problem mesh.Problem) Step {
	return unknownStep(name, "%s: %s", problem.Subject, problem.Cause).withFix(problem.Fix)
}

// listing adds what is wrong with some of the things that the step counts.
func (s Step) listing(failures []string) Step {
	if len(failures) > 0 {
		s.Text += "; " + summarize(failures)
	}
	return s
}

func (s Step) atMostWarning() Step {
	if s.Result != OK {
		s.Result = Warning
	}
	return s
}

func (s Step) withFix(fix string) Step {
	s.Fix = fix
	return s
}

// Steps are in the order of their checking.
type Steps []Step

// add appends the steps that the list lacks.
func (s *Steps) add(steps ...Step) {
	for _, step := range steps {
		if !slices.Contains(*s, step) {
			*s = append(*s, step)
		}
	}
}

// Result returns the worst of them.
func (s Steps) Result() Result {
	switch {
	case s.has(Broken):
		return Broken
	case s.has(Unknown):
		return Unknown
	}
	return OK
}

func (s Steps) has(result Result) bool {
	return slices.ContainsFunc(s, func(step Step) bool { return step.Result == result })
}
