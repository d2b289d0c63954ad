package catalog

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

// agentConfig is what we need of the agent's own config.
type agentConfig struct {
	dnsDomain    string
	dnsAltDomain string
	// ranges are those of virtual IPs, with those of the Settings.
	ranges mesh.VirtualRanges
}

// agentConfig asks the agent. If it does not answer, what it last showed stays. That is nothing for a token without
// agent:read.
func (m *Mirror) agentConfig(ctx context.Context) agentConfig {
	ranges := slices.Clone(m.settings.VirtualRanges)
	var self struct{ DebugConfig map[string]any }
	if _, err := m.client.Raw().Query("/v1/agent/self", &self, withContext(ctx)); err != nil {
		last := m.store.View().Reader().Cluster()
		if len(last.VirtualRanges) > 0 {
			ranges = last.VirtualRanges
		}
		return agentConfig{dnsDomain: last.DNSDomain, dnsAltDomain: last.DNSAltDomain, ranges: ranges}
	}
	for _, key := range slices.Sorted(maps.Keys(self.DebugConfig)) {
		// Consul does not promise the keys of DebugConfig, so any name for connect.virtual_ip_cidr_v4 or _v6 will do.
		text, _ := self.DebugConfig[key].(string)
		prefix, err := netip.ParsePrefix(text)
		if err == nil && strings.Contains(strings.ToLower(key), "virtualip") {
			ranges = append(ranges, prefix)
		}
	}
	domain := func(key string) string {
		text, _ := self.DebugConfig[key].(string)
		return strings.Trim(strings.ToLower(text), ".")
	}
	return agentConfig{dnsDomain: domain("DNSDomain"), dnsAltDomain: domain("DNSAltDomain"), ranges: ranges}
}
