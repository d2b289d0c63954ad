package state

import (
	"context"
	"errors"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

const (
	// lookupPatience is how long a first lookup may hold back its readers.
	lookupPatience = 500 * time.Millisecond
	// lookupLinger keeps a lookup running between the end of one stream and the start of the next.
	lookupLinger = 10 * time.Second
	// lookupEvery paces what cannot block: hostnames, prepared queries, and remote services past remoteWatches.
	lookupEvery   = 5 * time.Second
	remoteWatches = 24
)

type runningLookup struct {
	stop     func()
	lastUsed time.Time
}

// serveLookups runs a goroutine for each wanted key that is not mirrored anyway.
func (m *Mirror) serveLookups(ctx context.Context) {
	running := map[Key]*runningLookup{}
	defer func() {
		for _, l := range running {
			l.stop()
		}
	}()
	remoteSlots := make(chan struct{}, remoteWatches)
	tick := time.NewTicker(lookupLinger / 2)
	defer tick.Stop()
	for sleep(ctx, time.Millisecond) {
		select {
		case <-ctx.Done():
		case <-m.store.demanded:
		case <-tick.C:
		}
		now := time.Now()
		for key := range m.store.wanted(topicHost, math.MaxUint8) {
			if running[key] == nil {
				running[key] = &runningLookup{stop: m.startLookup(ctx, key, remoteSlots)}
			}
			running[key].lastUsed = now
		}
		for key, l := range running {
			if now.Sub(l.lastUsed) > lookupLinger {
				l.stop()
				delete(running, key)
				m.store.deleteValue(key)
			}
		}
	}
}

// startLookup returns a function that ends the lookup and waits for it.
func (m *Mirror) startLookup(ctx context.Context, key Key, remoteSlots chan struct{}) func() {
	ctx, cancel := context.WithCancel(ctx)
	var done sync.WaitGroup
	done.Go(func() {
		switch key.topic { //nolint:exhaustive // the other topics are always mirrored
		case topicHost:
			keepLookup(ctx, m.store, key, lookupEvery, func(ctx context.Context) ([]netip.Addr, error) {
				return m.lookUpHost(ctx, key.name)
			})
		case topicRemote, topicRemoteMesh:
			keepLookup(ctx, m.store, key, 50*time.Millisecond, m.remoteFetcher(key, remoteSlots))
		case topicQuery:
			keepLookup(ctx, m.store, key, lookupEvery, func(ctx context.Context) ([]*api.ServiceEntry, error) {
				_, instances, err := m.executeQuery(ctx, key)
				return instances, err
			})
		case topicQueryTarget:
			keepLookup(ctx, m.store, key, lookupEvery, func(ctx context.Context) (QueryTarget, error) {
				target, _, err := m.executeQuery(ctx, key)
				return target, err
			})
		case topicChainIP:
			keepLookup(ctx, m.store, key, lookupEvery, func(ctx context.Context) (netip.Addr, error) { return m.chainIP(ctx, key.name) })
		case topicAgent:
			keepLookup(ctx, m.store, key, agentEvery, m.agentFetcher(key.name, key.scope))
		}
	})
	return func() {
		cancel()
		done.Wait()
	}
}

// keepLookup stores the answers of fetch under key. A failure keeps the last good answer.
func keepLookup[T any](ctx context.Context, store *Store, key Key, every time.Duration, fetch func(context.Context) (T, error)) {
	var state Lookup[T]
	marked := make(chan struct{})
	slow := time.AfterFunc(lookupPatience, func() {
		store.setValue(key, Lookup[T]{})
		close(marked)
	})
	for first := true; ; first = false {
		found, err := fetch(ctx)
		if first && !slow.Stop() {
			<-marked
		}
		if ctx.Err() != nil {
			return
		}
		pause := every
		if err != nil {
			state.Err, pause = err.Error(), time.Second
		} else {
			state = Lookup[T]{Value: found, Answered: true}
		}
		store.setValue(key, state)
		if !sleep(ctx, pause) {
			return
		}
	}
}

// lookUpHost returns the addresses of one family, IPv4 if there are any, in a stable order.
func (m *Mirror) lookUpHost(ctx context.Context, name string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	addresses, err := m.options.Resolver.LookupNetIP(ctx, "ip4", name)
	dnsErr, isDNS := errors.AsType[*net.DNSError](err)
	if err != nil && (!isDNS || dnsErr.IsNotFound) {
		// Only a clear "no IPv4 address" moves on: a lost packet must not switch the family.
		addresses, err = m.options.Resolver.LookupNetIP(ctx, "ip6", name)
	}
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok {
		// The full text holds source ports, which would make each failure look new.
		if dnsErr.IsNotFound {
			return nil, errors.New("no such host")
		}
		return nil, errors.New("the DNS server gave no answer")
	}
	for i, address := range addresses {
		addresses[i] = address.Unmap()
	}
	slices.SortFunc(addresses, netip.Addr.Compare)
	return slices.Compact(addresses), err
}

func (m *Mirror) remoteFetcher(key Key, slots chan struct{}) func(context.Context) ([]*api.ServiceEntry, error) {
	health := m.client.Health().Service
	if key.topic == topicRemoteMesh {
		health = m.client.Health().Connect
	}
	var index uint64
	return func(ctx context.Context) (instances []*api.ServiceEntry, err error) {
		options := &api.QueryOptions{Datacenter: key.scope, RequireConsistent: index == 0}
		if index != 0 {
			select {
			case slots <- struct{}{}:
				defer func() { <-slots }()
				options.WaitIndex, options.WaitTime = index, m.options.Wait
			default:
				sleep(ctx, lookupEvery)
			}
		}
		// That datacenter's version is not known.
		m.withoutStreaming(options)
		meta, err := request(ctx, options, func(options *api.QueryOptions) (meta *api.QueryMeta, err error) {
			instances, meta, err = health(key.name, "", false, options)
			return meta, err
		})
		if index = 0; err == nil {
			index = max(meta.LastIndex, 1)
		}
		return tidy(instances), err
	}
}

func (m *Mirror) executeQuery(ctx context.Context, key Key) (target QueryTarget, instances []*api.ServiceEntry, err error) {
	options := &api.QueryOptions{Datacenter: key.scope, Connect: true}
	_, err = request(ctx, options, func(options *api.QueryOptions) (*api.QueryMeta, error) {
		result, meta, err := m.client.PreparedQuery().Execute(key.name, options)
		if err != nil {
			return nil, err
		}
		target = QueryTarget{Service: result.Service, Datacenter: result.Datacenter}
		if target.Datacenter == m.store.View().Reader().Cluster().Datacenter {
			target.Datacenter = ""
		}
		for i := range result.Nodes {
			instances = append(instances, &result.Nodes[i])
		}
		return meta, nil
	})
	return target, tidy(instances), err
}

// chainIP reads the raw chain, since the api module's type drops its addresses.
func (m *Mirror) chainIP(ctx context.Context, service string) (netip.Addr, error) {
	var answer struct {
		Chain struct{ AutoVirtualIPs []netip.Addr }
	}
	_, err := request(ctx, &api.QueryOptions{}, func(options *api.QueryOptions) (*api.QueryMeta, error) {
		return m.client.Raw().Query("/v1/discovery-chain/"+service, &answer, options)
	})
	if i := slices.IndexFunc(answer.Chain.AutoVirtualIPs, mesh.VirtualRange().Contains); i >= 0 {
		return answer.Chain.AutoVirtualIPs[i], err
	}
	return netip.Addr{}, err
}
