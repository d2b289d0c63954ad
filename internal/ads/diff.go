package ads

import "github.com/xds/xds/internal/resource"

// changes is what one subscription lacks. The names stay dirty until they are sent.
type changes struct {
	updated []*resource.Resource
	// urgent holds the updates that enforce intentions.
	urgent []*resource.Resource
	// removed holds the names that the client has and that no longer exist.
	removed []string
	// absent holds the names that the client has asked for, was never sent, and that do not exist.
	absent []string
}

// diff compares a subscription's dirty names with the source. Those that need no response stop being dirty.
func diff(t resource.Type, sub *subscription, src *source) (c changes) {
	if !sub.active {
		return c
	}
	if sub.allDirty {
		sub.allDirty = false
		markAllDirty(t, sub, src)
	}
	for name := range sub.dirty {
		var r *resource.Resource
		known := true
		if sub.names.has(name) || (sub.wildcard && src.inWildcard(t, name)) {
			r, known = src.lookUp(t, name)
			// What this stream has sent before is simply gone. Anything else may be an alias.
			wasSent := sub.held[name] != nil && sub.held[name].Body != nil
			if r == nil && known && !wasSent && src.wantAliases() {
				known = false
			}
			if r != nil && src.isRetired(t, name) {
				r, known = src.keepRetired(r, sub.held[name])
			}
		} else {
			src.release(t, name)
		}
		if r != nil && t == resource.Secret && !sub.mustAnswer(name) && src.secrets.keepsBack(r, sub.held[name]) {
			known = false
		}
		// A name that is still loading becomes dirty again when it has loaded, and a leaf when its wait ends.
		if !known || !c.add(sub, name, r) {
			delete(sub.dirty, name)
		}
	}
	return c
}

// markAllDirty marks every name that the client wants or holds.
func markAllDirty(t resource.Type, sub *subscription, src *source) {
	sub.dirty.reserve(max(len(sub.names), len(sub.held)))
	for name := range sub.names {
		sub.dirty.add(name)
	}
	for name := range sub.held {
		sub.dirty.add(name)
	}
	if sub.wildcard {
		src.markWildcard(t, &sub.dirty)
	}
}

// add lists a name if the client needs to hear about it, and reports whether it does. The resource is nil if there is
// none by that name.
func (c *changes) add(sub *subscription, name string, r *resource.Resource) bool {
	held := sub.held[name]
	if r != nil && r.Partial && sub.mayHoldComplete(name) {
		// What the client has is better than an incomplete list.
		if held == nil || held.Body == nil {
			return false
		}
		r = held
	}
	switch {
	case r == nil && held != nil:
		c.removed = append(c.removed, name)
	case r == nil && sub.asked.has(name):
		c.absent = append(c.absent, name)
	case r == nil:
		sub.settle(name)
		return false
	case held != nil && held.Version == r.Version && !sub.mustAnswer(name):
		sub.hold(r)
		return false
	// Envoy would accept a secret that it is sent again to find a culprit, so one that may be that goes alone at once.
	case r.Urgent || r.Type == resource.Secret && r.HasSubstitute:
		c.urgent = append(c.urgent, r)
	default:
		c.updated = append(c.updated, r)
	}
	return true
}
