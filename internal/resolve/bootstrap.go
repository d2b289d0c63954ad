package resolve

import (
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// bootstrapKeys are the keys of a proxy's config that act in its bootstrap file, not over xDS.
func bootstrapKeys() []string {
	return []string{
		"envoy_statsd_url",
		"envoy_dogstatsd_url",
		"envoy_prometheus_bind_addr",
		"envoy_stats_bind_addr",
		"envoy_ready_bind_addr",
		"envoy_stats_tags",
		"envoy_stats_flush_interval",
		"envoy_extra_static_clusters_json",
		"envoy_extra_static_listeners_json",
		"envoy_extra_stats_sinks_json",
		"envoy_stats_config_json",
		"envoy_tracing_json",
		"envoy_bootstrap_json_tpl",
	}
}

// BootstrapKeysIn returns those of bootstrapKeys that any of the config maps sets.
func BootstrapKeysIn(configs ...map[string]any) []string {
	return slices.DeleteFunc(bootstrapKeys(), func(key string) bool {
		return !slices.ContainsFunc(configs, func(config map[string]any) bool { return lookUp(config, key) != nil })
	})
}

// CheckOwnClient returns the mistakes in a value of node.metadata.xds that show without Consul. Any domain may be
// Consul's.
func CheckOwnClient(metadata map[string]any) []mesh.Problem {
	own := ParseOwnEnvoy(metadata)
	for _, text := range slices.Concat(own.Services, own.Forwarded) {
		subject := mesh.AboutCluster.Named(text).Worded("service %q", text)
		n, ok := readClusterName(text, dnsDomains{ForeignDomain(text)}, own.Identity, subject, &own.Problems)
		if ok && n.glob && slices.Contains(own.Forwarded, text) {
			own.Problems.Add(forwardedPattern(subject))
		}
	}
	for _, override := range own.overrides {
		for _, text := range override.routes {
			routeClaim{service: override.pattern, text: text}.read(nil, &own.Problems)
		}
	}
	return own.Problems
}
