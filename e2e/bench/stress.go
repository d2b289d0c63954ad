//go:build linux

package main

import (
	"fmt"
	"strings"
	"sync"
	"time"

	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/internal/loadtest"
)

func manyStreams(out *results) {
	scale := func(figures *table, server string) {
		large := standard(server)
		large.Proxies *= 10
		one, ten := fmt.Sprint(*proxies), fmt.Sprint(large.Proxies)
		measureStandard(figures, one, standard(server))
		measureStandard(figures, ten, large)
		figures.addRatios(ten, one)
	}
	scale(out.table("Sidecars on one xds"), ours)
	scale(out.table("Sidecars on bare gRPC"), floor)
}

// load adds how many cores xds and Consul have used since some time.
func (add addFunc) load(used usage, since time.Time) {
	add("Cores in use by xds", cores(used.server, time.Since(since)))
	add("Cores in use by Consul", cores(used.consul, time.Since(since)))
}

// lag adds when changes reached their last proxies.
func (add addFunc) lag(report loadtest.Report) {
	add("A change at its last proxy, median, ms", report.MedianChange.Last)
	add("The same, 99th percentile", report.P99Change.Last)
	add("The same, worst", report.WorstChange.Last)
}

func manyServices(out *results) {
	s := standard(ours)
	// The instances have no checks, so nothing but the sweep can find a change. They come at any moment of one.
	s.http1 = true
	s.Services = s.Proxies
	s.Changes = s.Proxies
	s.Rate = float64(s.Proxies) / seconds(60).Seconds()
	run("many services", func(t h.T) {
		r := newRig(t, s).startServer()
		r.connect()
		started := time.Now()
		report, used := r.makeChanges()
		add := out.table("%d services on HTTP/1.1", s.Services).column(xdsColumn)
		add.load(used, started)
		add.lag(report)
		add("Answers with 429", r.xds.Metric(`xds_consul_requests_total{code="429"}`))
	})
}

// cores returns how many cores it takes to use so many milliseconds of CPU in some time.
func cores(cpu float64, over time.Duration) float64 { return cpu / 1000 / over.Seconds() }

func churn(out *results) {
	length := seconds(60)
	s := standard(ours)
	s.Rate = 200
	s.Changes = int(200 * length.Seconds())
	run("churn", func(t h.T) {
		r := newRig(t, s).startServer()
		r.connect()
		var early float64
		var sampling sync.WaitGroup
		sampling.Go(func() {
			time.Sleep(length / 3)
			early = memoryOf(t, r.server())
		})
		started := time.Now()
		report, used := r.makeChanges()
		add := out.table("200 changes a second for %.0f s", length.Seconds()).column(xdsColumn)
		add("Changes made in a second", float64(s.Changes)/time.Since(started).Seconds())
		add.load(used, started)
		add.lag(report)
		late := memoryOf(t, r.server())
		sampling.Wait()
		add("Memory of xds after a third of the time, MB", early)
		add("The same at the end", late)
	})
}

func restart(out *results) {
	s := standard(ours)
	s.Proxies *= 2
	s.Changes = 1
	s.secure = true
	s.Reconnect = true
	run("restart", func(t h.T) {
		r := newRig(t, s).startServer()
		r.connect()
		before := r.fleet.Received()
		// A change that is made while no server runs shows when each proxy is current again.
		r.xds.Kill()
		_, err := r.fleet.Change()
		h.Check(t, err)
		r.xds.Launch()
		report, _ := r.makeChanges()
		resent := 0
		for i, now := range r.fleet.Received() {
			resent += now - before[i] - 1
		}
		add := out.table("A restart under %d proxies with TLS and a token each", s.Proxies).column(xdsColumn)
		add("Until the last proxy is current, s", report.WorstChange.Last/1000)
		add("Resources sent again", float64(resent))
	})
}

func idle(out *results) {
	for _, secure := range []bool{false, true} {
		s := standard(ours)
		s.secure = secure
		column := "Without ACLs"
		if secure {
			column = "With ACLs and a token each"
		}
		if !isChosen(column) {
			continue
		}
		run("idle "+strings.ToLower(column), func(t h.T) {
			r := newRig(t, s)
			share := func(length time.Duration) usage {
				before := r.usageSince(usage{})
				time.Sleep(length)
				used := r.usageSince(before)
				return usage{100 * cores(used.server, length), 100 * cores(used.consul, length)}
			}
			alone := share(seconds(15))
			r.startServer().connect()
			// This skips the time before the first recheck of the tokens, and then covers one whole round of them.
			time.Sleep(seconds(25))
			with := share(seconds(60))
			add := out.table("%d idle proxies, %% of a core", s.Proxies).column(column)
			add("In xds", with.server)
			add("Added in Consul", with.consul-alone.consul)
		})
	}
}
