package load

import (
	"maps"
	"slices"
)

// subscribeOrder is the order in which Envoy subscribes.
var subscribeOrder = []Type{Cluster, Endpoint, Secret, Listener, Route, Extension}

// envoy is a Proxy's behaviour without its stream: responses in, requests out.
type envoy struct {
	State
	delta         bool
	subscriptions map[Type]*subscription
	// needs holds the references of each cluster and listener.
	needs map[reference][]reference
	// awaitedEndpoints holds the endpoints that must arrive, even if they are held, because their cluster changed.
	awaitedEndpoints map[string]bool
	// unackedClusters holds the nonces of the cluster responses that are not ACKed yet.
	unackedClusters []string
	// onDemand names the clusters that its app has yet to call.
	onDemand []string
}

type subscription struct {
	// names is unused for clusters and listeners, which are wildcards.
	names map[string]bool
	// requested is set once this stream has had a request.
	requested bool
	// answered is set once any stream has had a response.
	answered bool
	// nonce and version are those of the last response.
	nonce   string
	version string
}

func newEnvoy(delta bool) *envoy {
	e := &envoy{
		State:            State{Resources: map[Type]map[string]Resource{}},
		delta:            delta,
		subscriptions:    map[Type]*subscription{},
		needs:            map[reference][]reference{},
		awaitedEndpoints: map[string]bool{},
	}
	for _, t := range subscribeOrder {
		e.Resources[t] = map[string]Resource{}
		e.subscriptions[t] = &subscription{}
	}
	return e
}

func isWildcard(t Type) bool { return t == Cluster || t == Listener }

// connected returns the first requests of a stream.
func (e *envoy) connected() (requests []Request) {
	e.Responses = 0
	e.Received = 0
	e.unackedClusters = nil
	for _, t := range subscribeOrder {
		sub := e.subscriptions[t]
		sub.requested = false
		sub.nonce = ""
		if e.subscribesAtOnce(t) {
			requests = append(requests, e.initialRequest(t))
		}
	}
	return append(requests, e.advance()...)
}

// subscribesAtOnce reports whether a new stream starts with a request for a type.
func (e *envoy) subscribesAtOnce(t Type) bool {
	switch t {
	case Cluster:
		// While it warms, Envoy asks for no clusters: not even on a new stream.
		return !e.warming()
	case Listener:
		return e.subscriptions[t].answered
	default:
		return len(e.subscriptions[t].names) > 0
	}
}

// initialRequest returns a stream's first request for a type, which says what is held.
func (e *envoy) initialRequest(t Type) Request {
	sub := e.subscriptions[t]
	sub.requested = true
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

// ack returns a request that acknowledges a nonce. In the state of the world it also carries the current names.
func (e *envoy) ack(t Type, nonce string) Request {
	if e.delta {
		return Request{Type: t, Nonce: nonce}
	}
	sub := e.subscriptions[t]
	return Request{
		Type:    t,
		Nonce:   nonce,
		Version: sub.version,
		Names:   slices.Sorted(maps.Keys(sub.names)),
	}
}

// receive takes in a response, and returns the requests that it causes.
func (e *envoy) receive(r *Response) (requests []Request) {
	e.Responses++
	e.Received += len(r.Resources)
	sub := e.subscriptions[r.Type]
	sub.answered = true
	sub.nonce = r.Nonce
	sub.version = r.Version
	e.store(r)
	if isWildcard(r.Type) {
		requests = e.resubscribe()
	}
	if r.Type == Cluster {
		e.unackedClusters = append(e.unackedClusters, r.Nonce)
	} else {
		requests = append(requests, e.ack(r.Type, r.Nonce))
	}
	// Endpoints are the hot path of a load test, and cannot make a ready proxy unready.
	if e.Ready && r.Type == Endpoint && len(r.Removed) == 0 {
		return requests
	}
	return append(requests, e.advance()...)
}

// store applies a response to what is held.
func (e *envoy) store(r *Response) {
	held := e.Resources[r.Type]
	gone := r.Removed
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
		case !isWildcard(r.Type) && !e.subscriptions[r.Type].names[resource.Name]:
			// It crossed the request that dropped it.
			continue
		case r.Type == Endpoint:
			delete(e.awaitedEndpoints, resource.Name)
		case isWildcard(r.Type) && held[resource.Name].Version != resource.Version:
			e.recordNeeds(r.Type, resource)
		}
		held[resource.Name] = resource
	}
}

