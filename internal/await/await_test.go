package await

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestNotificationsBeforeAWaitCountAsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signal := NewSignal()
		signal.Notify()
		signal.Notify()
		for _, want := range []time.Duration{0, time.Minute} {
			start := time.Now()
			live := signal.Wait(t.Context(), time.Minute)
			if waited := time.Since(start); !live || waited != want {
				t.Errorf("Wait returned %t after %v, want true after %v", live, waited, want)
			}
		}
	})
}

func TestSleepEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
		defer cancel()
		for _, step := range []struct {
			sleep, waited time.Duration
			live          bool
		}{
			{sleep: -time.Second, waited: 0, live: true},
			{sleep: time.Second, waited: time.Second, live: true},
			{sleep: time.Minute, waited: 2 * time.Second, live: false},
			{sleep: 0, waited: 0, live: false},
		} {
			start := time.Now()
			live := Sleep(ctx, step.sleep)
			if waited := time.Since(start); live != step.live || waited != step.waited {
				t.Errorf("Sleep(%v) returned %t after %v, want %t after %v", step.sleep, live, waited, step.live, step.waited)
			}
		}
	})
}

func TestTicksOfRelatedPeriodsFallTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		time.Sleep(300 * time.Millisecond)
		for _, step := range []struct{ period, at time.Duration }{
			{500 * time.Millisecond, 500 * time.Millisecond},
			{time.Second, time.Second},
			{time.Second, 2 * time.Second},
		} {
			if live := Tick(t.Context(), step.period); !live || time.Since(start) != step.at {
				t.Errorf("Tick(%v) returned %t at %v, want true at %v", step.period, live, time.Since(start), step.at)
			}
		}
	})
}
