package catalog

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/semaphore"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/state"
)

// lookUpHost returns the addresses of one family, IPv4 if there are any, in a stable order.
func (m *Mirror) lookUpHost(ctx context.Context, name string) ([]netip.Addr, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	addresses, err := m.settings.Resolver.LookupNetIP(ctx, "ip4", name)
	dnsErr, isDNS := errors.AsType[*net.DNSError](err)
	if err != nil && (!isDNS || dnsErr.IsNotFound) {
		// Only a clear "no IPv4 address" moves on: a lost packet must not switch the family.
		addresses, err = m.settings.Resolver.LookupNetIP(ctx, "ip6", name)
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

// blockingFetcher returns a function that calls read. After a good answer it blocks if one of the watches is free, and
// polls otherwise.
func blockingFetcher[T any](
	m *Mirror, watches *semaphore.Weighted, read func(*api.QueryOptions) (T, *api.QueryMeta, error),
) lookupFunc[T] {
	// index is that of the last answer, and zero after an error other than a limit. Failed is set after any.
	var index uint64
	var failed bool
	return func(ctx context.Context) (T, error) {
		options := &api.QueryOptions{}
		switch {
		case index == 0:
			options.RequireConsistent = true
		case failed:
			// A read that blocks would keep the error on show.
		case m.transport.http2.Load():
			options.WaitIndex = index
			options.WaitTime = m.settings.Wait
		case watches.TryAcquire(1):
			defer releaseWatch(ctx, watches)
			options.WaitIndex = index
			options.WaitTime = m.settings.Wait
			m.limitWait(options)
		default:
			await.Sleep(ctx, lookupPollEvery)
		}
		answer, meta, err := read(options.WithContext(ctx))
		failed = err != nil
		switch {
		case !failed:
			index = max(meta.LastIndex, 1)
		case !isBusy(err):
			index = 0
		}
		return answer, err
	}
}

// releaseWatch frees one of the watches once the agent no longer counts its query, which ran under ctx.
func releaseWatch(ctx context.Context, watches *semaphore.Weighted) {
	if ctx.Err() == nil {
		watches.Release(1)
		return
	}
	time.AfterFunc(abandonedFor, func() { watches.Release(1) })
}

// remoteFetcher returns a function that reads the instances of a service in another datacenter.
func (m *Mirror) remoteFetcher(key state.Key, watches *semaphore.Weighted) lookupFunc[[]*api.ServiceEntry] {
	health := m.client.Health().Service
	if key.Topic() == state.TopicRemoteMesh {
		health = m.client.Health().Connect
	}
	var last []*api.ServiceEntry
	read := func(options *api.QueryOptions) ([]*api.ServiceEntry, *api.QueryMeta, error) {
		return health(key.Name(), "", false, options)
	}
	dropped := func(answer []*api.ServiceEntry) []question { return m.droppedInstances(last, answer) }
	return blockingFetcher(m, watches, func(options *api.QueryOptions) ([]*api.ServiceEntry, *api.QueryMeta, error) {
		options.Datacenter = key.Scope()
		// That datacenter's version is not known.
		m.avoidStreaming(options)
		// A link that drops everything shows only when a request times out.
		options.WaitTime = min(options.WaitTime, globalWait)
		instances, meta, err := readWhole(m, options, read, dropped)
		if err == nil {
			last = state.Normalize(instances)
		}
		return last, meta, err
	})
}

// executeQuery runs a prepared query for the mesh.
func (m *Mirror) executeQuery(
	key state.Key, options *api.QueryOptions,
) (*api.PreparedQueryExecuteResponse, *api.QueryMeta, error) {
	options.Datacenter = key.Scope()
	options.Connect = true
	return m.client.PreparedQuery().Execute(key.Name(), options)
}

// queryTarget returns the service that a prepared query leads to.
func (m *Mirror) queryTarget(ctx context.Context, key state.Key) (state.QueryTarget, error) {
	result, _, err := m.executeQuery(key, withContext(ctx))
	if err != nil {
		return state.QueryTarget{}, err
	}
	target := state.QueryTarget{Service: result.Service, Datacenter: result.Datacenter}
	if target.Datacenter == m.store.View().Reader().Cluster().Datacenter {
		target.Datacenter = ""
	}
	return target, nil
}

// queryFetcher returns a function that reads the instances that a prepared query selects.
func (m *Mirror) queryFetcher(key state.Key) lookupFunc[[]*api.ServiceEntry] {
	var last []*api.ServiceEntry
	read := func(options *api.QueryOptions) (instances []*api.ServiceEntry, _ *api.QueryMeta, _ error) {
		result, meta, err := m.executeQuery(key, options)
		if err != nil {
			return nil, nil, err
		}
		for i := range result.Nodes {
			instances = append(instances, &result.Nodes[i])
		}
		return instances, meta, nil
	}
	dropped := func(answer []*api.ServiceEntry) []question { return m.droppedInstances(last, answer) }
	return func(ctx context.Context) ([]*api.ServiceEntry, error) {
		instances, _, err := readWhole(m, withContext(ctx), read, dropped)
		if err != nil {
			return nil, err
		}
		last = state.Normalize(instances)
		return last, nil
	}
}
