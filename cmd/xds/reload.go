package main

import (
	"log/slog"
	"sync"
	"time"
)

const reloadEvery = time.Second

// reloading returns a function that gives what load does, reading again at most once a second. While files are half
// written or wrong, the last good value stays.
func reloading[T any](log *slog.Logger, what string, load func() (T, error)) (func() T, error) {
	value, err := load()
	var mu sync.Mutex
	loadedAt := time.Now()
	failing := false
	return func() T {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(loadedAt) < reloadEvery {
			return value
		}
		next, err := load()
		if err == nil {
			value = next
		} else if !failing {
			log.Warn("keeping the last "+what, "error", err)
		}
		loadedAt = time.Now()
		failing = err != nil
		return value
	}, err
}
