package state

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Defaults of Options.
const (
	DefaultWait = time.Minute
	// DefaultWatches leaves room, under an agent's limit of 200 connections per address, for our other queries and
	// for those that a previous process abandoned.
	DefaultWatches = 60
)

// Options tune a Mirror. The zero value is usable.
type Options struct {
	// Wait is the longest that a health query blocks.
	Wait time.Duration
	// Watches is how many service names get a blocking query of their own. On HTTP/2 they all do.
	Watches int
	// DefaultAllow overrides the default intention that Consul reports.
	DefaultAllow *bool
	// Token, if set, gives the token for each request, in place of the one in the api.Config.
	Token func() string
	// RequireACLs makes Run fail unless Consul denies by default.
	RequireACLs bool
	// HealthGrace is how long a check that fails only through its agent has StatusGrace. Zero is off.
	HealthGrace time.Duration
	// AgentRanges holds the addresses at which other nodes' agents may be asked for checks, with the Mirror's token.
	AgentRanges []netip.Prefix
	Resolver    *net.Resolver
	Logger      *slog.Logger
	Metrics     prometheus.Registerer
}

// Mirror keeps a Store equal to Consul.
type Mirror struct {
	store     *Store
	options   Options
	config    *api.Config
	client    *api.Client
	transport *meter
	log       *slog.Logger
	names     *nameSet
	outage    outage
	// reread wakes the global queries after Consul's state went backwards.
	reread broadcast
	// restored is when that last happened.
	restored atomic.Pointer[time.Time]
	// streamsProxies is set when every server is new enough for that.
	streamsProxies atomic.Bool
}

// NewMirror returns a Mirror of the Consul that config leads to. It completes config as api.NewClient does, so that
// other clients made from it share the Mirror's connections.
func NewMirror(config *api.Config, store *Store, options Options) (*Mirror, error) {
	options.Wait = cmp.Or(options.Wait, DefaultWait)
	options.Watches = cmp.Or(options.Watches, DefaultWatches)
	options.Resolver = cmp.Or(options.Resolver, net.DefaultResolver)
	options.Logger = cmp.Or(options.Logger, slog.Default())
	if _, err := api.NewClient(config); err != nil {
		return nil, fmt.Errorf("cannot use the Consul settings: %w", err)
	}
	if t, ok := config.HttpClient.Transport.(*http.Transport); ok {
		t.DisableKeepAlives = false
		t.MaxConnsPerHost = options.Connections()
		t.MaxIdleConnsPerHost = otherConnections / 2
		// On HTTP/2 a request that times out leaves its dead connection in use.
		t.HTTP2 = &http.HTTP2Config{SendPingTimeout: lostAfter, PingTimeout: lostAfter}
	}
	transport := newMeter(cmp.Or(config.HttpClient.Transport, http.DefaultTransport), options)
	config.HttpClient = transport.client(transport.next)
	if options.Token != nil {
		config.Token = transport.placeholder
	}
	promauto.With(options.Metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "xds_consul_contact_age_seconds", Help: "Time since Consul's leader last confirmed the intentions. Up to 11 s is normal.",
	}, func() float64 { return store.Age().Seconds() })
	client, err := api.NewClient(config)
	if err != nil {
		return nil, fmt.Errorf("cannot use the Consul settings: %w", err)
	}
	m := &Mirror{store: store, options: options, config: config, client: client, transport: transport, log: options.Logger}
	m.names = newNameSet(m)
	return m, nil
}

// Connections returns the most that a Mirror opens to Consul.
func (o Options) Connections() int { return o.Watches + otherConnections }

// otherConnections covers the global queries, refetches, lookups, token checks and certificates.
const otherConnections = 64

// Run mirrors Consul until ctx ends. It waits for a Consul that is not up, and returns an error for a mistake that
// waiting cannot cure.
func (m *Mirror) Run(ctx context.Context) error {
	cluster, err := m.connect(ctx)
	if ctx.Err() != nil {
		return nil
	}
	if err != nil {
		return err
	}
	m.store.SetCluster(cluster)

	var running, loading sync.WaitGroup
	defer running.Wait()
	for _, watch := range []func(context.Context, func()){m.watchRoots, m.watchIntentions, m.watchEntries, m.names.run} {
		loading.Add(1)
		loaded := sync.OnceFunc(loading.Done)
		running.Go(func() {
			defer loaded()
			watch(ctx, loaded)
		})
	}
	running.Go(func() { m.pollCluster(ctx, cluster) })
	running.Go(func() { m.serveLookups(ctx) })
	running.Go(func() { m.heartbeat(ctx) })
	loading.Wait()
	if ctx.Err() == nil {
		m.store.MarkSynced()
		m.log.Info("in sync with Consul", "datacenter", cluster.Datacenter, "default_allow", cluster.DefaultAllow)
	}
	return nil
}
