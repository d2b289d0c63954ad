package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/identity"
)

// questionTimeout bounds the wait for lookups that a question needs.
const questionTimeout = 10 * time.Second

// questionRoutes returns the routes under /v1/, one for each question that an Inspector answers.
func questionRoutes(inspector *diagnose.Inspector) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/v1/status", jsonHandler(func(ctx context.Context, query url.Values) (any, error) {
		status := inspector.Status(ctx)
		if isSet(query, "details") {
			return status.WithShortNames(), nil
		}
		return status.Brief(), nil
	}))
	mux.Handle("/v1/map", jsonHandler(func(ctx context.Context, query url.Values) (any, error) {
		return briefUnlessAsked(inspector.Map(ctx), query), nil
	}))
	mux.Handle("/v1/service", jsonHandler(func(ctx context.Context, query url.Values) (any, error) {
		return inspector.Service(ctx, query.Get("name"))
	}))
	mux.Handle("/v1/proxy", jsonHandler(func(ctx context.Context, query url.Values) (any, error) {
		detail, err := inspector.Detail(ctx, proxyQuestion(query))
		return briefUnlessAsked(detail, query), err
	}))
	mux.Handle("/v1/config", jsonHandler(func(ctx context.Context, query url.Values) (any, error) {
		return inspector.Config(ctx, proxyQuestion(query))
	}))
	mux.Handle(diagnose.ReportPath, jsonHandler(func(_ context.Context, query url.Values) (any, error) {
		return inspector.Report(query.Get("asker")), nil
	}))
	mux.Handle("/v1/explain", jsonHandler(func(ctx context.Context, query url.Values) (any, error) {
		return inspector.Explain(ctx, diagnose.Call{
			Source:      query.Get("source"),
			Destination: query.Get("destination"),
			Path:        query.Get("path"),
			Method:      query.Get("method"),
			Headers:     query["header"],
		})
	}))
	return mux
}

func isSet(query url.Values, name string) bool {
	set, _ := strconv.ParseBool(query.Get(name))
	return set
}

func briefUnlessAsked[T interface{ Brief() T }](answer T, query url.Values) T {
	if isSet(query, "details") {
		return answer
	}
	return answer.Brief()
}

func proxyQuestion(query url.Values) diagnose.ProxyQuestion {
	return diagnose.ProxyQuestion{ID: query.Get("id"), Node: query.Get("node"), Alone: isSet(query, "alone")}
}

// jsonHandler answers a request's query parameters with a value, which is sent as JSON.
type jsonHandler func(context.Context, url.Values) (any, error)

func (h jsonHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), questionTimeout)
	defer cancel()
	answer, err := h(ctx, r.URL.Query())
	writeAnswer(w, r, answer, err)
}

// writeAnswer sends the error if there is one, and otherwise the answer as JSON.
func writeAnswer(w http.ResponseWriter, r *http.Request, answer any, err error) {
	if err != nil {
		writeError(w, err)
		return
	}
	body, err := json.Marshal(answer)
	if err != nil {
		writeError(w, err)
		return
	}
	// The page asks every two seconds, and mostly nothing has changed.
	etag := fmt.Sprintf(`"%x"`, xxhash.Sum64(body))
	w.Header().Set("ETag", etag)
	w.Header().Set("Cache-Control", "no-store")
	if r.Header.Get("If-None-Match") == etag {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body) // an error means that the client has left
}

func writeError(w http.ResponseWriter, err error) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(statusOf(err))
	body := map[string]string{"error": err.Error()}
	_ = json.NewEncoder(w).Encode(body) // an error means that the client has left
}

// statusOf returns the HTTP status for an error.
func statusOf(err error) int {
	_, isBadQuestion := errors.AsType[*diagnose.QuestionError](err)
	_, isDenied := errors.AsType[*identity.DeniedError](err)
	switch {
	case isBadQuestion:
		return http.StatusBadRequest
	case isDenied || errors.Is(err, identity.ErrUnknownToken):
		return http.StatusForbidden
	}
	return http.StatusServiceUnavailable
}
