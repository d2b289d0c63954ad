//go:build linux

package main

import (
	"fmt"
	"slices"

	h "github.com/xds/xds/e2e/harness"
)

// The columns of the comparisons.
const (
	xdsColumn    = "xds"
	consulColumn = "Consul"
	bareColumn   = "Bare gRPC"
)

// The rows that several tables have.
const (
	changeTimeRow = "An endpoint change at the last proxy, ms"
	changeCPURow  = "CPU for that change, ms"
	memoryRow     = "Added memory, MB"
	firstTimeRow  = "The first configuration at the last proxy, ms"
	firstCPURow   = "CPU for the first configuration, ms"
	pushRow       = "The server's CPU for one push, µs"
)

// edit is the cost of a config entry's change.
type edit struct {
	cpu float64
	// sent counts the proxies that were sent something.
	sent   int
	builds int
}

func compare(out *results) {
	figures := out.table("%d sidecars of 20 upstreams", *proxies)
	figures.charted = []string{changeTimeRow, changeCPURow, memoryRow, firstTimeRow}
	onHTTP1 := standard(ours)
	onHTTP1.http1 = true
	measureStandard(figures, xdsColumn, standard(ours), measureEdits)
	measureStandard(figures, bareColumn, standard(floor))
	measureStandard(figures, consulColumn, standard(consul), measureEdits)
	measureStandard(figures, "Stock cache", standard(stock))
	measureStandard(figures, "xds on HTTP/1.1", onHTTP1, measureEdits)
	figures.addRatios(consulColumn, xdsColumn)
	figures.addRatios(xdsColumn, bareColumn)
}

// largeNodes has each proxy repeat its node in every request, as Envoy does with Consul's bootstrap.
func largeNodes(out *results) {
	figures := out.table("%d sidecars that repeat their node", *proxies)
	repeating := func(server string) setup {
		s := standard(server)
		s.Client.LargeNode = true
		return s
	}
	measureStandard(figures, xdsColumn, repeating(ours))
	measureStandard(figures, bareColumn, repeating(floor))
	figures.addRatios(xdsColumn, bareColumn)
}

// addFunc takes a figure of one column.
type addFunc func(row string, value float64)

func (t *table) column(name string) addFunc {
	return func(row string, value float64) { t.add(row, name, value) }
}

// printing also shows each figure at once, for a run that takes long.
func (add addFunc) printing() addFunc {
	return func(row string, value float64) {
		fmt.Printf("  %s: %s\n", row, number(value))
		add(row, value)
	}
}

// measureStandard measures the first configuration and endpoint changes, and then more while the proxies are still
// connected.
func measureStandard(figures *table, column string, s setup, more ...func(*rig, addFunc)) {
	if !isChosen(column) {
		return
	}
	add := figures.column(column)
	run(column, func(t h.T) {
		r := newRig(t, s).startServer()
		first := r.connect()
		report, used := r.makeChanges()
		add(changeTimeRow, report.MedianChange.Last)
		add(changeCPURow, used.total()/float64(s.Changes))
		if s.server != consul {
			add(pushRow, 1000*used.server/float64(s.Changes*s.Proxies))
		}
		add(memoryRow, r.addedMemory())
		add(firstTimeRow, report.FirstConfig.Last)
		add(firstCPURow, first.total())
		for _, measure := range more {
			measure(r, add)
		}
	})
}

// measureEdits measures changes to config entries.
func measureEdits(r *rig, add addFunc) {
	intention := r.edit(func(n int) { r.consul.Intend(r.mesh.Caller(0), fmt.Sprintf("caller-%d deny", n)) })
	add("CPU for an intention change, ms", intention.cpu)
	central := r.edit(r.changeProxyDefaults)
	add("CPU for a proxy-defaults change, ms", central.cpu)
	for _, e := range []edit{intention, central} {
		if e.builds > e.sent {
			r.t.Fatalf("an edit had %d proxies built, but concerned only %d", e.builds, e.sent)
		}
	}
}

// changeProxyDefaults makes an edit that concerns every proxy. It differs for each n.
func (r *rig) changeProxyDefaults(n int) {
	r.consul.Write(`{Kind: proxy-defaults, Name: global, Config: {local_connect_timeout_ms: %d}}`, 1000+n)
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
