package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"
)

const reloadEvery = time.Second

// reloader knows the settings that come from files, so that they can all be read again at once.
type reloader struct {
	log *slog.Logger
	// readers is complete before onHangup's goroutine starts.
	readers []func() error
}

// follow returns a function that gives what load does, reading again at most once a second. While files are half
// written or wrong, the last good value stays.
func follow[T any](r *reloader, what string, load func() (T, error)) (func() T, error) {
	value, err := load()
	var mu sync.Mutex
	loadedAt := time.Now()
	failing := false
	read := func() error {
		next, err := load()
		if err == nil {
			value = next
		} else if !failing {
			r.log.Warn("keeping the last "+what, "error", err)
		}
		loadedAt = time.Now()
		failing = err != nil
		return err
	}
	r.readers = append(r.readers, func() error {
		mu.Lock()
		defer mu.Unlock()
		// Whoever asks for a reload is told again.
		failing = false
		return read()
	})
	return func() T {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(loadedAt) >= reloadEvery {
			_ = read() // it logs
		}
		return value
	}, err
}

// catchHangups keeps SIGHUP from ending the process.
func catchHangups() <-chan os.Signal {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	return hangups
}

// onHangup reads all files again at each signal, until ctx ends.
func (r *reloader) onHangup(ctx context.Context, hangups <-chan os.Signal) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
		}
		failed := 0
		for _, read := range r.readers {
			if read() != nil {
				failed++
			}
		}
		r.log.Info("read the files again; flags and variables need a restart", "failed", failed)
	}
}
