package catalog

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/consul/api"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"golang.org/x/sync/semaphore"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/state"
)

const (
	// concurrentFetches bounds the health requests that do not block. It also ramps up the watches, since each starts
	// with such a request.
	concurrentFetches = 8
	// repairEvery is how often every name is fetched again, to repair whatever no query woke for.
	repairEvery = 5 * time.Minute
	// listPausePerName paces the query of the service list by its size, since every registration wakes it with the
	// whole list.
	listPausePerName = 20 * time.Microsecond
	// idleListPausePerName adds to that while all names have a watch and the list has not changed. Such a list only
	// costs Consul's leader time, as at each step of a deploy.
	idleListPausePerName = 250 * time.Microsecond
	maxIdleListPause     = time.Second
)

// serviceSet follows the list of local service names, and decides which of them get a watch: a blocking query of their
// own. Each name has one goroutine, its only writer.
type serviceSet struct {
	mirror     *Mirror
	fetches    *semaphore.Weighted
	running    sync.WaitGroup
	sweepDelay prometheus.Gauge
	// outOfWatches receives when a name has had to go without a watch.
	outOfWatches await.Signal
	// shortageLog tells once that there are more names than watches.
	shortageLog sync.Once

	mu sync.Mutex
	// services is by lower-case name.
	services map[string]*service
	// watches counts those that are watched.
	watches int
	// abandonedUntil has, for each watch that was taken away, the time until which the agent may still count it.
	abandonedUntil []time.Time
}

// service is one name of a serviceSet.
type service struct {
	name string
	// index is that of the last fetch, for the sweep to compare.
	index atomic.Uint64
	// streamed is set when the agent streamed the last answer that blocked.
	streamed atomic.Bool

	// The rest is guarded by serviceSet.mu.

	// listed and tags are what the last service list said of the name.
	listed  bool
	tags    []string
	watched bool
	// refetch ends the current wait, so that the name is fetched at once.
	refetch context.CancelFunc
}

func newServiceSet(m *Mirror) *serviceSet {
	sweepDelay := promauto.With(m.settings.Metrics).NewGauge(prometheus.GaugeOpts{
		Name: "xds_consul_sweep_delay_seconds",
		Help: "The longest that a change to a service without a watch can go unnoticed, judged by the last sweep. " +
			"0 while all have a watch.",
	})
	return &serviceSet{
		mirror:       m,
		fetches:      semaphore.NewWeighted(concurrentFetches),
		sweepDelay:   sweepDelay,
		outOfWatches: await.NewSignal(),
		services:     map[string]*service{},
	}
}

// run is the watchLoop of all local services.
func (s *serviceSet) run(ctx context.Context, loaded func()) {
	defer s.running.Wait()
	s.running.Go(func() { s.coverUnwatched(ctx) })
	s.running.Go(func() {
		for await.Sleep(ctx, repairEvery) {
			s.repair()
		}
	})
	var list map[string][]string
	fetch := func(options *api.QueryOptions) (meta *api.QueryMeta, err error) {
		list, meta, err = readWhole(s.mirror, options, s.mirror.client.Catalog().Services, s.dropped)
		if err != nil {
			// A list that ACLs have cut short is still right about the names in it.
			s.followNew(ctx, foldNames(list))
		}
		return meta, err
	}
	first := true
	s.mirror.watch(ctx, "services", s.sweepOnChange(fetch), func() {
		loading, changed := s.applyList(ctx, list)
		if first {
			first = false
			loading.Wait()
			loaded()
		}
		await.Sleep(ctx, time.Duration(len(list))*listPausePerName)
		if !changed {
			s.pauseIdleList(ctx, len(list))
		}
	})
}

// pauseIdleList waits, but only until a proxy connects whose service may be new. It does not wait while the
// list starts the sweeps.
func (s *serviceSet) pauseIdleList(ctx context.Context, names int) {
	if s.lacksWatches() {
		return
	}
	select {
	case <-ctx.Done():
	case <-s.mirror.store.UnknownProxyWanted():
	case <-time.After(min(time.Duration(names)*idleListPausePerName, maxIdleListPause)):
	}
}

