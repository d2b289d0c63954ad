package ads

import "slices"

const notInCanary = "its service does not match --only"

// Canary says which services are served. The rest are relayed. It never changes.
type Canary struct {
	Patterns []string
	Match    func(pattern, service string) bool
}

// Includes reports whether a service is served.
func (c *Canary) Includes(service string) bool {
	return slices.ContainsFunc(c.Patterns, func(pattern string) bool { return c.Match(pattern, service) })
}

// followCanary ends the streams that a new Canary puts on the other side. Envoy reconnects, and is admitted anew.
func (s *Server) followCanary() {
	fallback := s.options.Fallback
	if fallback == nil || fallback.Only == nil {
		return
	}
	canary := fallback.Only()
	for _, st := range s.streams.all() {
		if st.judgedBy != canary {
			st.judge(canary)
		}
	}
}

func (st *stream) judge(canary *Canary) {
	st.mu.Lock()
	state, reason, proxy, mayRelay := st.record.state, st.record.reason, st.record.proxy, st.protocol.mayRelay
	st.mu.Unlock()
	// One that is still being admitted may have been judged by the last Canary, so it is looked at again.
	if state != Serving && state != Relayed {
		return
	}
	st.judgedBy = canary
	included := canary.Includes(proxy.Identity.Name)
	joins := state == Relayed && reason == notInCanary && included
	leaves := state == Serving && mayRelay && proxy.ID != "" && !included
	if joins || leaves {
		st.end(errRelayChoiceChanged)
	}
}
