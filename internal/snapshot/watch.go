package snapshot

import (
	"time"

	"github.com/xds/xds/internal/catalog"
	"github.com/xds/xds/internal/mesh"
)

// Watch follows one value of a Cache, which keeps the value current until its last Watch is closed.
type Watch[T any] struct {
	cache  *Cache
	build  *build
	notify func()
}

func watch[T any](c *Cache, kind buildKind, name, label string, notify func(), run func(*catalog.Reader, *T) (*T, []mesh.Problem)) *Watch[T] {
	key := buildKey{kind, name}
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.builds[key]
	if b == nil {
		b = &build{key: key, label: label, watchers: map[*func()]struct{}{}}
		b.run = func(r *catalog.Reader, last any) (any, []mesh.Problem) {
			previous, _ := last.(*T)
			value, problems := run(r, previous)
			if value == nil {
				return last, problems
			}
			return value, problems
		}
		c.builds[key] = b
		c.markDirty(b)
	}
	w := &Watch[T]{cache: c, build: b, notify: notify}
	b.watchers[&w.notify] = struct{}{}
	c.want(b, 1)
	c.wakeUp()
	return w
}

// Get returns the current value, or nil while it is not loaded. A value that was there before the Watch began causes
// no notification.
func (w *Watch[T]) Get() *T {
	value, _ := w.build.value.Load().(*T)
	return value
}

// Changed returns when the mirror saw the change that caused the current value. For a first value that is 1970.
func (w *Watch[T]) Changed() time.Time { return time.Unix(0, w.build.changed.Load()) }

// Problems returns those of the current value.
func (w *Watch[T]) Problems() []mesh.Problem {
	w.cache.mu.Lock()
	defer w.cache.mu.Unlock()
	return w.build.problems
}

// Close ends the Watch. It does nothing on a nil or closed one.
func (w *Watch[T]) Close() {
	if w == nil {
		return
	}
	c, b := w.cache, w.build
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, open := b.watchers[&w.notify]; !open {
		return
	}
	delete(b.watchers, &w.notify)
	c.want(b, -1)
	if len(b.watchers) == 0 {
		c.setReads(b, nil)
		c.problems.replace(b, nil)
		delete(c.builds, b.key)
	}
	c.wakeUp()
}
