package load

import (
	"maps"
	"slices"
)

// order is the order in which Envoy subscribes.
var order = []Type{Cluster, Endpoint, Secret, Listener, Route, Extension}

// envoy is a Proxy's behaviour without its stream: responses in, requests out.
type envoy struct {
	State
	delta bool
	subs  map[Type]*subscription
	// needs holds the references of each cluster and listener.
	needs map[reference][]reference
	// cold holds the endpoints that must arrive, even if they are held, because their cluster changed.
	cold map[string]bool
	// withheld holds the nonces of the cluster responses that are not ACKed yet.
	withheld []string
}

type subscription struct {
	// names is unused for clusters and listeners, which are wildcards.
	names map[string]bool
	// open is set once this stream has had a request, and answered once any stream has had a response.
	open, answered bool
	nonce, version string
}

func newEnvoy(delta bool) *envoy {
	e := &envoy{delta: delta, subs: map[Type]*subscription{}, needs: map[reference][]reference{}, cold: map[string]bool{}}
	e.Resources = map[Type]map[string]Resource{}
	for _, t := range order {
		e.Resources[t], e.subs[t] = map[string]Resource{}, &subscription{}
	}
	return e
}

func isWildcard(t Type) bool { return t == Cluster || t == Listener }

// connected returns the first requests of a stream.
func (e *envoy) connected() (requests []Request) {
	e.Responses, e.Received, e.withheld = 0, 0, nil
	for _, t := range order {
		sub := e.subs[t]
		sub.open, sub.nonce = false, ""
		// While it warms, Envoy asks for no clusters: not even on a new stream.
		if t == Cluster && !e.warming() || t == Listener && sub.answered || len(sub.names) > 0 {
			requests = append(requests, e.first(t))
		}
	}
	return append(requests, e.advance()...)
}

func (e *envoy) first(t Type) Request {
	sub := e.subs[t]
	sub.open = true
	r := Request{Type: t, Names: slices.Sorted(maps.Keys(sub.names))}
	if !e.delta {
		r.Version = sub.version
		return r
	}
	r.Held = map[string]string{}
	for name, resource := range e.Resources[t] {
		r.Held[name] = resource.Version
	}
	return r
}

// reply returns a request that changes nothing.
func (e *envoy) reply(t Type, nonce string) Request {
	if e.delta {
		return Request{Type: t, Nonce: nonce}
	}
	return Request{Type: t, Nonce: nonce, Version: e.subs[t].version, Names: slices.Sorted(maps.Keys(e.subs[t].names))}
}

func (e *envoy) receive(r *Response) (requests []Request) {
	e.Responses++
	e.Received += len(r.Resources)
	sub := e.subs[r.Type]
	sub.answered, sub.nonce, sub.version = true, r.Nonce, r.Version
	e.store(r)
	if isWildcard(r.Type) {
		requests = e.follow()
	}
	if r.Type == Cluster {
		e.withheld = append(e.withheld, r.Nonce)
	} else {
		requests = append(requests, e.reply(r.Type, r.Nonce))
	}
	// Endpoints are the hot path of a load test, and cannot unsettle a proxy that is ready.
	if e.Ready && r.Type == Endpoint && len(r.Removed) == 0 {
		return requests
	}
	return append(requests, e.advance()...)
}

func (e *envoy) store(r *Response) {
	held, gone := e.Resources[r.Type], r.Removed
	if !e.delta && isWildcard(r.Type) {
		omitted := maps.Clone(held)
		for _, resource := range r.Resources {
			delete(omitted, resource.Name)
		}
		gone = slices.Collect(maps.Keys(omitted))
	}
	for _, name := range gone {
		delete(held, name)
		delete(e.needs, reference{r.Type, name})
	}
	for _, resource := range r.Resources {
		switch {
		case !isWildcard(r.Type) && !e.subs[r.Type].names[resource.Name]:
			// It crossed the request that dropped it.
			continue
		case r.Type == Endpoint:
			delete(e.cold, resource.Name)
		case isWildcard(r.Type) && held[resource.Name].Version != resource.Version:
			e.noteNeeds(r.Type, resource)
		}
		held[resource.Name] = resource
	}
}

func (e *envoy) noteNeeds(t Type, resource Resource) {
	e.needs[reference{t, resource.Name}] = resource.needs
	for _, need := range resource.needs {
		if need.typ == Endpoint {
			e.cold[need.name] = true
		}
	}
}

// follow subscribes to exactly what the clusters and listeners refer to.
func (e *envoy) follow() (requests []Request) {
	wanted := map[Type]map[string]bool{Endpoint: {}, Secret: {}, Route: {}, Extension: {}}
	for _, needs := range e.needs {
		for _, need := range needs {
			wanted[need.typ][need.name] = true
		}
	}
	maps.DeleteFunc(e.cold, func(name string, _ bool) bool { return !wanted[Endpoint][name] })
	for _, t := range order {
		sub := e.subs[t]
		added, dropped := missingFrom(sub.names, wanted[t]), missingFrom(wanted[t], sub.names)
		sub.names = wanted[t]
		for _, name := range dropped {
			delete(e.Resources[t], name)
		}
		switch {
		case len(added)+len(dropped) == 0:
		case !sub.open:
			requests = append(requests, e.first(t))
		case e.delta:
			requests = append(requests, Request{Type: t, Names: added, Unsubscribe: dropped})
		default:
			requests = append(requests, e.reply(t, sub.nonce))
		}
	}
	return requests
}

func missingFrom(have, want map[string]bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(name string) bool { return have[name] })
}

// advance returns the requests that were waiting for the clusters to warm.
func (e *envoy) advance() (requests []Request) {
	e.Ready = false
	if e.warming() {
		return nil
	}
	if !e.subs[Cluster].open {
		requests = append(requests, e.first(Cluster))
	}
	for _, nonce := range e.withheld {
		requests = append(requests, e.reply(Cluster, nonce))
	}
	e.withheld = nil
	if e.subs[Cluster].answered && !e.subs[Listener].open {
		requests = append(requests, e.first(Listener))
	}
	e.Ready = e.subs[Listener].answered && !e.lacks(Listener)
	return requests
}

func (e *envoy) warming() bool { return len(e.cold) > 0 || e.lacks(Cluster) }

// lacks reports whether some resource of a type refers to one that is not held. Endpoints count only while cold.
func (e *envoy) lacks(t Type) bool {
	for name := range e.Resources[t] {
		for _, need := range e.needs[reference{t, name}] {
			if _, held := e.Resources[need.typ][need.name]; !held && need.typ != Endpoint {
				return true
			}
		}
	}
	return false
}
