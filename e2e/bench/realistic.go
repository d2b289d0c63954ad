//go:build linux

package main

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/load"
)

var consulHolds = flag.Int("consul-holds", 3000, "most proxies of the realistic mesh that connect to Consul's own xDS")

// deployLanes is how many instances a rolling deploy replaces at a time. Each lane replaces one in a second at most.
const deployLanes = 5

// realisticRun is a rig with a realistic mesh.
type realisticRun struct {
	*rig
	mesh  *realisticMesh
	fleet *realisticFleet
	// connected holds the instances that have a proxy, in an order that is random.
	connected []*instance
	denies    *denyProbe
}

func realistic(out *results) {
	services, all := 2**proxies, 5**proxies
	measure := func(server, column string, connected int) {
		figures := out.table("%d services, %d of %d proxies connected", services, connected, all)
		if !isChosen(column) {
			return
		}
		run(fmt.Sprintf("%s under %d proxies of a realistic mesh", column, connected), func(t h.T) {
			r := newRealisticRun(t, server, services, all, connected)
			r.measureAll(figures.column(column))
		})
		if server == consul {
			figures.addRatios(consulColumn, xdsColumn)
		}
	}
	measure(ours, xdsColumn, all)
	if *consulHolds < all {
		measure(ours, xdsColumn, *consulHolds)
	}
	measure(consul, consulColumn, min(*consulHolds, all))
}

func newRealisticRun(t h.T, server string, services, instances, connected int) *realisticRun {
	s := setup{server: server, secure: true}
	s.Client.Delta = true
	r := &realisticRun{rig: newEmptyRig(t, s)}
	r.mesh = newRealisticMesh(r.consul.Client, services, instances)
	r.connected = slices.Clone(r.mesh.instances[:connected])
	r.denies = newDenyProbe(r.mesh, r.connected)
	h.Check(t, r.mesh.register())
	r.noteRegistered()
	r.takeRaftSnapshot()
	r.startServer()

	roots, _, err := r.consul.Client.Agent().ConnectCARoots(nil)
	h.Check(t, err)
	r.fleet = newRealisticFleet(r.setup.Client, ".default.dc1.internal."+roots.TrustDomain, r.isResting)
	t.Cleanup(r.fleet.close)
	// The checks of so many tokens never stop.
	r.restingCores = 0.3
	return r
}

func (r *realisticRun) measureAll(add addFunc) {
	add = add.printing()
	first := r.measure("connect", func() { add(firstTimeRow, r.connectAll()) })
	add(firstCPURow, first.total())

	var times []float64
	used := r.measure("changes", func() { times = r.moveInstances(int(60 * *pace)) })
	add(changeTimeRow, median(times))
	add(changeCPURow, used.total()/float64(len(times)))

	used = r.measure("deploy", func() {
		ctx, cancel := context.WithTimeout(context.Background(), seconds(30))
		defer cancel()
		var err error
		times, err = r.deploy(ctx)
		h.Check(r.t, err)
	})
	add("In a rolling deploy: a new instance at its last caller, ms", median(times))
	add("CPU for each instance that is replaced, ms", used.total()/float64(len(times)))
	add(memoryRow, r.addedMemory())
	r.measureDenies(add)
	lost := r.fleet.lostSoFar()
	if lost > 0 && r.setup.server == ours {
		r.t.Fatalf("%d changes did not reach all of their proxies", lost)
	}
	add("Changes that some proxy never got", float64(lost))
}

// connectAll returns how many milliseconds it took until all proxies were configured.
func (r *realisticRun) connectAll() float64 {
	started := time.Now()
	for _, i := range r.connected {
		var look func(*load.Response)
		if i == r.denies.callee {
			look = r.denies.look
		}
		r.fleet.connect(i, look)
	}
	_, err := r.fleet.await(r.fleet.expect(func(*simulated) bool { return true }, (*simulated).isConfigured))
	h.Check(r.t, err)
	return milliseconds(time.Since(started))
}

// changeable returns the places in connected of the instances that may change: those that some proxy calls.
func (r *realisticRun) changeable() (places []int) {
	called := map[*service]bool{}
	for _, i := range r.connected {
		for _, callee := range i.service.upstreams {
			called[callee] = true
		}
	}
	for n, i := range r.connected {
		if called[i.service] && i.service != r.denies.callee.service {
			places = append(places, n)
		}
	}
	return places
}

// moveInstances gives one instance after the other a new port, and returns when each reached its last caller.
func (r *realisticRun) moveInstances(count int) (times []float64) {
	for _, n := range r.changeable()[:max(count, 1)] {
		// A pause lets the ACKs of one change pass before the next is timed.
		time.Sleep(200 * time.Millisecond)
		i := r.connected[n]
		i.port = r.mesh.nextPort()
		moved := r.fleet.expectPort(i)
		h.Check(r.t, r.mesh.writeSidecar(i))
		took, err := r.fleet.await(moved)
		h.Check(r.t, err)
		times = append(times, took)
	}
	return times
}

// deploy replaces instances until ctx ends, and returns when each new one reached its last caller. A service always has
// the same lane, so its instances are replaced one at a time.
func (r *realisticRun) deploy(ctx context.Context) (times []float64, err error) {
	var lanes [deployLanes][]int
	for _, n := range r.changeable() {
		lane := slices.Index(r.mesh.services, r.connected[n].service) % deployLanes
		lanes[lane] = append(lanes[lane], n)
	}
	var mu sync.Mutex
	var replacing errgroup.Group
	for lane, places := range lanes {
		replacing.Go(func() error {
			next := time.Now().Add(time.Duration(lane) * time.Second / deployLanes)
			for step := 0; len(places) > 0 && await.Sleep(ctx, time.Until(next)); step++ {
				next = time.Now().Add(time.Second)
				took, err := r.replace(places[step%len(places)])
				if err != nil {
					return err
				}
				mu.Lock()
				times = append(times, took)
				mu.Unlock()
			}
			return nil
		})
	}
	err = replacing.Wait()
	return times, err
}

// replace starts a new instance, and removes the old one once the new one is configured and its callers have it.
func (r *realisticRun) replace(place int) (took float64, err error) {
	old := r.connected[place]
	next := r.mesh.newInstance(old.service, old.node)
	known := r.fleet.expectPort(next)
	if err := r.mesh.add(next); err != nil {
		return 0, err
	}
	proxy := r.fleet.connect(next, nil)
	configured := r.fleet.expect(func(p *simulated) bool { return p == proxy }, (*simulated).isConfigured)
	if _, err := r.fleet.await(configured); err != nil {
		return 0, err
	}
	if took, err = r.fleet.await(known); err != nil {
		return 0, err
	}
	r.connected[place] = next
	r.fleet.disconnect(old)
	return took, r.mesh.remove(old)
}
