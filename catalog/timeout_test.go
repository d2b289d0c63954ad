package catalog

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

func TestATimeoutCountsConsulsTimeAndNotTheWaitForAConnection(t *testing.T) {
	const timeout = 500 * time.Millisecond
	arrived := make(chan struct{}, 1)
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hang" {
			arrived <- struct{}{}
			<-r.Context().Done()
		}
	}))
	defer server.Close()
	pool := &http.Transport{MaxConnsPerHost: 1}
	defer pool.CloseIdleConnections()
	client := newTransport(pool, &Settings{Metrics: prometheus.NewRegistry()}).client()
	get := func(path string, timeout time.Duration) error {
		request, _ := http.NewRequestWithContext(withShortTimeout(t.Context(), timeout), http.MethodGet, server.URL+path, nil)
		response, err := client.Do(request)
		if err != nil {
			return err
		}
		return response.Body.Close()
	}

	hung := make(chan error)
	go func() { hung <- get("/hang", 3*timeout) }()
	<-arrived
	if err := get("/quick", timeout); err != nil {
		t.Errorf("a request that only waited for the one connection failed: %v", err)
	}
	if err := <-hung; !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a request that got no answer ended with %v", err)
	}
}
