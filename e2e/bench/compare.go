//go:build linux

package main

import (
	"fmt"
	"slices"

	h "github.com/xds/xds/e2e/harness"
)

// contender is one column of the comparison. Times are in milliseconds, and memory in megabytes.
type contender struct {
	name string
	// firstConfig is the time until the last proxy has its first configuration, and firstCPU what that cost.
	firstConfig float64
	firstCPU    float64
	// lastProxy is the time until the last proxy has an endpoint change, and changeCPU what that cost.
	lastProxy float64
	changeCPU float64
	memory    float64
	// pushCPU is the server's own, in microseconds.
	pushCPU   float64
	intention edit
	// central is a change to proxy-defaults.
	central edit
}

// edit is the cost of a config entry's change.
type edit struct {
	cpu float64
	// sent counts the proxies that were sent something.
	sent   int
	builds int
}

func compare(out *results) {
	onHTTP1 := standard(ours)
	onHTTP1.http1 = true
	xds := measureWithEdits("xds", standard(ours))
	xdsHTTP1 := measureWithEdits("xds on HTTP/1.1", onHTTP1)
	builtIn := measureWithEdits("Consul", standard(consul))
	cache := measureServer("Stock cache", standard(stock))
	bare := measureServer("Bare gRPC", standard(floor))
	out.contenders = []contender{xds, xdsHTTP1, builtIn, cache, bare}

	repeating := func(server string) setup {
		s := standard(server)
		s.Client.LargeNode = true
		return s
	}
	xdsLargeNode := measureServer("xds, node repeated", repeating(ours))
	bareLargeNode := measureServer("Bare gRPC, node repeated", repeating(floor))

	less := func(work string, target, theirs, we float64) {
		out.add(work, fmt.Sprintf("%g× less", target), theirs/we >= target, "%.1f×", theirs/we)
	}
	overFloor := func(work string, we, bare contender) {
		out.add(work, "At most 1.6× bare gRPC", we.pushCPU <= 1.6*bare.pushCPU,
			"%.2f×: %.0f µs against %.0f", we.pushCPU/bare.pushCPU, we.pushCPU, bare.pushCPU)
	}
	onlyConcerned := func(entry string, e edit) {
		out.add("Work for "+entry, "Only the proxies concerned", e.builds <= e.sent,
			"%d built, %d sent something", e.builds, e.sent)
	}
	less("An endpoint change against Consul: time to the last proxy", 20, builtIn.lastProxy, xds.lastProxy)
	less("The same: CPU", 40, builtIn.changeCPU, xds.changeCPU)
	less("The same: added memory", 12, builtIn.memory, xds.memory)
	less("An endpoint change against the stock cache: CPU", 8, cache.changeCPU, xds.changeCPU)
	overFloor("The server's CPU for a push", xds, bare)
	overFloor("The same, with the node in every ACK", xdsLargeNode, bareLargeNode)
	less("The first configuration against Consul: time to the last proxy", 5, builtIn.firstConfig, xds.firstConfig)
	less("An intention change against Consul: CPU", 5, builtIn.intention.cpu, xds.intention.cpu)
	less("A proxy-defaults change against Consul: CPU", 5, builtIn.central.cpu, xds.central.cpu)
	onlyConcerned("the intention", xds.intention)
	onlyConcerned("proxy-defaults", xds.central)
}

// measureServer measures the first configuration and endpoint changes.
func measureServer(name string, s setup) contender {
	return measureContender(name, s, func(*rig, *contender) {})
}

// measureWithEdits also measures changes to config entries.
func measureWithEdits(name string, s setup) contender {
	return measureContender(name, s, func(r *rig, c *contender) {
		c.intention = r.edit(func(n int) { r.consul.Intend(r.mesh.Caller(0), fmt.Sprintf("caller-%d deny", n)) })
		c.central = r.edit(func(n int) {
			r.consul.Write(`{Kind: proxy-defaults, Name: global, Config: {local_connect_timeout_ms: %d}}`, 1000+n)
		})
	})
}

// measureContender calls then after the endpoint changes, while the proxies are still connected.
func measureContender(name string, s setup, then func(*rig, *contender)) contender {
	c := contender{name: name}
	run(name, func(t h.T) {
		r := newRig(t, s).startServer()
		c.firstCPU = r.connect().total()
		report, used := r.makeChanges()
		c.firstConfig = report.FirstConfig.Last
		c.lastProxy = report.MedianChange.Last
		c.memory = r.addedMemory()
		c.changeCPU = used.total() / float64(s.Changes)
		c.pushCPU = 1000 * used.server / float64(s.Changes*s.Proxies)
		then(r, &c)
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
		received := r.fleet.Received()
		built := builds()
		used := r.measure("edit", func() { write(n) })
		e := edit{cpu: used.total(), builds: builds() - built}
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
