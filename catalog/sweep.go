package catalog

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/errgroup"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/state"
)

const (
	// sweepConcurrency bounds the requests of a sweep.
	sweepConcurrency = 8
	// maxProxySearches bounds the queries for unknown proxies before a sweep. Each scans the catalog, so for many
	// proxies the sweep is cheaper.
	maxProxySearches = 8
	rebalanceEvery   = time.Second
	// absentTag matches no instance, so a query for it returns a name's index with an empty body.
	absentTag = "xds-index-probe"
)

// coverUnwatched keeps the names that have no watch current, whenever there are any.
func (s *serviceSet) coverUnwatched(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.outOfWatches:
		}
		if s.lacksWatches() {
			s.sweepUntilAllAreWatched(ctx)
		}
	}
}

// sweepUntilAllAreWatched sweeps on request. No single query sees every change, so three global ones ask for a sweep:
// the service list, the nodes and the checks.
func (s *serviceSet) sweepUntilAllAreWatched(ctx context.Context) {
	m := s.mirror
	defer s.sweepDelay.Set(0)
	shortage, end := context.WithCancel(ctx)
	s.running.Go(func() {
		defer end()
		// The end abandons two queries, so it comes no faster than the agent forgets those.
		for await.Sleep(ctx, abandonedFor) {
			if !s.lacksWatches() {
				return
			}
		}
	})
	s.running.Go(func() { s.watchFailingChecks(shortage) })
	s.running.Go(func() { s.watchNodes(shortage) })
	s.running.Go(func() {
		for await.Sleep(shortage, rebalanceEvery) {
			s.rebalance(m.store.WantedInstances())
		}
	})
	for {
		select {
		case <-shortage.Done():
			return
		case <-m.store.SweepRequested():
		}
		started := time.Now()
		s.findUnknownProxies(ctx)
		s.sweep(ctx)
		took := time.Since(started)
		pause := took / 4
		// The names keep their order, so each is looked at once in a sweep and its pause.
		s.sweepDelay.Set((took + pause).Seconds())
		await.Sleep(ctx, pause)
	}
}

// sweepOnChange wraps fetch to ask for a sweep whenever its index moves. A query that only timed out asks for none.
func (s *serviceSet) sweepOnChange(fetch fetchFunc) fetchFunc {
	var lastIndex uint64
	return func(options *api.QueryOptions) (*api.QueryMeta, error) {
		meta, err := fetch(options)
		if err == nil && meta.LastIndex != lastIndex {
			lastIndex = meta.LastIndex
			s.mirror.store.RequestSweep()
		}
		return meta, err
	}
}

// watchNodes asks for a sweep when any node changes. Only the index matters, so its filter matches no node.
func (s *serviceSet) watchNodes(ctx context.Context) {
	fetch := func(options *api.QueryOptions) (*api.QueryMeta, error) {
		options.Filter = `Node == ""`
		_, meta, err := s.mirror.client.Catalog().Nodes(options)
		return meta, err
	}
	s.mirror.watch(ctx, "nodes", s.sweepOnChange(fetch), func() {})
}

// failingCheck is a check that is not passing, with its status.
type failingCheck struct{ node, id, service, status string }

// watchFailingChecks refetches at once the unwatched services whose checks start or stop failing.
func (s *serviceSet) watchFailingChecks(ctx context.Context) {
	var checks api.HealthChecks
	fetch := func(options *api.QueryOptions) (meta *api.QueryMeta, err error) {
		options.Filter = `Status != "passing"`
		checks, meta, err = s.mirror.client.Health().State(api.HealthAny, options)
		return meta, err
	}
	var last map[failingCheck]bool
	s.mirror.watch(ctx, "checks", s.sweepOnChange(fetch), func() {
		current := map[failingCheck]bool{}
		for _, check := range checks {
			current[failingCheck{check.Node, check.CheckID, check.ServiceName, check.Status}] = true
		}
		changed := servicesThatDiffer(last, current)
		for _, svc := range s.unwatched() {
			if changed[svc.name] {
				s.refetch(svc.name)
			}
		}
		last = current
	})
}

// servicesThatDiffer returns the lower-case service names of the checks that are in only one of two sets.
func servicesThatDiffer(before, after map[failingCheck]bool) map[string]bool {
	names := map[string]bool{}
	for _, checks := range []map[failingCheck]bool{before, after} {
		for check := range checks {
			if before[check] != after[check] {
				names[state.Fold(check.service)] = true
			}
		}
	}
	return names
}

// findUnknownProxies asks for the proxies that are connected but not in the Store, ahead of the sweep.
func (s *serviceSet) findUnknownProxies(ctx context.Context) {
	reader := s.mirror.store.View().Reader()
	searches := 0
	for id := range s.mirror.store.WantedProxyIDs() {
		if len(reader.Proxies(id)) > 0 {
			continue
		}
		if searches == maxProxySearches {
			return
		}
		searches++
		options := &api.QueryOptions{Filter: "ServiceID == " + strconv.Quote(id)}
		// On an error the sweep finds the proxy.
		names, _, _ := s.mirror.client.Catalog().Services(options.WithContext(ctx))
		s.refetch(slices.Collect(maps.Keys(names))...)
	}
}

// sweep looks once at each name that has no watch.
func (s *serviceSet) sweep(ctx context.Context) {
	var requests errgroup.Group
	requests.SetLimit(sweepConcurrency)
	for _, svc := range s.unwatched() {
		if ctx.Err() != nil {
			break
		}
		requests.Go(func() error {
			s.refetchIfChanged(ctx, svc)
			return nil
		})
	}
	_ = requests.Wait()
}

// refetchIfChanged refetches a service unless Consul shows the index that it was last fetched at.
func (s *serviceSet) refetchIfChanged(ctx context.Context, svc *service) {
	_, meta, err := s.mirror.client.Health().Service(svc.name, absentTag, false, withContext(ctx))
	if err != nil || meta.LastIndex != svc.index.Load() {
		s.refetch(svc.name)
	}
}
