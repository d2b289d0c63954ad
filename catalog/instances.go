package catalog

import (
	"context"
	"math"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/acl"
	"github.com/xds/xds/internal/await"
)

// instanceFollower copies the instances of one service into the Store. It belongs to that service's goroutine.
type instanceFollower struct {
	mirror  *Mirror
	set     *serviceSet
	service *service
	query   query
	// instances is the last good answer.
	instances []*api.ServiceEntry
	grace     gracePeriods
	// graceTimer refetches the service when the first grace period ends.
	graceTimer *time.Timer
}

// follow keeps the instances of a service current, until ctx ends or the service is gone.
func (s *serviceSet) follow(ctx context.Context, svc *service, loaded func()) {
	defer loaded()
	f := &instanceFollower{
		mirror:     s.mirror,
		set:        s,
		service:    svc,
		query:      query{mirror: s.mirror, name: "health of " + svc.name, wait: s.mirror.settings.Wait},
		graceTimer: time.AfterFunc(math.MaxInt64, func() { s.refetch(svc.name) }),
	}
	defer f.graceTimer.Stop()
	for {
		// The round starts before the fetch, so that a request to refetch which arrives during it is not lost.
		round, cancel, watched := s.startRound(ctx, svc)
		if !f.query.read(ctx, f.fetch) {
			cancel()
			return
		}
		f.commit()
		loaded()
		if len(f.instances) == 0 && s.removeIfUnlisted(svc) {
			cancel()
			return
		}
		for watched && f.query.await(round, f.fetch) {
			f.commit()
		}
		<-round.Done()
	}
}

// fetch is the fetchFunc of the query.
func (f *instanceFollower) fetch(options *api.QueryOptions) (*api.QueryMeta, error) {
	if !f.mirror.mayStream() {
		f.mirror.avoidStreaming(options)
	}
	if !f.service.streamed.Load() {
		f.mirror.limitWait(options)
	}
	instances, meta, err := readWhole(f.mirror, options, f.readHealth, func(answer []*api.ServiceEntry) []question {
		return f.mirror.droppedInstances(f.instances, answer)
	})
	if err == nil && len(instances) == 0 && len(f.instances) > 0 {
		instances, meta, err = f.confirmGone(options.Context())
	}
	if err == nil {
		f.instances = instances
	}
	return meta, err
}

// commit writes the last answer to the Store.
func (f *instanceFollower) commit() {
	graceLength := f.mirror.settings.HealthGrace
	if graceLength > 0 {
		var firstEnd time.Time
		f.grace, firstEnd = f.grace.apply(f.instances, graceLength, time.Now())
		if !firstEnd.IsZero() {
			f.graceTimer.Reset(time.Until(firstEnd))
		}
	}
	f.service.index.Store(f.query.index)
	staleNames := f.mirror.store.SetInstances(f.service.name, f.instances)
	// Consul does not wake the old name's query when an instance is registered again under a new one.
	f.set.refetch(staleNames...)
}

// readHealth makes one request. One that does not block waits its turn.
func (f *instanceFollower) readHealth(options *api.QueryOptions) ([]*api.ServiceEntry, *api.QueryMeta, error) {
	name := f.service.name
	blocks := options.WaitIndex != 0
	if !blocks {
		if err := f.set.fetches.Acquire(options.Context(), 1); err != nil {
			return nil, nil, err
		}
		defer f.set.fetches.Release(1)
	}
	instances, meta, err := f.mirror.client.Health().Service(name, "", false, options)
	if err == nil && blocks {
		f.service.streamed.Store(isStreamed(meta))
	}
	status := acl.StatusOf(err).Code
	if status >= http.StatusMultipleChoices && status <= http.StatusBadRequest && !fitsInURL(name) {
		// Consul registers names, such as "a//b", that its own URLs cannot hold. They must not hold up the rest.
		if !blocks {
			f.mirror.log.Warn("Consul cannot list the instances of a service; rename it",
				"service", name, "status", status)
		}
		await.Sleep(options.Context(), options.WaitTime)
		return nil, &api.QueryMeta{LastIndex: 1}, nil
	}
	return instances, meta, err
}

// fitsInURL reports whether a name stands for itself in a path. For such a name, a redirect or a 400 is an outage.
func fitsInURL(name string) bool {
	return url.PathEscape(name) == name && strings.Trim(name, ".") != ""
}

// confirmGone reads the instances again, unless our token has lost its rights: that too gives an empty list, with no
// error.
func (f *instanceFollower) confirmGone(ctx context.Context) ([]*api.ServiceEntry, *api.QueryMeta, error) {
	if _, _, err := f.mirror.servers(ctx); err != nil {
		return nil, nil, err
	}
	return f.readHealth(withContext(ctx))
}
