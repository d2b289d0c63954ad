package oracle

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Stats are the series of /stats/prometheus: each name with its tags, and its value.
type Stats map[string]string

// These match the tag in which Envoy names a certificate: by its secret, or as unnamed if it is inline.
var (
	rootsName = regexp.MustCompile(`envoy_tls_certificate="(unnamed_ca_cert|xds:roots|xds:clients)[^"]*"`)
	leafName  = regexp.MustCompile(`envoy_tls_certificate="(unnamed_cert|xds:leaf|xds:gateway)[^"]*"`)
)

// ParseStats keeps one series of each histogram.
func ParseStats(page string) Stats {
	stats := Stats{}
	for line := range strings.Lines(page) {
		i := strings.LastIndex(line, " ")
		name, _, _ := strings.Cut(line, "{")
		if i > 0 && line[0] != '#' && !strings.HasSuffix(name, "_bucket") && !strings.HasSuffix(name, "_sum") {
			series := leafName.ReplaceAllString(rootsName.ReplaceAllString(line[:i], "roots"), "leaf")
			stats[series] = strings.TrimSpace(line[i:])
		}
	}
	return stats
}

var (
	// countsCalls matches the counters of requests, connections to services, admissions and denials.
	countsCalls = regexp.MustCompile(`^envoy_(\w*(_rq|_rq_total|_rq_xx|_rq_completed|_rq_retry|rbac_allowed|rbac_denied|` +
		`_no_route|_no_cluster)|cluster_grpc_(success|failure|total)|tcp\w*_downstream_cx_total)\{`)
	// aboutEnvoyItself matches what depends on the talk with the server or with the test, not on the configuration.
	aboutEnvoyItself = regexp.MustCompile(
		`"(local_agent|self_admin|admin|async-client|envoy_ready)"|^envoy_(listener_admin|server|control_plane|thread_local)`)
)

// Counters returns those that must have equal values after equal traffic.
func (s Stats) Counters() Stats {
	counters := Stats{}
	for series, value := range s {
		// Which end of a tunnel closes first is a race.
		countsClosing := strings.Contains(series, "_cx_destroy_")
		if countsCalls.MatchString(series) && !countsClosing && !aboutEnvoyItself.MatchString(series) {
			counters[series] = value
		}
	}
	return counters
}

// CompareStats returns a line for each series that only one has, and for each of the Counters that differs, unless one
// of the Differences accounts for that. It tells seen of those.
func CompareStats(consul, ours Stats, seen *Seen) []string {
	var recounted []string
	for series, count := range consul.Counters() {
		if value, both := ours[series]; both && value != count {
			recounted = append(recounted, fmt.Sprintf("%s is %s with Consul and %s with xds", series, count, value))
		}
	}
	return slices.Concat(
		unlisted(consul.missingFrom(ours), inLacking, func(d Difference) string { return d.lacking }, seen),
		unlisted(ours.missingFrom(consul), inAdded, func(d Difference) string { return d.added }, seen),
		unlisted(recounted, inCounts, func(d Difference) string { return d.recounted }, seen))
}

// missingFrom returns the series that other lacks.
func (s Stats) missingFrom(other Stats) (only []string) {
	for series := range s {
		if _, both := other[series]; !both && !aboutEnvoyItself.MatchString(series) {
			only = append(only, series)
		}
	}
	return only
}

// unlisted returns a line for each finding that no Difference's expression matches.
func unlisted(findings []string, way string, patternOf func(Difference) string, seen *Seen) (lines []string) {
	for _, d := range Differences() {
		if patternOf(d) == "" {
			continue
		}
		before := len(findings)
		findings = slices.DeleteFunc(findings, regexp.MustCompile(patternOf(d)).MatchString)
		if len(findings) < before {
			seen.add(d, way)
		}
	}
	for _, finding := range slices.Sorted(slices.Values(findings)) {
		lines = append(lines, way+": "+finding)
	}
	return lines
}

// Lacking counts the series that ours lacks, listed or not, and those that Consul's configuration gives.
func Lacking(consul, ours Stats) (lacking, total int) {
	return len(consul.missingFrom(ours)), len(consul.missingFrom(nil))
}