// dropped returns the questions about the names that a new list lacks.
func (s *serviceSet) dropped(list map[string][]string) (questions []question) {
	listed := foldNames(list)
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, svc := range s.services {
		if _, ok := listed[name]; svc.listed && !ok {
			// ACLs go by the name as it was registered.
			spelled := s.mirror.store.View().Reader().Service(name).Name
			questions = append(questions, s.mirror.aboutService("", spelled))
		}
	}
	return questions
}

// applyList takes in the tags of every name, and starts to follow the new names. It returns what waits for their
// first fetches, and whether any name has come or gone.
func (s *serviceSet) applyList(ctx context.Context, list map[string][]string) (_ *sync.WaitGroup, changed bool) {
	tagsByName := foldNames(list)
	s.mu.Lock()
	stillListed := 0
	for name, svc := range s.services {
		tags, listed := tagsByName[name]
		missedChange := !svc.watched && !slices.Equal(tags, svc.tags)
		if listed != svc.listed || missedChange {
			svc.refetch()
		}
		changed = changed || listed != svc.listed
		if listed {
			stillListed++
		}
		svc.listed = listed
		svc.tags = tags
	}
	s.mu.Unlock()
	return s.followNew(ctx, tagsByName), changed || stillListed < len(tagsByName)
}

// followNew starts to follow those of some names that are new. The result waits for their first fetches.
func (s *serviceSet) followNew(ctx context.Context, tagsByName map[string][]string) *sync.WaitGroup {
	s.mu.Lock()
	defer s.mu.Unlock()
	var added []*service
	for name, tags := range tagsByName {
		if s.services[name] != nil {
			continue
		}
		svc := &service{
			name:    name,
			listed:  true,
			tags:    tags,
			refetch: func() {},
		}
		s.services[name] = svc
		added = append(added, svc)
	}
	enoughForAll := s.mayWatch(len(s.services))
	var loading sync.WaitGroup
	for _, svc := range added {
		if enoughForAll {
			s.giveWatch(svc)
		}
		if !svc.watched {
			s.outOfWatches.Notify()
		}
		loading.Add(1)
		s.running.Go(func() { s.follow(ctx, svc, sync.OnceFunc(loading.Done)) })
	}
	return &loading
}

// foldNames merges the names that differ only in case, and sorts the tags of each.
func foldNames(list map[string][]string) map[string][]string {
	folded := make(map[string][]string, len(list))
	for name, tags := range list {
		name = state.Fold(name)
		merged := append(folded[name], tags...)
		slices.Sort(merged)
		folded[name] = slices.Compact(merged)
	}
	return folded
}

// startRound returns a context that ends when the service is to be fetched again, and whether it has a watch.
func (s *serviceSet) startRound(ctx context.Context, svc *service) (context.Context, context.CancelFunc, bool) {
	round, cancel := context.WithCancel(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	svc.refetch = cancel
	return round, cancel, svc.watched
}

// removeIfUnlisted forgets a service that is no longer in the list, and reports whether it did.
func (s *serviceSet) removeIfUnlisted(svc *service) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if svc.listed {
		return false
	}
	s.takeWatch(svc)
	delete(s.services, svc.name)
	return true
}

func (s *serviceSet) refetch(names ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, name := range names {
		if svc, ok := s.services[state.Fold(name)]; ok {
			svc.refetch()
		}
	}
}

func (s *serviceSet) refetchAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, svc := range s.services {
		svc.refetch()
	}
}

// repair is refetchAll without the names that it would cost a second connection. Their queries bring the whole answer
// again after each globalWait anyway.
func (s *serviceSet) repair() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, svc := range s.services {
		if !s.outlivesCancel(svc) {
			svc.refetch()
		}
	}
}

// unwatched returns the services that have no watch, by name.
func (s *serviceSet) unwatched() []*service {
	s.mu.Lock()
	defer s.mu.Unlock()
	var unwatched []*service
	for _, svc := range s.services {
		if !svc.watched {
			unwatched = append(unwatched, svc)
		}
	}
	slices.SortFunc(unwatched, func(a, b *service) int { return strings.Compare(a.name, b.name) })
	return unwatched
}
