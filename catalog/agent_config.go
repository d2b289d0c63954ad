package catalog

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// agentConfig returns the agent's DNS domain, and the ranges of virtual IPs with those of the Settings. If the agent
// does not answer, what it last showed stays. That is nothing for a token without agent:read.
func (m *Mirror) agentConfig(ctx context.Context) (dnsDomain string, ranges mesh.VirtualRanges) {
	ranges = slices.Clone(m.settings.VirtualRanges)
	var self struct{ DebugConfig map[string]any }
	if _, err := m.client.Raw().Query("/v1/agent/self", &self, withContext(ctx)); err != nil {
		last := m.store.View().Reader().Cluster()
		if len(last.VirtualRanges) > 0 {
			ranges = last.VirtualRanges
		}
		return last.DNSDomain, ranges
	}
	for _, key := range slices.Sorted(maps.Keys(self.DebugConfig)) {
		// Consul does not promise the keys of DebugConfig, so any name for connect.virtual_ip_cidr_v4 or _v6 will do.
		text, _ := self.DebugConfig[key].(string)
		prefix, err := netip.ParsePrefix(text)
		if err == nil && strings.Contains(strings.ToLower(key), "virtualip") {
			ranges = append(ranges, prefix)
		}
	}
	dnsDomain, _ = self.DebugConfig["DNSDomain"].(string)
	return strings.Trim(strings.ToLower(dnsDomain), "."), ranges
}
