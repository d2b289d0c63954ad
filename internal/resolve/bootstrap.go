package resolve

import (
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// BootstrapKeys are the keys of a proxy's config that act in its bootstrap file, not over xDS.
func BootstrapKeys() []string {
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

// BootstrapKeysIn returns those of BootstrapKeys that any of the config maps sets.
func BootstrapKeysIn(configs ...map[string]any) []string {
	return slices.DeleteFunc(BootstrapKeys(), func(key string) bool {
		return !slices.ContainsFunc(configs, func(config map[string]any) bool { return lookUp(config, key) != nil })
	})
}

// CheckPatterns returns the mistakes in a user-run Envoy's services that show without Consul.
func CheckPatterns(identity string, services []string) []mesh.Problem {
	var problems mesh.Problems
	for _, text := range services {
		readClusterName(text, mesh.Local(identity), mesh.AboutCluster.Named(text).Worded("service %q", text), &problems)
	}
	return problems
}
