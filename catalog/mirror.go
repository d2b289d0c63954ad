// Package catalog watches Consul, and keeps a copy of it in memory for package snapshot to build on. Consul's services,
// config entries and CA roots go in, with the hostnames and agents' checks that builds ask for; a filled Store comes
// out.
//
// Most programs need only NewStore, NewMirror and Run. The other methods of Mirror check a setup before it is used.
package catalog

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/state"
)

// Store holds the mirrored state. It serves one Mirror and one snapshot.Cache.
type Store state.Store

// NewStore returns an empty Store.
func NewStore() *Store { return (*Store)(state.NewStore()) }

// Mirror keeps a Store equal to Consul.
type Mirror struct {
	// Programs may compare Mirrors, and apidiff holds us to that. So no field may be a map, a slice or a function.

	store    *state.Store
	settings *Settings
	log      *slog.Logger
	config   *api.Config
	client   *api.Client
	// unpooledClient makes a new connection for each request.
	unpooledClient *api.Client
	transport      *transport
	services       *serviceSet
	versions       *serverVersions
	outage         *outage
	chainPace      chainPace
	// importAppeared has the peerings read at once, so that a gateway learns of an import along with its callers.
	importAppeared await.Signal
	// rereads restarts the global queries after Consul's state went back.
	rereads *cancelGroup
	// restoredAt is when that last happened.
	restoredAt atomic.Pointer[time.Time]
	// aclsDeny is set while ACLs deny by default, and editionKnown once the edition has been detected.
	aclsDeny     atomic.Bool
	editionKnown atomic.Bool
}

// NewMirror returns a Mirror of the Consul that config leads to. Its token must read all services and nodes.
// It completes config as api.NewClient does, so that other clients made from it share the Mirror's connections.
func NewMirror(config *api.Config, store *Store, options Options) (*Mirror, error) {
	m := &Mirror{
		store:          (*state.Store)(store),
		settings:       options.Settings.withDefaults(),
		log:            cmp.Or(options.Logger, slog.Default()),
		config:         config,
		versions:       &serverVersions{},
		rereads:        &cancelGroup{},
		chainPace:      newChainPace(),
		importAppeared: await.NewSignal(),
	}
	if err := m.makeClients(); err != nil {
		return nil, fmt.Errorf("cannot use the Consul settings: %w", err)
	}
	m.outage = &outage{store: m.store, log: m.log, config: config, rightsRestored: m.readAgain}
	m.services = newServiceSet(m)
	promauto.With(m.settings.Metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "xds_consul_contact_age_seconds",
		Help: "Time since Consul's leader last confirmed the intentions. Up to 11 s is normal.",
	}, func() float64 { return m.store.Age().Seconds() })
	promauto.With(m.settings.Metrics).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "xds_consul_rights_lost",
		Help: "1 while the server's own token cannot read what it could before, and 0 otherwise.",
	}, func() float64 {
		if m.store.LacksRights() {
			return 1
		}
		return 0
	})
	return m, nil
}

// makeClients completes the config, and makes all its requests pass through the Mirror's transport.
func (m *Mirror) makeClients() (err error) {
	config := m.config
	// This first client is made only to fill in config.HttpClient.
	if _, err := api.NewClient(config); err != nil {
		return err
	}
	if pool, ok := config.HttpClient.Transport.(*http.Transport); ok {
		tunePool(pool, m.settings)
	}
	m.transport = newTransport(cmp.Or(config.HttpClient.Transport, http.DefaultTransport), m.settings)
	config.HttpClient = m.transport.client()
	if m.settings.Token != nil {
		config.Token = m.transport.tokenPlaceholder
	}
	m.client, err = api.NewClient(config)
	if err != nil {
		return err
	}
	unpooled := *config
	unpooled.HttpClient = m.transport.over(withoutPool(m.transport.next)).client()
	m.unpooledClient, err = api.NewClient(&unpooled)
	return err
}

// watchLoop keeps one part of the Store current until ctx ends. It calls loaded once that part is filled, and may call
// it again.
type watchLoop func(ctx context.Context, loaded func())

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

	defer m.transport.closeIdle()
	var running, loading sync.WaitGroup
	defer running.Wait()
	loops := append(m.entryLoops(), m.watchRoots, m.services.run, m.followPeerings)
	for _, watch := range loops {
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
	running.Go(func() { m.probe(ctx) })
	running.Go(func() { m.followBudget(ctx) })
	loading.Wait()
	if ctx.Err() == nil {
		m.store.MarkSynced()
		m.log.Info("in sync with Consul", "datacenter", cluster.Datacenter, "default_allow", cluster.DefaultAllow)
	}
	return nil
}
