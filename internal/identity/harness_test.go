package identity

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/identity/consultest"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

const (
	serverToken = "the-servers-own"
	leafPath    = "/v1/agent/connect/ca/leaf/"
	listPath    = "/v1/catalog/services"
)

var everything = []string{"*"}

// world is an Authority on a fake clock, whose catalog has the services web and db.
type world struct {
	*testing.T
	authority *Authority
	store     *state.Store
	consul    *consultest.Consul
	// intercept may answer a request in Consul's place.
	intercept atomic.Pointer[interceptor]
}

type interceptor func(http.ResponseWriter, *http.Request) bool

// run also fails a test that leaves a goroutine behind, as synctest does.
func run(t *testing.T, name string, test func(*world), tune ...func(*api.Config)) {
	t.Run(name, func(t *testing.T) {
		t.Setenv(api.HTTPTokenEnvName, "")
		t.Setenv(api.HTTPTokenFileEnvName, "")
		synctest.Test(t, func(t *testing.T) {
			w := &world{T: t, store: state.NewStore()}
			w.consul = consultest.New(func() []string { return w.store.Names()[""] })
			w.consul.SetToken(serverToken, consultest.Token{
				Accessor: "server",
				Policy:   "all",
				Reads:    everything,
				Writes:   everything,
			})
			w.register("web")
			w.register("db")
			w.announceRoot()
			config := &api.Config{
				Address:    "127.0.0.1:1",
				Scheme:     "http",
				Token:      serverToken,
				HttpClient: &http.Client{Transport: w},
			}
			for _, change := range tune {
				change(config)
			}
			var err error
			w.authority, err = New(config, w.store, Options{Logger: slog.New(slog.DiscardHandler)})
			w.check(err)
			var running sync.WaitGroup
			running.Go(func() { w.authority.Run(t.Context()) })
			t.Cleanup(func() {
				running.Wait()
				w.authority.Wait()
			})
			test(w)
		})
	})
}

// RoundTrip stays in memory, since a socket would stop the fake clock.
func (w *world) RoundTrip(r *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	if intercept := w.intercept.Load(); intercept == nil || !(*intercept)(recorder, r) {
		w.consul.ServeHTTP(recorder, r)
	}
	return recorder.Result(), nil
}

func (w *world) check(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

// pass moves the fake clock, and lets everything that is due finish.
func (*world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) register(service string) {
	w.store.SetInstances(service, []*api.ServiceEntry{{
		Node:    &api.Node{Node: "n1"},
		Service: &api.AgentService{ID: service, Service: service},
	}})
}

func (w *world) announceRoot() {
	w.store.SetRoots(state.Roots{PEM: w.consul.Root(), ActivePEM: w.consul.Root()})
}

// grant gives a token a policy of its own that reads everything.
func (w *world) grant(secret string, writes ...string) {
	w.consul.SetToken(secret, consultest.Token{
		Accessor: "id-of-" + secret,
		Policy:   secret,
		Reads:    everything,
		Writes:   writes,
	})
}

// holder is a stream's side of a Session.
type holder struct {
	*Session
	ctx context.Context
}

// ended returns why the Session was ended, or nil.
func (h holder) ended() error { return context.Cause(h.ctx) }

func (w *world) tryOpen(secret string) (holder, error) {
	ctx, end := context.WithCancelCause(w.Context())
	s, err := w.authority.Open(ctx, secret, end)
	if err == nil {
		w.Cleanup(s.Close)
	}
	return holder{s, ctx}, err
}

func (w *world) open(secret string) holder {
	w.Helper()
	h, err := w.tryOpen(secret)
	w.check(err)
	return h
}

// actAs also returns a channel that receives for each new leaf.
func (w *world) actAs(h holder, service string) (*Lease, <-chan struct{}) {
	w.Helper()
	renewed := await.NewSignal()
	lease, err := h.ActAs(h.ctx, service, renewed.Notify)
	w.check(err)
	select {
	case <-renewed:
	default:
	}
	return lease, renewed
}

func (w *world) leafOf(h holder, service string) mesh.Leaf {
	w.Helper()
	lease, _ := w.actAs(h, service)
	return *lease.Leaf()
}

func (w *world) expectReads(h holder, want map[string]bool) {
	w.Helper()
	for service, want := range want {
		allowed, known := w.store.View().Reader().MayRead(h.Scope(), mesh.Local(service))
		if !known || allowed != want {
			w.Errorf("reading %s: allowed %t and known %t, want allowed %t", service, allowed, known, want)
		}
	}
}
