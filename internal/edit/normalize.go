package edit

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
)

// wildcard stands for every service in Consul's config entries.
const wildcard = "*"

// normalize changes an entry as Consul does before it stores it.
func normalize(entry api.ConfigEntry) {
	switch entry := entry.(type) {
	case *api.ProxyConfigEntry:
		entry.Name = cmp.Or(entry.Name, api.ProxyConfigGlobal)
		entry.TransparentProxy = new(orZero(entry.TransparentProxy))
	case *api.ServiceConfigEntry:
		entry.Protocol = strings.ToLower(entry.Protocol)
		entry.TransparentProxy = new(orZero(entry.TransparentProxy))
		for _, upstream := range upstreamConfigs(entry) {
			upstream.Protocol = strings.ToLower(upstream.Protocol)
			upstream.ConnectTimeoutMs = max(upstream.ConnectTimeoutMs, 0)
		}
	case *api.ServiceSplitterConfigEntry:
		for i, split := range entry.Splits {
			entry.Splits[i].Weight = float32(hundredths(split.Weight)) / 100
		}
	case *api.IngressGatewayConfigEntry:
		for i, listener := range entry.Listeners {
			entry.Listeners[i].Protocol = cmp.Or(strings.ToLower(listener.Protocol), "tcp")
		}
	case *api.ServiceIntentionsConfigEntry:
		normalizeIntentions(entry)
	}
}

func hundredths(weight float32) int { return int(math.Round(float64(weight * 100))) }

// upstreamConfigs returns the overrides and the defaults.
func upstreamConfigs(entry *api.ServiceConfigEntry) []*api.UpstreamConfig {
	config := orZero(entry.UpstreamConfig)
	if config.Defaults == nil {
		return config.Overrides
	}
	return append(slices.Clone(config.Overrides), config.Defaults)
}

func normalizeIntentions(entry *api.ServiceIntentionsConfigEntry) {
	for _, source := range entry.Sources {
		source.Type = cmp.Or(source.Type, api.IntentionSourceConsul)
		source.LegacyID = ""
		source.LegacyCreateTime = nil
		source.LegacyUpdateTime = nil
		source.Precedence = precedence(source.Name, entry.Name)
	}
	slices.SortStableFunc(entry.Sources, func(a, b *api.SourceIntention) int { return b.Precedence - a.Precedence })
}

// precedence is from the table in Consul's docs.
func precedence(source, destination string) int {
	switch {
	case destination != wildcard && source != wildcard:
		return 9
	case destination != wildcard:
		return 8
	case source != wildcard:
		return 6
	}
	return 5
}

func orZero[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}
