//go:build linux

// Command bench measures xds beside Consul's own xDS, go-control-plane's stock cache and bare gRPC, and writes the
// results into docs/performance.md. Run it with make bench.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

var (
	only     = flag.String("only", "", "parts to run, separated by commas; the docs are written only for a whole run")
	bin      = flag.String("bin", "bin", "folder that holds xds and baseline")
	docs     = flag.String("docs", "docs", "folder that holds performance.md")
	profiles = flag.String("profiles", "", "folder for CPU and heap profiles of xds")
	proxies  = flag.Int("proxies", 1000, "size of the standard workload")
	pace     = flag.Float64("pace", 1, "factor for the length of the timed parts")
)

// seconds returns the length of a timed part, at the chosen pace.
func seconds(n float64) time.Duration { return time.Duration(n * *pace * float64(time.Second)) }

func main() {
	flag.Parse()
	log.SetFlags(0)
	// The simulated proxies share the cores with every contender, so they spend memory to save CPU.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(4 << 30)
	names := []string{"compare", "streams", "services", "churn", "restart", "idle", "real", "growth"}
	parts := []func(*results){compare, manyStreams, manyServices, churn, restart, idle, realEnvoys, growth}
	chosen := names
	if *only != "" {
		chosen = strings.Split(strings.ToLower(strings.ReplaceAll(*only, " ", "")), ",")
	}
	var out results
	for _, name := range chosen {
		if !slices.Contains(names, name) {
			log.Fatalf("there is no part %q; choose among %s", name, strings.Join(names, ", "))
		}
	}
	for _, name := range chosen {
		parts[slices.Index(names, name)](&out)
	}
	fmt.Print("\n", out.markdown())
	if *only == "" {
		if err := out.write(*docs); err != nil {
			log.Fatal(err)
		}
	}
}

// run gives one measurement processes of its own, and ends the benchmark if it fails.
func run(name string, f func(h.T)) {
	fmt.Println(time.Now().Format(time.TimeOnly), "running", name)
	if !h.Run(f) {
		os.Exit(1)
	}
}
