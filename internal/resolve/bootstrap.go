package resolve

import (
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// BootstrapKeysIn returns those of BootstrapKeys that any of the config maps sets.
func BootstrapKeysIn(configs ...map[string]any) []string {
	return slices.DeleteFunc(BootstrapKeys(), func(key string) bool {
		return !slices.ContainsFunc(configs, func(config map[string]any) bool { return lookUp(config, key) != nil })
	})
}

// CheckPatterns returns the mistakes in a user-run Envoy's services that show without Consul.
func CheckPatterns(identity string, services []string) []mesh.Problem {
	b := &builder{proxy: mesh.Proxy{Identity: identity}}
	b.problems = &problems{list: &b.proxy.Problems}
	for _, text := range services {
		b.ownName(named("service", text), text)
	}
	return b.proxy.Problems
}
