//go:build linux

package main

import (
	"fmt"
	"sync"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

func manyStreams(out *results) {
	large := standard(ours)
	large.Proxies *= 10
	one := measureServer("xds", standard(ours))
	ten := measureServer("xds, ten times the proxies", large)
	work := fmt.Sprintf("%d streams: ", large.Proxies)
	out.add(work+"added memory", "At most 1.5 GB, and 12× that of a tenth", ten.memory <= min(1500, 12*one.memory),
		"%.0f MB, %.1f×", ten.memory, ten.memory/one.memory)
	out.add(work+"first configuration", "At most 12×", ten.firstConfig <= 12*one.firstConfig,
		"%.1f s, %.1f×", ten.firstConfig/1000, ten.firstConfig/one.firstConfig)
	out.add(work+"a change at the last proxy", "At most 12×", ten.lastProxy <= 12*one.lastProxy,
		"%.0f ms, %.1f×", ten.lastProxy, ten.lastProxy/one.lastProxy)
	large.env = []string{"GOMEMLIMIT=1300MiB"}
	limited := measureServer("xds, ten times the proxies under a limit", large)
	out.add(work+"added memory with `"+large.env[0]+"`", "At most 1.5 GB", limited.memory <= 1500,
		"%.0f MB; first configuration in %.1f s, a change in %.0f ms",
		limited.memory, limited.firstConfig/1000, limited.lastProxy)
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
		work := fmt.Sprintf("%d services on HTTP/1.1: ", s.Services)
		refused := r.xds.Metric(`xds_consul_requests_total{code="429"}`)
		out.add(work+"answers with 429", "None", refused == 0, "%.0f", refused)
		out.add(work+"a change at its last proxy", "99th percentile within 500 ms", report.P99Change.Last <= 500,
			"%.0f ms; median %.0f, worst %.0f; %.2f cores in xds and %.2f in Consul",
			report.P99Change.Last, report.MedianChange.Last, report.WorstChange.Last,
			cores(used.server, time.Since(started)), cores(used.consul, time.Since(started)))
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
		rate := float64(s.Changes) / time.Since(started).Seconds()
		late := memoryOf(t, r.server())
		sampling.Wait()
		work := fmt.Sprintf("200 changes a second for %.0f s: ", length.Seconds())
		out.add(work+"the proxy furthest behind", "At most 1 s", report.WorstChange.Last <= 1000 && rate > 0.95*s.Rate,
			"%.0f ms; median %.0f and 99th percentile %.0f, at %.0f changes a second; "+
				"%.2f cores in xds and %.2f in Consul",
			report.WorstChange.Last, report.MedianChange.Last, report.P99Change.Last, rate,
			cores(used.server, time.Since(started)), cores(used.consul, time.Since(started)))
		out.add(work+"memory of xds", "Flat, within 10%", late <= 1.1*early,
			"%.0f MB after a third, %.0f MB at the end", early, late)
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
		work := fmt.Sprintf("%d proxies with TLS and a token each, after a restart of xds", s.Proxies)
		out.add(work, "Current within 10 s, nothing resent", report.WorstChange.Last <= 10_000 && resent == 0,
			"%.1f s, %d resources resent", report.WorstChange.Last/1000, resent)
	})
}

func idle(out *results) {
	for _, secure := range []bool{false, true} {
		s := standard(ours)
		s.secure = secure
		work := "Idle"
		if secure {
			work = "Idle with ACLs, TLS and a token each"
		}
		run(work, func(t h.T) {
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
			out.add(work, "Under 2% of a core in each", max(with.server, with.consul-alone.consul) < 2,
				"%.1f%% in xds, %.1f%% added in Consul", with.server, with.consul-alone.consul)
		})
	}
}
