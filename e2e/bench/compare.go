//go:build linux

package main

import (
	"fmt"
	"slices"

	h "github.com/xds/xds/e2e/harness"
)

// contender is one column of the comparison. Times are in milliseconds, and memory in megabytes.
type contender struct {
	name                         string
	firstConfig, firstCPU        float64
	lastProxy, changeCPU, memory float64
	// pushCPU is the server's own, in microseconds.
	pushCPU            float64
	intention, central edit
}

// edit is the cost of a config entry's change.
type edit struct {
	cpu          float64
	sent, builds int
}

func compare(out *results) {
	onHTTP1 := standard(ours)
	onHTTP1.http1 = true
	x, x1 := race("xds", standard(ours), true), race("xds on HTTP/1.1", onHTTP1, true)
	own, cache, bare := race("Consul", standard(consul), true), race("Stock cache", standard(stock), false), race("Bare gRPC", standard(floor), false)
	out.contenders = []contender{x, x1, own, cache, bare}

	repeating := func(server string) setup {
		s := standard(server)
		s.Client.LargeNode = true
		return s
	}
	xNode, bareNode := race("xds, node repeated", repeating(ours), false), race("Bare gRPC, node repeated", repeating(floor), false)

	less := func(work string, target, theirs, we float64) {
		out.add(work, fmt.Sprintf("%g× less", target), theirs/we >= target, "%.1f×", theirs/we)
	}
	less("An endpoint change against Consul: time to the last proxy", 20, own.lastProxy, x.lastProxy)
	less("The same: CPU", 40, own.changeCPU, x.changeCPU)
	less("The same: added memory", 12, own.memory, x.memory)
	less("An endpoint change against the stock cache: CPU", 8, cache.changeCPU, x.changeCPU)
	overFloor := func(work string, we, bare contender) {
		out.add(work, "At most 1.6× bare gRPC", we.pushCPU <= 1.6*bare.pushCPU, "%.2f×: %.0f µs against %.0f", we.pushCPU/bare.pushCPU, we.pushCPU, bare.pushCPU)
	}
	overFloor("The server's CPU for a push", x, bare)
	overFloor("The same, with the node in every ACK", xNode, bareNode)
	less("The first configuration against Consul: time to the last proxy", 5, own.firstConfig, x.firstConfig)
	less("An intention change against Consul: CPU", 5, own.intention.cpu, x.intention.cpu)
	less("A proxy-defaults change against Consul: CPU", 5, own.central.cpu, x.central.cpu)
	for i, e := range []edit{x.intention, x.central} {
		out.add("Work for "+[]string{"the intention", "proxy-defaults"}[i], "Only the proxies concerned", e.builds <= e.sent, "%d built, %d sent something", e.builds, e.sent)
	}
}

func race(name string, s setup, edits bool) contender {
	c := contender{name: name}
	run(name, func(t h.T) {
		r := newRig(t, s).startServer()
		c.firstCPU = r.connect().total()
		report, used := r.makeChanges()
		c.firstConfig, c.lastProxy, c.memory = report.FirstConfig.Last, report.MedianChange.Last, r.addedMemory()
		c.changeCPU, c.pushCPU = used.total()/float64(s.Changes), 1000*used.server/float64(s.Changes*s.Proxies)
		if edits {
			c.intention = r.edit(func(n int) { r.consul.Intend(r.mesh.Caller(0), fmt.Sprintf("caller-%d deny", n)) })
			c.central = r.edit(func(n int) {
				r.consul.Write(`{Kind: proxy-defaults, Name: global, Config: {local_connect_timeout_ms: %d}}`, 1000+n)
			})
		}
	})
	fmt.Printf("  %+v\n", c)
	return c
}

// edit returns the median of five writes.
func (r *rig) edit(write func(n int)) edit {
	builds := func() int {
		if r.xds == nil {
			return 0
		}
		return int(r.xds.Metric(`xds_builds_total{kind="proxy"}`))
	}
	var edits []edit
	for n := range 5 {
		received, built := r.fleet.Received(), builds()
		e := edit{cpu: r.measure("edit", func() { write(n) }).total(), builds: builds() - built}
		for i, now := range r.fleet.Received() {
			if now > received[i] {
				e.sent++
			}
		}
		if e.sent == 0 {
			r.t.Fatalf("an edit reached no proxy")
		}
		edits = append(edits, e)
	}
	slices.SortFunc(edits, func(a, b edit) int { return int(1000 * (a.cpu - b.cpu)) })
	return edits[len(edits)/2]
}
