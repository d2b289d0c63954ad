//go:build linux

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/internal/load"
)

const (
	// waveSize is how many services are registered at once.
	waveSize = 500
	// entriesEvery says which of them have config entries. Those cannot be written in batches.
	entriesEvery = 10
	// txnSize is the most operations that Consul takes in one transaction.
	txnSize      = 64
	growthNode   = "growth"
	growthCaller = "caller"
)

// growth measures what stays in the heap of services that have come and gone.
func growth(out *results) {
	s := standard(ours)
	s.Proxies = 1
	s.secure = true
	run("growth", func(t h.T) {
		r := newRig(t, s).startServer()
		proxy := r.connectTransparent()
		// The first waves take pools and tables to their working size.
		r.comeAndGo(proxy, "warm", 2*waveSize)
		add := out.table("Live heap, MB").column(xdsColumn)
		add(fmt.Sprintf("After %d services have come and gone", 2*waveSize), r.liveHeap(0)/1e6)
		gone := 0
		for _, total := range []int{2 * *proxies, 20 * *proxies} {
			r.comeAndGo(proxy, fmt.Sprint("to", total), total-gone)
			gone = total
			add(fmt.Sprintf("After %d more", total), r.liveHeap(gone)/1e6)
		}
	})
}

// connectTransparent opens the stream of a transparent proxy that may call every service.
func (r *rig) connectTransparent() *load.Proxy {
	r.consul.Intend("*", growthCaller+" allow")
	r.consul.Catalog(`{Node: %s, Address: 127.0.0.1, Service: {Kind: connect-proxy, Service: caller-proxy, Port: 21000,
		Proxy: {DestinationServiceName: %s, Mode: transparent}}}`, growthNode, growthCaller)
	config := r.setup.Client
	config.Token = r.consul.NewToken(h.ReadPolicy + ` service_prefix "caller" { policy = "write" }`).SecretID
	config.Node = &corev3.Node{Id: "caller-proxy", Cluster: growthCaller}
	proxy, err := load.Connect(context.Background(), config)
	h.Check(r.t, err)
	r.t.Cleanup(proxy.Close)
	r.awaitProxy(proxy, func(s load.State) bool { return s.Ready })
	return proxy
}

func (r *rig) awaitProxy(proxy *load.Proxy, condition func(load.State) bool) {
	ctx, cancel := context.WithTimeout(context.Background(), h.Patience)
	defer cancel()
	h.Check(r.t, proxy.Wait(ctx, condition))
}

// comeAndGo registers and removes so many services of new names, in waves that xds is seen to follow.
func (r *rig) comeAndGo(proxy *load.Proxy, prefix string, count int) {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprintf("%s-service-%d", prefix, i)
	}
	standing := r.knownProxies()
	for wave := range slices.Chunk(names, waveSize) {
		var responses int
		proxy.Inspect(func(s load.State) { responses = s.Responses })
		r.transact(api.ServiceSet, wave)
		for _, entry := range entriesOf(wave) {
			_, _, err := r.consul.Client.ConfigEntries().Set(entry, nil)
			h.Check(r.t, err)
		}
		r.awaitKnownProxies(standing + len(wave))
		r.awaitProxy(proxy, func(s load.State) bool { return s.Responses > responses })

		r.transact(api.ServiceDelete, wave)
		for _, entry := range slices.Backward(entriesOf(wave)) {
			r.consul.Delete(entry.GetKind(), entry.GetName())
		}
		r.awaitKnownProxies(standing)
	}
}

// transact registers or removes an instance and a sidecar of each name.
func (r *rig) transact(verb api.ServiceOp, names []string) {
	var ops api.TxnOps
	for _, name := range names {
		app := api.AgentService{ID: name, Service: name, Port: 8080}
		sidecar := api.AgentService{
			Kind:    api.ServiceKindConnectProxy,
			ID:      name + "-sidecar-proxy",
			Service: name + "-sidecar-proxy",
			Port:    21000,
			Proxy:   &api.AgentServiceConnectProxyConfig{DestinationServiceName: name},
		}
		for _, service := range []api.AgentService{app, sidecar} {
			ops = append(ops, &api.TxnOp{Service: &api.ServiceTxnOp{Verb: verb, Node: growthNode, Service: service}})
		}
	}
	for batch := range slices.Chunk(ops, txnSize) {
		ok, response, _, err := r.consul.Client.Txn().Txn(batch, nil)
		h.Check(r.t, err)
		if !ok {
			r.t.Fatalf("Consul refused a transaction: %s", response.Errors[0].What)
		}
	}
}

func entriesOf(names []string) (entries []api.ConfigEntry) {
	for group := range slices.Chunk(names, entriesEvery) {
		name := group[0]
		var sources []*api.SourceIntention
		for _, source := range group {
			sources = append(sources, &api.SourceIntention{Name: source, Action: api.IntentionActionAllow})
		}
		entries = append(entries,
			&api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: name, Protocol: "http"},
			&api.ServiceResolverConfigEntry{Kind: api.ServiceResolver, Name: name},
			&api.ServiceIntentionsConfigEntry{Kind: api.ServiceIntentions, Name: name, Sources: sources})
	}
	return entries
}

func (r *rig) askAdmin(path string) string {
	reply := h.Get(r.xds.Admin, path, "X-Consul-Token: "+r.consul.Token)
	h.Check(r.t, reply.Is(200))
	return reply.Body
}

// knownProxies counts the proxies that xds has mirrored.
func (r *rig) knownProxies() int {
	var status struct{ Proxies []struct{} }
	h.Check(r.t, json.Unmarshal([]byte(r.askAdmin("/v1/status")), &status))
	return len(status.Proxies)
}

func (r *rig) awaitKnownProxies(want int) {
	h.Eventually(r.t, "xds to follow the catalog", func() error {
		if got := r.knownProxies(); got != want {
			return fmt.Errorf("it knows %d proxies, want %d", got, want)
		}
		return nil
	})
}

var heapAlloc = regexp.MustCompile(`# HeapAlloc = (\d+)`)

// liveHeap returns the bytes that are left in the heap of xds at rest, once so many services have gone.
func (r *rig) liveHeap(gone int) float64 {
	r.settle()
	// A sync.Pool takes two collections to empty.
	r.askAdmin("/debug/pprof/heap?gc=1")
	match := heapAlloc.FindStringSubmatch(r.askAdmin("/debug/pprof/heap?gc=1&debug=1"))
	bytes, err := strconv.ParseFloat(match[1], 64)
	h.Check(r.t, err)
	if *profiles != "" {
		h.Check(r.t, os.MkdirAll(*profiles, 0o750))
		r.profile(fmt.Sprintf("growth-%d.heap", gone), "heap")
	}
	return bytes
}
