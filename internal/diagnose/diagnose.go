// Package diagnose says what the mesh is doing, and why a call fails. It reads the catalog through the same code that
// configures proxies, and the state of their streams. It sends no traffic.
package diagnose

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
)

// Inspector answers questions about a running server.
type Inspector struct {
	Store  *state.Store
	Cache  *snapshot.Cache
	Server *ads.Server

	mu       sync.Mutex
	lastMap  Map
	mappedAt time.Time
}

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

// Steps are in the order of their checking.
type Steps []Step

func (s *Steps) add(name string, result Result, fix, format string, args ...any) {
	if step := (Step{name, result, fmt.Sprintf(format, args...), fix}); !slices.Contains(*s, step) {
		*s = append(*s, step)
	}
}

// Result returns the worst of them.
func (s Steps) Result() Result {
	for _, result := range []Result{Broken, Unknown} {
		if slices.ContainsFunc(s, func(step Step) bool { return step.Result == result }) {
			return result
		}
	}
	return OK
}

// QuestionError is a mistake in the question, such as a name that nothing has.
type QuestionError struct{ Message string }

func (e *QuestionError) Error() string { return e.Message }

func notFound(what, name string, known []string) error {
	return &QuestionError{fmt.Sprintf("there is no %s %q%s", what, name, suggestion(name, known))}
}

func suggestion(name string, known []string) string {
	if near := resolve.Nearest(name, known); near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:/@-]*$`)

// word keeps a name one argument of a command that people paste.
func word(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}

// few joins the first items of a list.
func few(items []string) string {
	const most = 3
	if len(items) > most {
		return fmt.Sprintf("%s; and %d more", strings.Join(items[:most], "; "), len(items)-most)
	}
	return strings.Join(items, "; ")
}
