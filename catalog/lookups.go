package catalog

import (
	"context"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/state"
)

const (
	// slowLookupAfter is how long a first lookup may hold back its readers.
	slowLookupAfter = 500 * time.Millisecond
	// lookupLinger keeps a lookup running between the end of one stream and the start of the next.
	lookupLinger = 10 * time.Second
	// lookupPollEvery paces what cannot block: hostnames, prepared queries, and remote services past remoteWatches.
	lookupPollEvery = 5 * time.Second
	// lookupRetryAfter is the least pause after a failure.
	lookupRetryAfter = time.Second
	// remoteWatches bounds the blocking queries on services of other datacenters and of peers, on HTTP/1.1.
	remoteWatches = 24
	// remotePause is the pause between two of those queries for one service.
	remotePause = 50 * time.Millisecond
)

// lookupFunc fetches the current answer of a lookup.
type lookupFunc[T any] func(context.Context) (T, error)

type runningLookup struct {
	// stop ends the lookup and waits for it.
	stop       func()
	lastWanted time.Time
}

// serveLookups runs a goroutine for each wanted key that is not mirrored anyway.
func (m *Mirror) serveLookups(ctx context.Context) {
	running := map[state.Key]*runningLookup{}
	defer func() {
		for _, lookup := range running {
			lookup.stop()
		}
	}()
	watches := semaphore.NewWeighted(remoteWatches)
	tick := time.NewTicker(lookupLinger / 2)
	defer tick.Stop()
	for await.Sleep(ctx, time.Millisecond) {
		select {
		case <-ctx.Done():
		case <-m.store.LookupsChanged():
		case <-tick.C:
		}
		now := time.Now()
		for key := range m.store.WantedLookups() {
			if running[key] == nil {
				running[key] = m.startLookup(ctx, key, watches)
			}
			running[key].lastWanted = now
		}
		for key, lookup := range running {
			if now.Sub(lookup.lastWanted) > lookupLinger {
				lookup.stop()
				delete(running, key)
				m.store.DeleteLookup(key)
			}
		}
	}
}

func (m *Mirror) startLookup(ctx context.Context, key state.Key, watches *semaphore.Weighted) *runningLookup {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	running.Go(func() { m.runLookup(ctx, key, watches) })
	return &runningLookup{stop: func() {
		cancel()
		running.Wait()
	}}
}

// runLookup keeps one lookup current until ctx ends.
func (m *Mirror) runLookup(ctx context.Context, key state.Key, watches *semaphore.Weighted) {
	switch key.Topic() {
	case state.TopicHost:
		poll(ctx, m.store, key, lookupPollEvery, func(ctx context.Context) ([]netip.Addr, error) {
			return m.lookUpHost(ctx, key.Name())
		})
	case state.TopicRemote, state.TopicRemoteMesh:
		poll(ctx, m.store, key, remotePause, m.remoteFetcher(key, watches))
	case state.TopicImport:
		poll(ctx, m.store, key, remotePause, m.importFetcher(key, watches))
	case state.TopicPlainImport:
		poll(ctx, m.store, key, remotePause, m.plainImportFetcher(key, watches))
	case state.TopicAnyImport:
		poll(ctx, m.store, key, anyImportPollEvery, m.anyImport)
	case state.TopicDatacenters:
		poll(ctx, m.store, key, lookupPollEvery, m.datacenters)
	case state.TopicFederation:
		poll(ctx, m.store, key, remotePause, m.federationFetcher())
	case state.TopicSite:
		poll(ctx, m.store, key, lookupPollEvery, func(ctx context.Context) (state.Site, error) {
			return m.describeSite(ctx, key.Scope())
		})
	case state.TopicQuery:
		poll(ctx, m.store, key, lookupPollEvery, m.queryFetcher(key))
	case state.TopicQueryTarget:
		poll(ctx, m.store, key, lookupPollEvery, func(ctx context.Context) (state.QueryTarget, error) {
			return m.queryTarget(ctx, key)
		})
	case state.TopicChainIP:
		poll(ctx, m.store, key, lookupPollEvery, m.chainFetcher(key.Name()))
	case state.TopicAgent:
		agent := &agentPoller{
			mirror:  m,
			node:    key.Name(),
			address: key.Scope(),
			client:  m.client,
		}
		poll(ctx, m.store, key, agentPollEvery, agent.fetch)
	}
}

// poll stores the answers of fetch under key, until ctx ends. A failure keeps the last good answer.
func poll[T any](ctx context.Context, store *state.Store, key state.Key, every time.Duration, fetch lookupFunc[T]) {
	var lookup state.Lookup[T]
	value, err := fetchFirst(ctx, store, key, fetch)
	for ctx.Err() == nil {
		pause := every
		if err != nil {
			lookup.Err = err.Error()
			// What is seldom asked for is costly to answer.
			pause = max(lookupRetryAfter, every/10)
		} else {
			lookup = state.Lookup[T]{Value: value, Answered: true}
		}
		state.SetLookup(store, key, lookup)
		if !await.Sleep(ctx, pause) {
			return
		}
		value, err = fetch(ctx)
	}
}

// fetchFirst calls fetch. If that is slow it stores an empty Lookup meanwhile, so that the readers go on without it.
func fetchFirst[T any](ctx context.Context, store *state.Store, key state.Key, fetch lookupFunc[T]) (T, error) {
	stored := make(chan struct{})
	slow := time.AfterFunc(slowLookupAfter, func() {
		state.SetLookup(store, key, state.Lookup[T]{})
		close(stored)
	})
	value, err := fetch(ctx)
	if !slow.Stop() {
		// The empty Lookup must not overwrite the answer.
		<-stored
	}
	return value, err
}
