package selftest

import (
	"context"
	"fmt"
	"time"

	"github.com/xds/xds/internal/diagnose"
)

func ok(format string, args ...any) diagnose.Step {
	return diagnose.Step{Result: diagnose.OK, Text: fmt.Sprintf(format, args...)}
}

func warning(fix, format string, args ...any) diagnose.Step {
	return diagnose.Step{Result: diagnose.Warning, Text: fmt.Sprintf(format, args...), Fix: fix}
}

// unknown is for what keeps the test from running, and broken for what is wrong with Consul, the server or Envoy.
func unknown(fix, format string, args ...any) diagnose.Step {
	return diagnose.Step{Result: diagnose.Unknown, Text: fmt.Sprintf(format, args...), Fix: fix}
}

func broken(fix, format string, args ...any) diagnose.Step {
	return diagnose.Step{Result: diagnose.Broken, Text: fmt.Sprintf(format, args...), Fix: fix}
}

func failed(step diagnose.Step) bool {
	return step.Result == diagnose.Broken || step.Result == diagnose.Unknown
}

// failure is a step as the cause for which a run is aborted.
type failure diagnose.Step

func (f failure) Error() string { return f.Text }

// retry calls try until it returns nil or ctx ends, since Envoy has no event for a change that has taken effect.
// It returns the last error that the end of ctx did not cause, if there is one.
func retry(ctx context.Context, try func(context.Context) error) (last error) {
	const pause = 50 * time.Millisecond
	for {
		err := try(ctx)
		if err == nil {
			return nil
		}
		// A dial can see the deadline a moment before ctx does.
		deadline, hasDeadline := ctx.Deadline()
		cutShort := ctx.Err() != nil || hasDeadline && !time.Now().Before(deadline)
		if last == nil || !cutShort {
			last = err
		}
		select {
		case <-ctx.Done():
			return last
		case <-time.After(pause):
		}
	}
}
