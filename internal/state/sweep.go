package state

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
)

const (
	sweepers = 8
	// absentTag matches no instance, so a query for it returns a name's index with an empty body.
	absentTag = "xds-index-probe"
)

// coverUnwatched keeps the names that have no watch current. No single query sees every change, so three global ones
// wake it: the service list, the nodes and the checks.
func (s *nameSet) coverUnwatched(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-s.overflowed:
	}
	m := s.mirror
	m.log.Info("there are more service names than watches; the least used are swept instead. HTTPS to Consul lifts the limit",
		"watches", m.options.Watches)
	s.running.Go(func() { s.watchFailingChecks(ctx) })
	s.running.Go(func() {
		m.watch(ctx, "nodes", s.unsettling(func(options *api.QueryOptions) (*api.QueryMeta, error) {
			options.Filter = `Node == ""`
			_, meta, err := m.client.Catalog().Nodes(options)
			return meta, err
		}), func() {})
	})
	s.running.Go(func() {
		for sleep(ctx, time.Second) {
			s.rebalance(m.store.wanted(topicInstances, topicInstances))
		}
	})
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.mirror.store.unsettled:
		}
		started := time.Now()
		s.findUnknownProxies(ctx)
		s.sweep(ctx)
		// The names keep their order, so each is looked at once in a sweep and its rest.
		took := time.Since(started)
		s.sweepDelay.Set((took + took/4).Seconds())
		sleep(ctx, took/4)
	}
}

// unsettling asks for a sweep whenever a query's index moves. A query that only timed out asks for none.
func (s *nameSet) unsettling(fetch fetchFunc) fetchFunc {
	var last uint64
	return func(options *api.QueryOptions) (*api.QueryMeta, error) {
		meta, err := fetch(options)
		if err == nil && meta.LastIndex != last {
			last = meta.LastIndex
			signal(s.mirror.store.unsettled)
		}
		return meta, err
	}
}

// watchFailingChecks refetches at once the services whose checks start or stop failing.
func (s *nameSet) watchFailingChecks(ctx context.Context) {
	type state struct{ node, id, service, status string }
	var checks api.HealthChecks
	var last map[state]bool
	s.mirror.watch(ctx, "checks", s.unsettling(func(options *api.QueryOptions) (meta *api.QueryMeta, err error) {
		options.Filter = `Status != "passing"`
		checks, meta, err = s.mirror.client.Health().State(api.HealthAny, options)
		return meta, err
	}), func() {
		current := map[state]bool{}
		for _, check := range checks {
			current[state{check.Node, check.CheckID, check.ServiceName, check.Status}] = true
		}
		var changed []string
		for _, check := range slices.Concat(slices.Collect(maps.Keys(current)), slices.Collect(maps.Keys(last))) {
			if current[check] != last[check] {
				changed = append(changed, fold(check.service))
			}
		}
		for _, n := range s.unwatched() {
			if slices.Contains(changed, n.name) {
				s.refetch(n.name)
			}
		}
		last = current
	})
}

// findUnknownProxies asks for the proxies that are connected but not in the mirror, ahead of the sweep.
func (s *nameSet) findUnknownProxies(ctx context.Context) {
	reader := s.mirror.store.View().Reader()
	asked := 0
	for key := range s.mirror.store.wanted(topicProxyID, topicProxyID) {
		if len(reader.Proxies(key.name)) > 0 {
			continue
		}
		// Each query scans the catalog, so for many proxies the sweep is cheaper.
		if asked++; asked > sweepers {
			return
		}
		options := &api.QueryOptions{Filter: "ServiceID == " + strconv.Quote(key.name)}
		// On an error the sweep finds the proxy.
		_, _ = request(ctx, options, func(options *api.QueryOptions) (*api.QueryMeta, error) {
			names, meta, err := s.mirror.client.Catalog().Services(options)
			s.refetch(slices.Collect(maps.Keys(names))...)
			return meta, err
		})
	}
}

func (s *nameSet) sweep(ctx context.Context) {
	queue := make(chan *serviceName)
	var workers sync.WaitGroup
	for range sweepers {
		workers.Go(func() {
			for n := range queue {
				meta, err := request(ctx, &api.QueryOptions{}, func(options *api.QueryOptions) (*api.QueryMeta, error) {
					_, meta, err := s.mirror.client.Health().Service(n.name, absentTag, false, options)
					return meta, err
				})
				if err != nil || meta.LastIndex != n.index.Load() {
					s.refetch(n.name)
				}
			}
		})
	}
	for _, n := range s.unwatched() {
		if ctx.Err() == nil {
			queue <- n
		}
	}
	close(queue)
	workers.Wait()
}

func (s *nameSet) unwatched() []*serviceName {
	s.mu.Lock()
	defer s.mu.Unlock()
	var names []*serviceName
	for _, n := range s.names {
		if !n.watched {
			names = append(names, n)
		}
	}
	slices.SortFunc(names, func(a, b *serviceName) int { return strings.Compare(a.name, b.name) })
	return names
}
