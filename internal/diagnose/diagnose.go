// Package diagnose says what the mesh is doing, and why a call fails. It reads the catalog through the same code that
// configures proxies, and the state of their streams. It sends no traffic.
//
// An Inspector answers for a running server and its replicas: see status.go, detail.go, config.go, map.go, service.go,
// explain.go and plan.go. A Doctor needs no server: see doctor.go.
package diagnose

import (
	"crypto/rand"
	"fmt"
	"slices"
	"sync"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/fleet"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
)

// Inspector answers questions about a running server.
type Inspector struct {
	Store  *state.Store
	Cache  *snapshot.Cache
	Server *ads.Server
	// Fleet is nil for a server that answers only for its own proxies.
	Fleet *fleet.Fleet

	isSetUp sync.Once
	// processName is for this run of the server.
	processName string
	// planning holds a value while a plan runs.
	planning chan struct{}

	latestOthers othersCache
	latestMap    mapCache
}

func (in *Inspector) setUp() {
	in.isSetUp.Do(func() {
		in.processName = rand.Text()
		in.planning = make(chan struct{}, 1)
	})
}

// QuestionError is a mistake in the question, such as a name that nothing has.
type QuestionError struct{ Message string }

func (e *QuestionError) Error() string { return e.Message }

func questionErrorf(format string, args ...any) error {
	return &QuestionError{Message: fmt.Sprintf(format, args...)}
}

// notFound is the QuestionError for a name that is none of the known ones.
func notFound(kind, name string, known []string) error {
	return questionErrorf("there is no %s %q%s", kind, name, didYouMean(name, known))
}

// filter returns a new slice of the items to keep.
func filter[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
