package catalog

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"sync"
	"testing"

	"github.com/hashicorp/consul/api"
	"go.uber.org/goleak"

	"github.com/xds/xds/internal/identity/consultest"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// quietConsul answers as Consul does while nothing changes.
type quietConsul struct {
	// self is the answer of /v1/agent/self.
	self string

	mu sync.Mutex
	// versions has the version of each server.
	versions []string
	// askedKinds holds the kinds of config entry that were asked for since setVersions.
	askedKinds map[string]bool
}

func (c *quietConsul) setVersions(versions ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.versions = versions
	c.askedKinds = map[string]bool{}
}

func (c *quietConsul) wasAskedFor(kind string) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.askedKinds[kind]
}

func (c *quietConsul) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if consultest.RefusesNamespaces(w, r) {
		return
	}
	answer := c.answer(r.URL.Path)
	if r.URL.Query().Has("index") {
		<-r.Context().Done()
		return
	}
	w.Header().Set("X-Consul-Index", "5")
	w.Header().Set("X-Consul-LastContact", "0")
	w.Header().Set("X-Consul-Default-Acl-Policy", "deny")
	fmt.Fprint(w, answer)
}

func (c *quietConsul) answer(urlPath string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	if path.Dir(urlPath) == "/v1/config" {
		c.askedKinds[path.Base(urlPath)] = true
	}
	switch urlPath {
	case "/v1/health/service/consul":
		const server = `{
			"Node": {"Node": "server-%d", "Datacenter": "dc1"},
			"Service": {"Service": "consul", "Meta": {"version": %q}}
		}`
		var servers []string
		for i, version := range c.versions {
			servers = append(servers, fmt.Sprintf(server, i, version))
		}
		return "[" + strings.Join(servers, ",") + "]"
	case "/v1/catalog/services":
		return `{"consul": [], "a": [], "b": []}`
	case "/v1/config/mesh":
		return `[{"Kind": "mesh"}]`
	case "/v1/connect/ca/roots", "/v1/connect/intentions/match", "/v1/connect/intentions/check":
		return "{}"
	case "/v1/status/leader":
		return `"leader"`
	case "/v1/agent/self":
		return c.self
	}
	return "[]"
}

// startMirror runs a Mirror until stop is called, and returns once it is in sync.
func startMirror(t *testing.T, config *api.Config) (store *state.Store, stop func()) {
	t.Helper()
	return startLoggingMirror(t, config, io.Discard, 1)
}

// lockedLog is a log that may be read while a Mirror writes to it.
type lockedLog struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *lockedLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *lockedLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// startLoggingMirror is startMirror with a log, and a number of watches.
func startLoggingMirror(t *testing.T, config *api.Config, log io.Writer, watches int) (store *state.Store, stop func()) {
	t.Helper()
	store = state.NewStore()
	options := Options{Logger: slog.New(slog.NewTextHandler(log, nil)), Settings: &Settings{Watches: watches}}
	mirror, err := NewMirror(config, (*Store)(store), options)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- mirror.Run(ctx) }()
	select {
	case err := <-ended:
		t.Fatal(err)
	case <-store.Synced():
	}
	return store, func() {
		cancel()
		if err := <-ended; err != nil {
			t.Error(err)
		}
	}
}

func TestTheMirrorReadsANewerDefaultIntentionAndLeavesNoGoroutine(t *testing.T) {
	defer goleak.VerifyNone(t, goleak.IgnoreCurrent())
	for _, c := range []struct {
		version, policy string
		want            bool
	}{
		{"1.17.3", "allow", false},
		{"1.18.0", "allow", true},
		{"2.0.1", "allow", true},
		{"2.0.1", "deny", false},
		{"2.0.1", "", false},
	} {
		consul := &quietConsul{self: `{"DebugConfig": {"DefaultIntentionPolicy": "` + c.policy + `"}}`}
		consul.setVersions(c.version)
		server := httptest.NewServer(consul)
		store, stop := startMirror(t, &api.Config{Address: server.URL})
		reader := store.View().Reader()
		reader.Remote(mesh.ServiceID{Datacenter: "dc2", Name: "a"}, true)
		feed := store.NewFeed()
		store.Want(map[state.Key]int{reader.Keys()[0]: 1})
		for !store.View().Reader().Remote(mesh.ServiceID{Datacenter: "dc2", Name: "a"}, true).Answered {
			<-feed.Changed()
		}
		got := reader.Cluster().DefaultAllow
		if got != c.want {
			t.Errorf("Consul %s with the policy %q: default allow is %t", c.version, c.policy, got)
		}
		stop()
		server.Close()
	}
}