// recordNeeds takes in the references of a new or changed cluster or listener.
func (e *envoy) recordNeeds(t Type, resource Resource) {
	e.needs[reference{t, resource.Name}] = resource.needs
	for _, need := range resource.needs {
		if need.typ == Endpoint {
			e.awaitedEndpoints[need.name] = true
		}
	}
}

// resubscribe subscribes to exactly what the clusters and listeners refer to.
func (e *envoy) resubscribe() (requests []Request) {
	wanted := map[Type]map[string]bool{Endpoint: {}, Secret: {}, Route: {}, Extension: {}}
	for _, needs := range e.needs {
		for _, need := range needs {
			wanted[need.typ][need.name] = true
		}
	}
	maps.DeleteFunc(e.awaitedEndpoints, func(name string, _ bool) bool { return !wanted[Endpoint][name] })
	for _, t := range subscribeOrder {
		sub := e.subscriptions[t]
		added := missingFrom(sub.names, wanted[t])
		dropped := missingFrom(wanted[t], sub.names)
		sub.names = wanted[t]
		for _, name := range dropped {
			delete(e.Resources[t], name)
		}
		switch {
		case len(added)+len(dropped) == 0:
		case !sub.requested:
			requests = append(requests, e.initialRequest(t))
		case e.delta:
			requests = append(requests, Request{Type: t, Names: added, Unsubscribe: dropped})
		default:
			requests = append(requests, e.ack(t, sub.nonce))
		}
	}
	return requests
}

// missingFrom returns, sorted, the names of want that are not in have.
func missingFrom(have, want map[string]bool) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(name string) bool { return have[name] })
}

// advance returns the requests that were waiting for the clusters to warm.
func (e *envoy) advance() (requests []Request) {
	e.Ready = false
	if e.warming() {
		return nil
	}
	if !e.subscriptions[Cluster].requested {
		requests = append(requests, e.initialRequest(Cluster))
	}
	for _, nonce := range e.unackedClusters {
		requests = append(requests, e.ack(Cluster, nonce))
	}
	e.unackedClusters = nil
	if e.subscriptions[Cluster].answered && !e.subscriptions[Listener].requested {
		requests = append(requests, e.initialRequest(Listener))
	}
	e.Ready = e.subscriptions[Listener].answered && !e.lacks(Listener)
	if e.Ready {
		requests = append(requests, e.callOnDemand()...)
	}
	return requests
}

// callOnDemand returns a request for each cluster that the app calls and the wildcard has not brought.
func (e *envoy) callOnDemand() (requests []Request) {
	for _, name := range e.onDemand {
		if _, held := e.Resources[Cluster][name]; !held {
			requests = append(requests, Request{Type: Cluster, Names: []string{name}})
		}
	}
	e.onDemand = nil
	return requests
}

// warming reports whether some cluster waits for its endpoints or secrets.
func (e *envoy) warming() bool { return len(e.awaitedEndpoints) > 0 || e.lacks(Cluster) }

// lacks reports whether some resource of a type refers to one that is not held. It leaves endpoints to
// awaitedEndpoints.
func (e *envoy) lacks(t Type) bool {
	for name := range e.Resources[t] {
		for _, need := range e.needs[reference{t, name}] {
			_, held := e.Resources[need.typ][need.name]
			if !held && need.typ != Endpoint {
				return true
			}
		}
	}
	return false
}
