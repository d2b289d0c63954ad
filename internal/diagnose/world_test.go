package diagnose_test

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/diagnose"
	"github.com/xds/xds/internal/identity"
	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/snapshot"
)

// patience bounds a test that would otherwise hang.
const patience = 30 * time.Second

// world is a server on loopback, to which the Envoys of a given are connected.
type world struct {
	*diagnose.Inspector
	t       testing.TB
	ctx     context.Context
	given   *given
	consul  *stubConsul
	address string
}

// envoy is a simulated client. The zero value takes all that it is sent.
type envoy struct {
	// Token is "root" unless it is set.
	Token    string
	Cluster  string
	Metadata map[string]any
	// Minor makes it Envoy 1.Minor.
	Minor uint32
	// GRPC makes it a gRPC app that asks for these targets.
	GRPC []string

	// Shows makes it a client that asks for one type and goes no further. The test waits for this text in its status.
	Shows string
	// Asks is that type: listener, or else cluster.
	Asks string
	// Rejects makes it reject the response, with Shows as its reason.
	Rejects bool
	// Silent makes it leave the response unanswered, for longer than the server waits.
	Silent bool
	// Configured makes it say that it has resources from an earlier stream.
	Configured bool
}

func newWorld(t testing.TB, input string) *world {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	g := parseGiven(t, input)
	w := &world{t: t, ctx: ctx, given: g, consul: startConsul(t, g)}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)

	log := slog.New(slog.DiscardHandler)
	store := state.NewStore()
	if g.Mirrored {
		mirror, err := catalog.NewMirror(w.consul.config(), (*catalog.Store)(store), catalog.Options{Logger: log})
		check(t, err)
		running.Go(func() { _ = mirror.Run(ctx) }) // a failure shows in the wait below
	} else {
		w.fill(store)
	}
	authority, err := identity.New(w.consul.config(), store, identity.Options{Logger: log})
	check(t, err)
	t.Cleanup(authority.Wait)
	cache := snapshot.New((*catalog.Store)(store), snapshot.Options{Logger: log})
	running.Go(func() { authority.Run(ctx) })
	running.Go(func() { cache.Run(ctx) })

	options := ads.Options{AckTimeout: time.Hour, Fallback: startFallback(t, g), Logger: log}
	for _, e := range g.Envoys {
		if e.Silent {
			options.AckTimeout = time.Millisecond
		}
	}
	server := ads.NewServer(store, cache, authority, options)
	w.Inspector = &diagnose.Inspector{Store: store, Cache: cache, Server: server}
	w.address = serveGRPC(t, w.Server.GRPC())
	if g.Mirrored {
		select {
		case <-store.Synced():
		case <-ctx.Done():
			t.Fatalf("the mirror is not in sync: %s", store.Trouble())
		}
	}
	for id, e := range g.envoys() {
		w.connect(id, e)
	}
	return w
}

func (w *world) fill(store *state.Store) {
	store.SetCluster(state.ConsulCluster{Datacenter: "dc1", DefaultAllow: !w.given.DefaultDeny, JWT: w.given.JWT})
	store.SetRoots(state.Roots{TrustDomain: trustDomain, PEM: w.consul.Root(), ActivePEM: w.consul.Root()})
	store.SetEntries(w.given.entriesByKind(w.t))
	for name, instances := range w.given.instancesIn("dc1") {
		store.SetInstances(name, instances)
	}
	// A mesh gateway asks for these two.
	r := store.View().Reader()
	r.Datacenters()
	r.Federation()
	state.SetLookup(store, r.Keys()[0], state.Lookup[[]string]{Answered: true})
	state.SetLookup(store, r.Keys()[1], state.Lookup[state.Federation]{Answered: true})
	if !w.given.Unsynced {
		store.MarkSynced()
	}
}

// newDoctor returns a Doctor of a stub Consul, for a server that may have three watches.
func newDoctor(t testing.TB, consul *stubConsul) *diagnose.Doctor {
	doctor, err := diagnose.NewDoctor(consul.config(), catalog.Settings{Watches: 3})
	check(t, err)
	return doctor
}

// connect returns once the server's view of the client has settled.
func (w *world) connect(id string, e envoy) {
	w.t.Helper()
	metadata, err := structpb.NewStruct(e.Metadata)
	check(w.t, err)
	node := &corev3.Node{Id: id, Cluster: e.Cluster, Metadata: metadata}
	if e.Minor != 0 {
		build := &corev3.BuildVersion{Version: &typev3.SemanticVersion{MajorNumber: 1, MinorNumber: e.Minor}}
		node.UserAgentName = "envoy"
		node.UserAgentVersionType = &corev3.Node_UserAgentBuildVersion{UserAgentBuildVersion: build}
	}
	config := load.Config{Address: w.address, Token: cmp.Or(e.Token, rootToken), Delta: true, Node: node}
	if e.GRPC != nil {
		node.UserAgentName = "gRPC Go"
		config.Delta = false
		stream, err := load.Open(w.ctx, config)
		check(w.t, err)
		w.t.Cleanup(stream.Close)
		check(w.t, stream.Send(load.Request{Type: load.Listener, Names: e.GRPC}))
		r, err := stream.Recv()
		check(w.t, err)
		check(w.t, stream.Send(load.Request{Type: load.Listener, Names: e.GRPC, Nonce: r.Nonce, Version: r.Version}))
		w.await(id, func(row string) bool { return !strings.Contains(row, `"pending"`) })
		return
	}
	if e.Shows != "" {
		w.askOnce(config, e)
		w.await(id, func(row string) bool { return strings.Contains(row, e.Shows) })
		return
	}
	proxy, err := load.Connect(w.ctx, config)
	check(w.t, err)
	w.t.Cleanup(proxy.Close)
	check(w.t, proxy.Wait(w.ctx, func(s load.State) bool { return s.Ready }))
	w.await(id, func(row string) bool { return !strings.Contains(row, `"pending"`) })
}

func (w *world) askOnce(config load.Config, e envoy) {
	w.t.Helper()
	stream, err := load.Open(w.ctx, config)
	check(w.t, err)
	w.t.Cleanup(stream.Close)
	request := load.Request{Type: load.Cluster}
	if e.Asks == "listener" {
		request.Type = load.Listener
	}
	if e.Configured {
		request.Held = map[string]string{"local_app": "1"}
	}
	check(w.t, stream.Send(request))
	if !e.Rejects && !e.Silent {
		return
	}
	response, err := stream.Recv()
	check(w.t, err)
	if e.Rejects {
		check(w.t, stream.Send(load.Request{Type: request.Type, Nonce: response.Nonce, Reject: e.Shows}))
	}
}

// await waits until a client's row of the status, in JSON, meets a condition. It polls, as the page does.
func (w *world) await(id string, met func(row string) bool) {
	w.t.Helper()
	for {
		proxies := w.Status(w.ctx).Proxies
		if slices.ContainsFunc(proxies, func(p diagnose.Proxy) bool {
			return p.ID == id && p.State != diagnose.Absent && met(asJSON(w.t, p))
		}) {
			return
		}
		select {
		case <-w.ctx.Done():
			w.t.Fatalf("%s has not settled: %s", id, asJSON(w.t, proxies))
		case <-time.After(time.Millisecond):
		}
	}
}

func asJSON(t testing.TB, value any) string {
	t.Helper()
	encoded, err := json.Marshal(value)
	check(t, err)
	return string(encoded)
}
