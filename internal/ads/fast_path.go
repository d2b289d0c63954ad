package ads

import (
	"slices"
	"time"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// Nearly every push is new endpoints for a proxy that has all else. That needs no plan, and a plan would cost as much
// as the write: it looks into a dozen maps of the stream's own, none of which is in the processor's cache.

// hasSettled reports, after a plan, whether another could find nothing to do unless something changes.
func (p *protocol) hasSettled() bool {
	src := p.source
	waits := p.planner.isWaiting() || src.lagging || src.isLoading() || !src.secrets.releaseAt.IsZero()
	// What a gRPC client is sent of its endpoints depends on its routes.
	if waits || src.node.Profile == mesh.Proxyless {
		return false
	}
	for t := range p.subs {
		if p.subs[t].hasUnsent() {
			return false
		}
	}
	return true
}

// pushEndpoints returns the response, if any, for endpoints that have changed on a settled stream. It reports false,
// and sends nothing, if one of them is more than a new version of what the client was sent.
func (p *protocol) pushEndpoints(changed []*endpointsWatch, now time.Time) (_ []response, done bool) {
	sub := &p.subs[resource.Endpoint]
	out := &p.planner.responses
	push := response{typ: resource.Endpoint, resources: slices.Grow([]*resource.Resource(nil), len(changed))}
	for _, w := range changed {
		r, held := w.Get(), sub.held[w.assignment.Name]
		if w.isClosed || r == nil || r.Partial || held == nil || held.Body == nil {
			return nil, false
		}
		if r.Version == held.Version {
			// It may be complete where the one that was sent was not known to be.
			sub.hold(r)
			continue
		}
		push.resources = append(push.resources, r)
		push.changedAt = earliest(push.changedAt, out.sinceOpened(w.Changed()))
	}
	out.reset(now)
	if len(push.resources) > 0 {
		out.finish(&p.subs, push)
	}
	return out.built, true
}
