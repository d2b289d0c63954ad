package state

import (
	"cmp"
	"context"
	"maps"
	"math"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

const (
	// fetchers bounds the requests that do not block. It also ramps up the watches, which start with one.
	fetchers = 8
	// refetchEvery repairs whatever no query woke for.
	refetchEvery = 5 * time.Minute
)

// nameSet follows the instances of every local service name. Each name has one goroutine, its only writer.
type nameSet struct {
	mirror  *Mirror
	slots   chan struct{}
	running sync.WaitGroup
	// overflowed is closed once a name has had to go without a watch.
	overflowed chan struct{}
	overflow   func()
	sweepDelay prometheus.Gauge

	mu      sync.Mutex
	names   map[string]*serviceName
	watches int
}

type serviceName struct {
	name string
	// index is that of the last fetch, for the sweep to compare.
	index atomic.Uint64

	// These are guarded by nameSet.mu.
	tags            []string
	listed, watched bool
	// refetch ends the current wait, so that the name is fetched at once.
	refetch context.CancelFunc
}

func newNameSet(m *Mirror) *nameSet {
	s := &nameSet{
		mirror: m, slots: make(chan struct{}, fetchers), names: map[string]*serviceName{},
		overflowed: make(chan struct{}),
		sweepDelay: promauto.With(m.options.Metrics).NewGauge(prometheus.GaugeOpts{
			Name: "xds_consul_sweep_delay_seconds",
			Help: "The longest that a change to a service without a watch can go unnoticed, judged by the last sweep. 0 while all have a watch.",
		}),
	}
	s.overflow = sync.OnceFunc(func() { close(s.overflowed) })
	return s
}

func (s *nameSet) run(ctx context.Context, loaded func()) {
	defer s.running.Wait()
	s.running.Go(func() { s.coverUnwatched(ctx) })
	s.running.Go(func() {
		for sleep(ctx, refetchEvery) {
			s.refetchAll()
		}
	})
	var list map[string][]string
	var loading *sync.WaitGroup
	s.mirror.watch(ctx, "services", s.unsettling(func(options *api.QueryOptions) (meta *api.QueryMeta, err error) {
		list, meta, err = s.mirror.client.Catalog().Services(options)
		return meta, err
	}), func() {
		first := loading == nil
		loading = &sync.WaitGroup{}
		s.applyList(ctx, list, loading)
		if first {
			loading.Wait()
			loaded()
		}
		// Every registration wakes this query with the whole list, so pace it by the list's size.
		sleep(ctx, time.Duration(len(list))*20*time.Microsecond)
	})
}

func (s *nameSet) applyList(ctx context.Context, list map[string][]string, loading *sync.WaitGroup) {
	tags := make(map[string][]string, len(list))
	for name, nameTags := range list {
		tags[fold(name)] = sortedSet(append(tags[fold(name)], nameTags...))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, n := range s.names {
		current, listed := tags[name]
		if listed != n.listed || !n.watched && !slices.Equal(current, n.tags) {
			n.refetch()
		}
		n.listed, n.tags = listed, current
	}
	for name, current := range tags {
		if s.names[name] != nil {
			continue
		}
		n := &serviceName{name: name, tags: current, listed: true, refetch: func() {}}
		s.names[name] = n
		if s.watches < s.mirror.options.Watches || s.mirror.transport.http2.Load() {
			s.setWatched(n, true)
		} else {
			s.overflow()
		}
		loading.Add(1)
		s.running.Go(func() { s.follow(ctx, n, sync.OnceFunc(loading.Done)) })
	}
}

func (s *nameSet) follow(ctx context.Context, n *serviceName, loaded func()) {
	defer loaded()
	q := query{mirror: s.mirror, what: "health of " + n.name, wait: s.mirror.options.Wait}
	var instances []*api.ServiceEntry
	fetch := func(options *api.QueryOptions) (*api.QueryMeta, error) {
		if !s.mirror.mayStream(instances) {
			s.mirror.withoutStreaming(options)
		}
		found, meta, err := s.fetch(n.name, options)
		if err == nil && len(found) == 0 && len(instances) > 0 {
			found, meta, err = s.confirmGone(options.Context(), n.name)
		}
		if err == nil {
			instances = found
		}
		return meta, err
	}
	var graces grace
	graceEnd := time.AfterFunc(math.MaxInt64, func() { s.refetch(n.name) })
	defer graceEnd.Stop()
	commit := func() {
		if length := s.mirror.options.HealthGrace; length > 0 {
			var end time.Time
			if graces, end = graces.apply(instances, length, time.Now()); !end.IsZero() {
				graceEnd.Reset(time.Until(end))
			}
		}
		n.index.Store(q.index)
		// Consul does not wake the old name's query when an instance is registered again under a new one.
		s.refetch(s.mirror.store.setInstances(n.name, instances)...)
	}
	for {
		// The round starts before the fetch, so that a request to refetch which arrives during it is not lost.
		round, cancel, watched := s.startRound(ctx, n)
		if !q.next(ctx, false, fetch) {
			cancel()
			return
		}
		commit()
		loaded()
		if len(instances) == 0 && s.retire(n) {
			cancel()
			return
		}
		for watched && q.next(round, true, fetch) {
			commit()
		}
		<-round.Done()
	}
}

func (s *nameSet) fetch(name string, options *api.QueryOptions) ([]*api.ServiceEntry, *api.QueryMeta, error) {
	if options.WaitIndex == 0 {
		select {
		case s.slots <- struct{}{}:
			defer func() { <-s.slots }()
		case <-options.Context().Done():
			return nil, nil, options.Context().Err()
		}
	}
	instances, meta, err := s.mirror.client.Health().Service(name, "", false, options)
	if code := statusOf(err).Code; code >= http.StatusMultipleChoices && code <= http.StatusBadRequest {
		// Consul registers names, such as "a//b", that its own URLs cannot hold. They must not hold up the rest.
		if options.WaitIndex == 0 {
			s.mirror.log.Warn("Consul cannot list the instances of a service; rename it", "service", name, "status", code)
		}
		sleep(options.Context(), options.WaitTime)
		return nil, &api.QueryMeta{LastIndex: 1}, nil
	}
	return instances, meta, err
}

// confirmGone fetches a name again, unless our token has lost its rights: that too gives an empty list, with no error.
func (s *nameSet) confirmGone(ctx context.Context, name string) ([]*api.ServiceEntry, *api.QueryMeta, error) {
	if _, _, err := s.mirror.servers(ctx); err != nil {
		return nil, nil, err
	}
	return s.fetch(name, new(api.QueryOptions).WithContext(ctx))
}

func (s *nameSet) startRound(ctx context.Context, n *serviceName) (context.Context, context.CancelFunc, bool) {
	round, cancel := context.WithCancel(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	n.refetch = cancel
	return round, cancel, n.watched
}

func (s *nameSet) retire(n *serviceName) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if n.listed {
		return false
	}
	s.setWatched(n, false)
	delete(s.names, n.name)
	return true
}

func (s *nameSet) setWatched(n *serviceName, watched bool) {
	if n.watched == watched {
		return
	}
	n.watched = watched
	if watched {
		s.watches++
	} else {
		s.watches--
	}
	n.refetch()
}

func (s *nameSet) refetch(names ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		if n := s.names[fold(name)]; n != nil {
			n.refetch()
		}
	}
}

func (s *nameSet) refetchAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, n := range s.names {
		n.refetch()
	}
}

// rebalance gives the watches to the names with the most watchers.
func (s *nameSet) rebalance(demand map[Key]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watches == len(s.names) {
		return
	}
	rank := func(n *serviceName) int {
		// A name that has a watch wins a tie, so that watches do not move for nothing.
		score := 2 * demand[Key{topic: topicInstances, name: n.name}]
		if n.watched {
			score++
		}
		return score
	}
	ranked := slices.SortedFunc(maps.Values(s.names), func(a, b *serviceName) int { return cmp.Compare(rank(b), rank(a)) })
	for i, n := range ranked {
		s.setWatched(n, i < s.mirror.options.Watches || s.mirror.transport.http2.Load())
	}
}
