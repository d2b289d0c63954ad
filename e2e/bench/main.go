//go:build linux

// Command bench measures xds beside Consul's own xDS, go-control-plane's stock cache and bare gRPC, and writes the
// results into docs/performance.md. Run it with make bench.
package main

import (
	"cmp"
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
	only     = flag.String("only", "", "parts to run, separated by commas")
	servers  = flag.String("servers", "", "columns to measure in the comparisons, separated by commas; by default all")
	runs     = flag.Int("runs", 0, "how often each part runs; by default 3, or more where its figures vary much")
	write    = flag.Bool("write", false, "write the docs even with -only")
	bin      = flag.String("bin", "bin", "folder that holds xds and baseline")
	docs     = flag.String("docs", "docs", "folder that holds performance.md")
	profiles = flag.String("profiles", "", "folder for CPU and heap profiles of xds")
	proxies  = flag.Int("proxies", 1000, "size of the standard workload")
	pace     = flag.Float64("pace", 1, "factor for the length of the timed parts")
)

// part is a piece of the benchmark. Each run of it adds one value to each figure of its tables.
type part struct {
	name string
	run  func(*results)
	runs int
}

var parts = []part{
	{"compare", compare, 7},
	{"realistic", realistic, 3},
	{"envoy", envoyCost, 5},
	{"nodes", largeNodes, 3},
	{"streams", manyStreams, 7},
	{"services", manyServices, 3},
	{"churn", churn, 3},
	{"restart", restart, 3},
	{"idle", idle, 3},
	{"real", realEnvoys, 3},
	{"growth", growth, 3},
}

// seconds returns the length of a timed part, at the chosen pace.
func seconds(n float64) time.Duration { return time.Duration(n * *pace * float64(time.Second)) }

func main() {
	flag.Parse()
	log.SetFlags(0)
	// The simulated proxies share the cores with every contender, so they spend memory to save CPU.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(4 << 30)
	if *runs < 0 {
		log.Fatal("-runs cannot be negative")
	}
	for _, p := range chosenParts() {
		var out results
		p.runs = cmp.Or(*runs, p.runs)
		for range p.runs {
			p.run(&out)
		}
		fmt.Print("\n", out.markdown(withRange), "\n")
		if *write || *only == "" && *servers == "" {
			if err := out.write(*docs, p); err != nil {
				log.Fatal(err)
			}
		}
	}
}

func chosenParts() (chosen []part) {
	if *only == "" {
		return parts
	}
	var names []string
	for _, p := range parts {
		names = append(names, p.name)
	}
	for _, name := range listOf(*only) {
		i := slices.Index(names, name)
		if i < 0 {
			log.Fatalf("there is no part %q; choose among %s", name, strings.Join(names, ", "))
		}
		chosen = append(chosen, parts[i])
	}
	return chosen
}

// listOf splits a flag at its commas, and ignores spaces and letter case.
func listOf(text string) []string {
	return strings.Split(strings.ToLower(strings.ReplaceAll(text, " ", "")), ",")
}

// isChosen reports whether -servers lets a column be measured.
func isChosen(column string) bool {
	return *servers == "" || slices.Contains(listOf(*servers), listOf(column)[0])
}

// run gives one measurement processes of its own, and ends the benchmark if it fails.
func run(name string, f func(h.T)) {
	fmt.Println(time.Now().Format(time.TimeOnly), "running", name)
	if !h.Run(f) {
		os.Exit(1)
	}
}
