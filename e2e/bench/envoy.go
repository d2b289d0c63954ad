//go:build linux

package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

const (
	// envoyPairs is how many pairs of Envoys each server configures for each protocol. Two processes with one
	// configuration differ by some percent for as long as they live, by where their memory happens to lie.
	envoyPairs = 3
	// trafficRounds is how often each pair takes its turn at each kind of traffic.
	trafficRounds = 15
)

// envoyRun is a Consul with an xds, each of which configures real Envoys.
type envoyRun struct {
	t    h.T
	mesh *h.Mesh
	// servers holds the xDS address of each column.
	servers map[string]string
}

// pair is a caller's and a callee's sidecar.
type pair struct {
	column string
	// address is the caller's listener.
	address string
	envoys  []*h.Envoy
}

func envoyCost(out *results) {
	figures := out.table("Real Envoy, configured by")
	run("Envoy's own cost", func(t h.T) {
		mesh := h.StartMesh(t, filepath.Join(*bin, "xds"), h.ConsulOptions{ACL: true})
		r := envoyRun{t: t, mesh: mesh, servers: map[string]string{xdsColumn: mesh.XDS.GRPC, consulColumn: mesh.GRPC}}
		r.measureStart(figures)
		app := serveTCP(t)
		tcp := r.startPairs("tcp", app, theCaller+" allow", "other allow")
		for _, kind := range []traffic{roundTrips, bulk, newConnections} {
			r.measureTraffic(figures, kind, tcp)
		}
		r.measureTraffic(figures, httpRequests, r.startPairs("http", h.HTTPApp(t, "app"), theCaller+" allow", "other allow"))

		// The filter that ends a denied caller's connections has more to look at when intentions do not name the caller.
		unnamed := roundTrips
		unnamed.row = "For a TCP round trip, if intentions allow all callers"
		r.measureTraffic(figures, unnamed, r.startPairs("tcp", app, "* allow"))
		unnamed.row = "The same, if they allow all but one"
		r.measureTraffic(figures, unnamed, r.startPairs("tcp", app, "* allow", "other deny"))
	})
	figures.addRatios(xdsColumn, consulColumn)
}

// theCaller stands for a pair's in the sources of startPairs.
const theCaller = "CALLER"

// startPairs returns pairs of both servers in turn, each with services of its own in front of one app. The sources are
// those of the callee's intentions.
func (r envoyRun) startPairs(protocol string, app *h.App, sources ...string) (pairs []pair) {
	for range envoyPairs {
		for _, column := range []string{xdsColumn, consulColumn} {
			port := h.FreePort(r.t)
			callee := fmt.Sprint(protocol, "-", port)
			caller := "to-" + callee
			r.mesh.Write(`{Kind: service-defaults, Name: %s, Protocol: %s}`, callee, protocol)
			own := slices.Clone(sources)
			for i := range own {
				own[i] = strings.Replace(own[i], theCaller, caller, 1)
			}
			r.mesh.Intend(callee, own...)
			options := h.EnvoyOptions{Server: r.servers[column]}
			pairs = append(pairs, pair{column: column, address: h.Local(port), envoys: []*h.Envoy{
				r.mesh.Sidecar(h.Service{Name: callee, App: app, EnvoyOptions: options}).Envoy,
				r.mesh.Sidecar(h.Service{Name: caller, Upstreams: map[string]int{callee: port}, EnvoyOptions: options}).Envoy,
			}})
		}
	}
	return pairs
}

// measureTraffic adds the CPU of both Envoys for one unit of some traffic, in the median round.
func (r envoyRun) measureTraffic(figures *table, kind traffic, pairs []pair) {
	units := max(int(float64(kind.units)**pace), 1)
	costs := map[string][]float64{}
	for round := -1; round < trafficRounds; round++ {
		sums := map[string]float64{}
		for _, p := range pairs {
			if round < 0 {
				h.Eventually(r.t, "a call through "+p.address, func() error { return kind.send(p.address, 1) })
			}
			before := p.cpu(r.t)
			h.Check(r.t, kind.send(p.address, units))
			sums[p.column] += 1000 * (p.cpu(r.t) - before) / float64(units*envoyPairs)
		}
		// The first round only warms them up.
		for column, sum := range sums {
			if round >= 0 {
				costs[column] = append(costs[column], sum)
			}
		}
	}
	for _, column := range []string{xdsColumn, consulColumn} {
		figures.add(kind.row, column, median(costs[column]))
	}
}

func (p pair) cpu(t h.T) (milliseconds float64) {
	for _, envoy := range p.envoys {
		milliseconds += cpuOf(t, envoy.Process)
	}
	return milliseconds
}

// measureStart starts sidecars of 20 upstreams one at a time, of which every third speaks HTTP.
func (r envoyRun) measureStart(figures *table) {
	const upstreams = 20
	for n := range upstreams {
		if n%httpEvery == 0 {
			r.mesh.Write(`{Kind: service-defaults, Name: up-%d, Protocol: http}`, n)
		}
		r.mesh.RegisterService(h.Service{Name: fmt.Sprint("up-", n)}, h.FreePort(r.t))
	}
	ports := map[string]int{}
	for n := range upstreams {
		ports[fmt.Sprint("up-", n)] = h.FreePort(r.t)
	}
	times, memory := map[string][]float64{}, map[string][]float64{}
	for n := range envoyPairs {
		for column, server := range r.servers {
			s := h.Service{Name: fmt.Sprint("starting-", strings.ToLower(column), n), App: &h.App{Port: 8080}, Upstreams: ports}
			id := r.mesh.RegisterService(s, h.FreePort(r.t))
			envoy := r.mesh.Proxy(id, h.EnvoyOptions{Server: server, Token: r.mesh.ServiceToken(s.Name)})
			times[column] = append(times[column], timeUntilReady(envoy))
			memory[column] = append(memory[column], memoryOf(r.t, envoy.Process))
			envoy.Kill()
		}
	}
	for _, column := range []string{xdsColumn, consulColumn} {
		figures.add("A sidecar of 20 upstreams: from its start until it is ready, ms", column, median(times[column]))
		figures.add("Its memory, MB", column, median(memory[column]))
	}
}

// timeUntilReady returns milliseconds. It asks more often than AwaitReady does.
func timeUntilReady(envoy *h.Envoy) float64 {
	defer envoy.AwaitReady()
	started := time.Now()
	for envoy.Get("/ready").Is(200) != nil && time.Since(started) < h.Patience {
		time.Sleep(5 * time.Millisecond)
	}
	return milliseconds(time.Since(started))
}
