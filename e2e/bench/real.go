//go:build linux

package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

// realEnvoys adds real Envoys with the same upstreams to the simulated ones. Each says itself when it took a change.
func realEnvoys(out *results) {
	s := standard(ours)
	run("real Envoys", func(t h.T) {
		r := newRig(t, s).startServer()
		// A change goes to proxies in the order in which they subscribed, so the real ones connect in between.
		var envoys []*h.Envoy
		simulatedPerEnvoy := min(50, (s.Proxies+1)/2)
		r.mesh.BeforeProxy = func(n int) {
			if n%simulatedPerEnvoy == simulatedPerEnvoy/2 {
				envoys = append(envoys, r.startEnvoy(len(envoys)))
			}
		}
		r.connect()
		var medians, lasts []float64
		for service := range s.Services {
			since, err := r.fleet.Change()
			h.Check(t, err)
			h.Check(t, r.fleet.AwaitChanges())
			r.settle()
			var times []float64
			for _, envoy := range envoys {
				envoy.AwaitAdmin("/clusters", fmt.Sprintf("::127.0.0.1:%d::", 10_000+service), true)
				cluster := regexp.QuoteMeta(r.mesh.Upstream(service))
				updatedAt := time.UnixMilli(int64(envoy.Stat(`^cluster\.` + cluster + `\..*\.update_time$`)))
				times = append(times, float64(updatedAt.Sub(since).Milliseconds()))
			}
			medians = append(medians, median(times))
			lasts = append(lasts, slices.Max(times))
		}
		simulated := r.fleet.Report().MedianChange
		figures := out.table("An endpoint change, with %d real Envoys among the simulated ones", len(envoys))
		figures.add("At the median proxy, ms", "Real", median(medians))
		figures.add("At the median proxy, ms", "Simulated", simulated.Median)
		figures.add("At the last proxy, ms", "Real", median(lasts))
		figures.add("At the last proxy, ms", "Simulated", simulated.Last)
	})
}

func (r *rig) startEnvoy(n int) *h.Envoy {
	id := fmt.Sprint("real-", n)
	upstreams := make([]string, r.setup.Upstreams)
	for i := range upstreams {
		upstreams[i] = fmt.Sprintf("{DestinationName: %s, LocalBindPort: %d}", r.mesh.Upstream(i), h.FreePort(r.t))
	}
	r.consul.Catalog(`{Node: real, Address: 127.0.0.1, Service: {`+
		`Kind: connect-proxy, Service: real-proxy, ID: %s, Port: %d,
		Proxy: {DestinationServiceName: real, Upstreams: [%s]}}}`, id, h.FreePort(r.t), strings.Join(upstreams, ","))
	envoy := (&h.Mesh{Consul: r.consul, XDS: r.xds}).Bootstrapped("--proxy-id", id)
	envoy.AwaitReady()
	return envoy
}
