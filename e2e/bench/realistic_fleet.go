//go:build linux

package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xds/xds/internal/load"
)

const (
	// fleetPatience is how long any one thing may take to reach the proxies of a realistic mesh.
	fleetPatience = 15 * time.Minute
	// lostAfter is how long a change may reach no further proxy before it counts as lost, if the server is at rest.
	lostAfter = 5 * time.Second
)

// realisticFleet is the simulated Envoys of a realisticMesh.
type realisticFleet struct {
	ctx  context.Context
	fail context.CancelCauseFunc
	// client is the model for each proxy's connection.
	client  load.Config
	decoder load.Decoder
	// clusterSuffix follows a service's name in that of its cluster.
	clusterSuffix string
	// isResting takes a moment to find out whether the server is.
	isResting func() bool
	running   sync.WaitGroup

	// mu guards the rest, and the fields of proxies and arrivals that say so.
	mu       sync.Mutex
	proxies  map[*instance]*simulated
	underway []*arrival
	// lost counts the arrivals that some proxy never got. Consul 1.14 can miss a write while a proxy connects.
	lost int
}

// simulated is one proxy.
type simulated struct {
	service *service
	stop    context.CancelFunc
	// look, if set, sees each response before the arrivals do.
	look func(*load.Response)

	// The fleet's lock guards these.
	isReady bool
	// newest holds the highest port of each upstream that it has, by the service's name.
	newest map[string]int
	// appTimeout is the connect timeout of its local cluster.
	appTimeout time.Duration
}

// arrival is something on its way to some proxies.
type arrival struct {
	started time.Time
	hasCome func(*simulated) bool
	// done is closed once no proxy lacks it.
	done chan struct{}

	// The fleet's lock guards these.
	lacking map[*simulated]bool
	// took is the time until the last proxy that has it got it.
	took time.Duration
}

func newRealisticFleet(client load.Config, clusterSuffix string, isResting func() bool) *realisticFleet {
	f := &realisticFleet{
		client:        client,
		clusterSuffix: clusterSuffix,
		isResting:     isResting,
		proxies:       map[*instance]*simulated{},
	}
	f.ctx, f.fail = context.WithCancelCause(context.Background())
	return f
}

func (f *realisticFleet) close() {
	f.fail(nil)
	f.running.Wait()
}

// connect starts the proxy of an instance.
func (f *realisticFleet) connect(i *instance, look func(*load.Response)) *simulated {
	ctx, stop := context.WithCancel(f.ctx)
	p := &simulated{service: i.service, stop: stop, look: look, newest: map[string]int{}}
	f.mu.Lock()
	f.proxies[i] = p
	f.mu.Unlock()

	config := f.client
	config.Token = i.token.SecretID
	config.Decoder = &f.decoder
	config.Observe = func(r *load.Response, state load.State) { f.observe(p, r, state) }
	metadata := map[string]*structpb.Value{"node_name": structpb.NewStringValue(i.node)}
	config.Node = &corev3.Node{Id: i.proxyID(), Cluster: i.service.name, Metadata: &structpb.Struct{Fields: metadata}}
	// Its app calls each of its upstreams at once.
	for _, callee := range i.service.upstreams {
		config.OnDemand = append(config.OnDemand, callee.name+f.clusterSuffix)
	}
	f.running.Go(func() {
		envoy, err := load.Connect(ctx, config)
		if err == nil {
			err = envoy.Ended()
		}
		if ctx.Err() == nil {
			f.fail(fmt.Errorf("proxy %s: %w", i.proxyID(), err))
		}
	})
	return p
}

// disconnect stops the proxy of an instance, if it has one. Nothing waits for it after that.
func (f *realisticFleet) disconnect(i *instance) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p := f.proxies[i]; p != nil {
		p.stop()
		delete(f.proxies, i)
		for _, a := range f.underway {
			delete(a.lacking, p)
		}
		f.closeComplete()
	}
}

func (f *realisticFleet) observe(p *simulated, r *load.Response, state load.State) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if p.look != nil {
		p.look(r)
	}
	p.isReady = state.Ready
	for _, resource := range r.Resources {
		switch m := resource.Message.(type) {
		case *clusterv3.Cluster:
			if m.GetName() == "local_app" {
				p.appTimeout = m.GetConnectTimeout().AsDuration()
			}
		case *endpointv3.ClusterLoadAssignment:
			name, isUpstream := strings.CutSuffix(resource.Name, f.clusterSuffix)
			if port := highestPort(m); isUpstream && port > 0 {
				p.newest[name] = port
			}
		}
	}
	for _, a := range f.underway {
		if a.lacking[p] && a.hasCome(p) {
			delete(a.lacking, p)
			a.took = time.Since(a.started)
		}
	}
	f.closeComplete()
}

func highestPort(assignment *endpointv3.ClusterLoadAssignment) (port int) {
	for _, group := range assignment.GetEndpoints() {
		for _, e := range group.GetLbEndpoints() {
			port = max(port, int(e.GetEndpoint().GetAddress().GetSocketAddress().GetPortValue()))
		}
	}
	return port
}

// closeComplete ends the arrivals that no proxy lacks.
func (f *realisticFleet) closeComplete() {
	f.underway = slices.DeleteFunc(f.underway, func(a *arrival) bool {
		if len(a.lacking) > 0 {
			return false
		}
		close(a.done)
		return true
	})
}

// expect starts to time an arrival at the proxies that it concerns.
func (f *realisticFleet) expect(concerns, hasCome func(*simulated) bool) *arrival {
	f.mu.Lock()
	defer f.mu.Unlock()
	a := &arrival{hasCome: hasCome, lacking: map[*simulated]bool{}, done: make(chan struct{})}
	for _, p := range f.proxies {
		if concerns(p) && !hasCome(p) {
			a.lacking[p] = true
		}
	}
	a.started = time.Now()
	f.underway = append(f.underway, a)
	f.closeComplete()
	return a
}

// isConfigured reports whether a proxy is ready, and has endpoints for all that its app calls.
func (p *simulated) isConfigured() bool {
	return p.isReady && len(p.newest) >= len(p.service.upstreams)
}

// expectPort times an instance's port until all callers of its service have it.
func (f *realisticFleet) expectPort(i *instance) *arrival {
	callee, port := i.service, i.port
	return f.expect(
		func(p *simulated) bool { return slices.Contains(p.service.upstreams, callee) },
		func(p *simulated) bool { return p.newest[callee.name] >= port })
}

// await returns how many milliseconds an arrival took to reach the last proxy that got it.
func (f *realisticFleet) await(a *arrival) (float64, error) {
	for time.Since(a.started) < fleetPatience {
		select {
		case <-a.done:
			return milliseconds(a.took), nil
		case <-f.ctx.Done():
			return 0, context.Cause(f.ctx)
		case <-time.After(lostAfter):
		}
		if f.isResting() {
			f.giveUpIfStalled(a)
		}
	}
	return 0, fmt.Errorf("some proxies still lack a change after %s", fleetPatience)
}

func (f *realisticFleet) giveUpIfStalled(a *arrival) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(a.lacking) > 0 && time.Since(a.started)-a.took > lostAfter {
		f.lost++
		// One that no proxy got must not pass for the fastest.
		a.took = cmp.Or(a.took, time.Since(a.started))
		clear(a.lacking)
		f.closeComplete()
	}
}

func (f *realisticFleet) lostSoFar() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.lost
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }
