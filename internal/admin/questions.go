package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/identity"
)

// questionTimeout bounds the wait for lookups that a question needs.
const questionTimeout = 10 * time.Second

func questions(in *diagnose.Inspector) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/v1/status", answer(func(context.Context, url.Values) (any, error) { return in.Status(), nil }))
	mux.Handle("/v1/map", answer(func(context.Context, url.Values) (any, error) { return in.Map(), nil }))
	mux.Handle("/v1/proxy", answer(func(ctx context.Context, q url.Values) (any, error) {
		return in.Detail(ctx, q.Get("id"), q.Get("node"))
	}))
	mux.Handle("/v1/config", answer(func(_ context.Context, q url.Values) (any, error) { return in.Config(q.Get("id"), q.Get("node")) }))
	mux.Handle("/v1/explain", answer(func(ctx context.Context, q url.Values) (any, error) {
		return in.Explain(ctx, diagnose.Call{
			Source: q.Get("source"), Destination: q.Get("destination"), Path: q.Get("path"), Method: q.Get("method"), Headers: q["header"],
		})
	}))
	return mux
}

type answer func(context.Context, url.Values) (any, error)

func (a answer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), questionTimeout)
	defer cancel()
	value, err := a(ctx, r.URL.Query())
	var body []byte
	if err == nil {
		body, err = json.Marshal(value)
	}
	if err != nil {
		fail(w, err)
		return
	}
	// The page asks every two seconds, and mostly nothing has changed.
	tag := fmt.Sprintf(`"%x"`, xxhash.Sum64(body))
	w.Header().Set("ETag", tag)
	w.Header().Set("Cache-Control", "no-store")
	if r.Header.Get("If-None-Match") == tag {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body) // the client has left
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	if errors.As(err, new(*diagnose.QuestionError)) {
		status = http.StatusBadRequest
	} else if errors.As(err, new(*identity.DeniedError)) || errors.Is(err, identity.ErrUnknownToken) {
		status = http.StatusForbidden
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(map[string]string{"error": err.Error()}) // the client has left
}
