package catalog

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// mayWatch reports whether the budget allows so many watches.
func (s *serviceSet) mayWatch(watches int) bool {
	budget, _ := s.mirror.transport.throttle.watchBudget()
	return watches <= budget || s.mirror.transport.http2.Load()
}

// lacksWatches reports whether some name has no watch.
func (s *serviceSet) lacksWatches() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.watches < len(s.services)
}

func (s *serviceSet) logShortage() {
	watches, _ := s.mirror.transport.throttle.watchBudget()
	s.mirror.log.Info("there are more service names than watches; the least used are swept instead. "+
		"HTTPS to Consul lifts the limit", "watches", watches)
}

// outlivesCancel reports whether the agent would go on counting a service's query against its limit on connections.
func (s *serviceSet) outlivesCancel(svc *service) bool {
	return svc.watched && !svc.streamed.Load() && !s.mirror.transport.http2.Load()
}

// giveWatch gives a service a watch if one is free. The caller holds s.mu.
func (s *serviceSet) giveWatch(svc *service) {
	if svc.watched {
		return
	}
	s.abandonedUntil = slices.DeleteFunc(s.abandonedUntil, time.Now().After)
	if !s.mayWatch(s.watches + len(s.abandonedUntil) + 1) {
		return
	}
	svc.watched = true
	s.watches++
	svc.refetch()
}

// takeWatch ends a service's watch, if it has one. The caller holds s.mu.
func (s *serviceSet) takeWatch(svc *service) {
	if !svc.watched {
		return
	}
	if s.outlivesCancel(svc) {
		s.abandonedUntil = append(s.abandonedUntil, time.Now().Add(abandonedFor))
	}
	svc.watched = false
	s.watches--
	svc.refetch()
}

// rebalance gives the watches to the names with the most watchers.
func (s *serviceSet) rebalance(watchers map[string]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	enoughForAll := s.mayWatch(len(s.services))
	if enoughForAll && s.watches == len(s.services) {
		return
	}
	s.outOfWatches.Notify()
	if !enoughForAll {
		s.shortageLog.Do(s.logShortage)
	}
	score := func(svc *service) int {
		// A name that has a watch wins a tie, so that watches do not move for nothing.
		if svc.watched {
			return 2*watchers[svc.name] + 1
		}
		return 2 * watchers[svc.name]
	}
	highestFirst := func(a, b *service) int { return cmp.Compare(score(b), score(a)) }
	var chosen []*service
	for _, svc := range slices.SortedFunc(maps.Values(s.services), highestFirst) {
		if s.mayWatch(len(chosen) + 1) {
			chosen = append(chosen, svc)
		} else {
			s.takeWatch(svc)
		}
	}
	for _, svc := range chosen {
		// A watch is slow to move, so a scarce one is not spent on a name that nobody reads.
		if enoughForAll || watchers[svc.name] > 0 {
			s.giveWatch(svc)
		}
	}
}
