package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/xds/xds/internal/diagnose"
)

const (
	// MaxPlanTextBytes bounds the files of one plan. Its request may be twice as large, for JSON's escapes.
	MaxPlanTextBytes = 8 << 20
	// planTimeout includes the wait for other plans.
	planTimeout = 25 * time.Second
)

// planHandler is the one question that comes in a request's body.
func planHandler(inspector *diagnose.Inspector) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var question diagnose.PlanQuestion
		decoder := json.NewDecoder(http.MaxBytesReader(w, r.Body, 2*MaxPlanTextBytes))
		// A mistyped "files" must not pass for a plan that changes nothing.
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&question); err != nil {
			const format = "the request is not JSON with files, delete, node and diff, of %d MiB at most: %v"
			writeError(w, &diagnose.QuestionError{Message: fmt.Sprintf(format, 2*MaxPlanTextBytes>>20, err)})
			return
		}
		if len(question.Files)+len(question.Deletes) == 0 {
			writeError(w, &diagnose.QuestionError{Message: "give a file, or something to delete"})
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), planTimeout)
		defer cancel()
		plan, err := inspector.Plan(ctx, question)
		writeAnswer(w, r, plan, err)
	}
}
