package ads

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/nodes"
)

var (
	modelServices = []string{"api", "db", "cache"}
	modelTypes    = []load.Type{load.Cluster, load.Endpoint, load.Listener, load.Route}
	modelNames    = map[load.Type][]string{
		load.Cluster:  {"*", apiCluster, dbCluster, cacheCluster, "missing"},
		load.Endpoint: {"*", apiCluster, dbCluster, cacheCluster, mesh.AppCluster},
		load.Listener: {"*", listenerOf("api"), listenerOf("cache")},
		load.Route:    {"api", "cache", mesh.PublicRoutes},
	}
)

// TestClientConverges interleaves requests, reconnects and catalog changes. The client reads only now and then, so many
// of its requests cross a response. It must end with what a server that saw only the last catalog holds.
func TestClientConverges(t *testing.T) {
	seed := flag.Lookup("rapid.seed")
	if seed.Value.String() == "0" {
		check(t, seed.Value.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t, rapid.Bool().Draw(t, "delta"), func(s *settings) { s.ackTimeout = 2 * time.Millisecond })
		m := &model{script: w.open(), held: map[load.Type]map[string]load.Resource{}}
		for _, typ := range modelTypes {
			m.held[typ] = map[string]load.Resource{}
		}
		m.drain()
		var change func(*world)
		changeCatalog := func(t *rapid.T) {
			change = drawCatalog(t)
			change(w)
		}
		changeCatalog(t)
		toggle := func(t *rapid.T) {
			typ := rapid.SampledFrom(modelTypes).Draw(t, "type")
			name := rapid.SampledFrom(modelNames[typ]).Draw(t, "name")
			for range rapid.IntRange(1, 3).Draw(t, "times") {
				m.toggle(typ, name)
			}
		}
		t.Repeat(map[string]func(*rapid.T){
			"change the catalog": changeCatalog,
			"toggle a name":      toggle,
			"toggle another":     toggle,
			"read and ACK":       func(*rapid.T) { m.read(m.ack) },
			"read and NACK":      func(*rapid.T) { m.read(m.nackUnlessIntentions) },
			"reconnect":          func(*rapid.T) { m.reconnect(w) },
		})

		fresh := newWorld(t, w.delta)
		change(fresh)
		want := fresh.snapshot()
		for m.read(m.ack); m.difference(want) != ""; m.read(m.ack) {
			r, err := m.Recv()
			if err != nil {
				t.Fatalf("%s: %v", m.difference(want), err)
			}
			m.last[r.Type] = *r
			m.apply(r)
			m.ack(r.Type)
		}
	})
}

func drawCatalog(t *rapid.T) func(*world) {
	var upstreams []string
	var entries []api.ConfigEntry
	sizes := map[string]int{}
	for _, service := range modelServices {
		sizes[service] = rapid.IntRange(0, 2).Draw(t, "instances of "+service)
		if rapid.Bool().Draw(t, "calls "+service) {
			upstreams = append(upstreams, service)
		}
		options := []api.ConfigEntry{speaksHTTP(service), connectTimeout(service, time.Minute), nil}
		entry := options[rapid.IntRange(0, 2).Draw(t, "entry of "+service)]
		if entry != nil {
			entries = append(entries, entry)
		}
	}
	entries = append(entries, allowToWeb(rapid.SampledFrom(modelServices).Draw(t, "caller")))
	return func(w *world) {
		w.upstreams(upstreams...)
		w.entries(entries...)
		for service, n := range sizes {
			w.scale(service, n)
		}
	}
}

// snapshot returns what web's sidecar should hold, without going through a stream.
func (w *world) snapshot() (first *nodes.Snapshot) {
	ctx, cancel := context.WithCancel(w.ctx)
	defer cancel()
	web := nodes.Proxy{
		ConsulNode: "n1",
		ID:         webProxy,
		Identity:   mesh.Local("web"),
		Kind:       string(api.ServiceKindConnectProxy),
		Served:     true,
	}
	w.cache.FollowNode(ctx, web.Key(), func(s *nodes.Snapshot) {
		first = s
		cancel()
	})
	return first
}

// model keeps what it was last sent, for as long as it is subscribed.
type model struct {
	*script
	held map[load.Type]map[string]load.Resource
}

// nackUnlessIntentions spares the one rejection that changes what the server holds: it then denies every caller.
func (m *model) nackUnlessIntentions(t load.Type) {
	if slices.ContainsFunc(m.last[t].Resources, func(r load.Resource) bool {
		return r.Name == mesh.PublicRoutes || r.Name == mesh.AppCluster && t == load.Endpoint
	}) {
		m.ack(t)
	} else {
		m.nack(t)
	}
}

func (m *model) wants(t load.Type, name string) bool {
	return slices.Contains(m.names[t], name) || slices.Contains(m.names[t], "*")
}

func (m *model) toggle(t load.Type, name string) {
	if slices.Contains(m.names[t], name) {
		m.unsubscribe(t, name)
		maps.DeleteFunc(m.held[t], func(name string, _ load.Resource) bool { return !m.wants(t, name) })
		return
	}
	if name == "*" && m.delta {
		// No delta server can know that a response to an earlier subscription arrived under this one.
		m.read(m.ack)
	}
	m.subscribe(t, name)
}

func (m *model) read(answer func(load.Type)) {
	for _, r := range m.drain() {
		m.apply(r)
		answer(r.Type)
	}
}

func (m *model) apply(r *load.Response) {
	if !m.delta && (r.Type == load.Cluster || r.Type == load.Listener) {
		clear(m.held[r.Type])
	}
	for _, name := range r.Removed {
		delete(m.held[r.Type], name)
	}
	for _, resource := range r.Resources {
		if m.wants(r.Type, resource.Name) {
			m.held[r.Type][resource.Name] = resource
		}
	}
}

func (m *model) reconnect(w *world) {
	old := m.script
	old.Close()
	m.script = w.open()
	for _, t := range modelTypes {
		m.names[t] = old.names[t]
		if len(m.names[t]) == 0 {
			continue
		}
		r := load.Request{Type: t, Names: m.names[t], Version: old.last[t].Version}
		if m.delta {
			r.Version = ""
			r.Held = versionsIn(&load.Response{Resources: slices.Collect(maps.Values(m.held[t]))})
		}
		m.send(r)
	}
}

func (m *model) difference(s *nodes.Snapshot) string {
	for _, t := range modelTypes {
		want := s.GetResources(string(t))
		for name, message := range want {
			if m.wants(t, name) && !proto.Equal(m.held[t][name].Message, message) {
				return fmt.Sprintf("the client has %v for the %s %q", m.held[t][name].Message, t, name)
			}
		}
		for name := range m.held[t] {
			canDelete := m.delta || t == load.Cluster || t == load.Listener
			if canDelete && want[name] == nil {
				return fmt.Sprintf("the client still has the %s %q", t, name)
			}
		}
	}
	return ""
}
