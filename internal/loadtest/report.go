package loadtest

import (
	"fmt"
	"io"
	"math"
	"slices"
	"text/tabwriter"
	"time"
)

// Report is the result of a run.
type Report struct {
	Proxies int `json:"proxies"`
	Changes int `json:"changes"`
	// FirstConfig runs from the start of all connections until a proxy holds everything.
	FirstConfig Spread `json:"first_config_ms"`
	// These run from the start of the write to Consul. Each figure is the median, the 99th percentile or the largest
	// over the changes.
	MedianChange Spread `json:"median_change_ms"`
	P99Change    Spread `json:"p99_change_ms"`
	WorstChange  Spread `json:"worst_change_ms"`
}

// Spread says, in milliseconds, when something reached the first, the median, the 99th-percentile and the last proxy.
type Spread struct {
	First  float64 `json:"first"`
	Median float64 `json:"median"`
	P99    float64 `json:"p99"`
	Last   float64 `json:"last"`
}

// Quantile returns the smallest value that a share of the values do not exceed. It sorts them.
func Quantile[T time.Duration | float64](values []T, share float64) T {
	if len(values) == 0 {
		return 0
	}
	slices.Sort(values)
	return values[max(int(math.Ceil(share*float64(len(values))))-1, 0)]
}

// spread times each event at four quantiles of its proxies, and takes for each the quantile amongEvents.
func spread(events []*arrivals, amongEvents float64) Spread {
	at := func(amongProxies float64) float64 {
		times := make([]float64, len(events))
		for i, event := range events {
			times[i] = float64(Quantile(event.times, amongProxies).Microseconds()) / 1000
		}
		return Quantile(times, amongEvents)
	}
	return Spread{
		First:  at(0),
		Median: at(0.5),
		P99:    at(0.99),
		Last:   at(1),
	}
}

// Report covers the changes so far. They must have arrived.
func (f *Fleet) Report() Report {
	changes := f.changes[:f.made]
	return Report{
		Proxies:      len(f.proxies),
		Changes:      f.made,
		FirstConfig:  spread([]*arrivals{f.firstConfig}, 1),
		MedianChange: spread(changes, 0.5),
		P99Change:    spread(changes, 0.99),
		WorstChange:  spread(changes, 1),
	}
}

// WriteTable writes the report for people.
func (r Report) WriteTable(w io.Writer) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	row := func(name string, s Spread) {
		fmt.Fprintf(table, "%s\t%.1f\t%.1f\t%.1f\t%.1f\n", name, s.First, s.Median, s.P99, s.Last)
	}
	fmt.Fprintf(table, "ms until it reaches, of %d proxies\tfirst\tmedian\t99th\tlast\n", r.Proxies)
	row("the first configuration", r.FirstConfig)
	if r.Changes > 0 {
		row(fmt.Sprintf("a change, median of %d", r.Changes), r.MedianChange)
		row(fmt.Sprintf("a change, 99th percentile of %d", r.Changes), r.P99Change)
		row(fmt.Sprintf("a change, worst of %d", r.Changes), r.WorstChange)
	}
	return table.Flush()
}
