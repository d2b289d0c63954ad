package ads

import (
	"slices"
	"strconv"
	"time"

	"github.com/xds/xds/internal/resource"
)

// While Consul is away, a client that reconnects may have had something newer from another replica. Its stream is held:
// it gets what it lacks, such as a cluster that loads at first use, and nothing that could take it back in time.

// versions holds a digest of what a client has of each type.
type versions [resource.NumTypes]uint64

// parseVersion undoes the making of a version from a hash. Any other server's version gives a hash that matches none.
func parseVersion(version string) uint64 {
	hash, _ := strconv.ParseUint(version, 16, 64)
	return hash
}

// noteVersions overwrites the digest of each type of which the client has nothing but what this server would send it.
func (s *subscriptions) noteVersions(v *versions) {
	for t := range s {
		confirmed := len(s[t].held) > 0
		for _, r := range s[t].held {
			confirmed = confirmed && r.Body != nil
		}
		if confirmed {
			v[t] = s[t].digest
		}
	}
}

// planHeld returns the responses that are due on a held stream. LastSent is what the client had from its last stream to
// this server. All that is left out stays dirty.
func (p *planner) planHeld(subs *subscriptions, src *source, now time.Time, lastSent versions) []response {
	p.responses.reset(now)
	for t := range resource.Type(resource.NumTypes) {
		sub := &subs[t]
		mayBeNewer := sub.cameWith != lastSent[t]
		if src.node.OnlyEndpoints && t != resource.Endpoint {
			continue
		}
		if sub.resumed && mayBeNewer {
			// The state of the world does not say which names the client lacks.
			continue
		}
		c := diff(t, sub, src)
		unasked := func(r *resource.Resource) bool {
			return !sub.mustAnswer(r.Name) || sub.held[r.Name] != nil && !sub.holds(r)
		}
		if mayBeNewer {
			c.urgent = slices.DeleteFunc(c.urgent, unasked)
		}
		p.responses.addAlone(t, subs, src, c.urgent)

		asked := slices.DeleteFunc(slices.Clone(c.updated), unasked)
		if len(asked) == 0 {
			continue
		}
		if p.responses.isComplete(t) {
			asked = c.updated
		}
		const mayRemove = false
		p.responses.add(t, subs, src, changes{updated: asked}, mayRemove)
	}
	return p.responses.built
}
