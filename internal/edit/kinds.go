package edit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

// unmirroredKinds holds the other kinds that the api module knows, as state.EntryKinds does.
var unmirroredKinds = []state.EntryKind{
	{Name: api.InlineCertificate, SinceMinor: 15},
	{Name: api.SamenessGroup, SinceMinor: 16},
	{Name: api.RateLimitIPConfig, SinceMinor: 16},
	{Name: api.RateLimit, SinceMinor: 16},
}

// newerFields holds the N of a Consul 1.N before which no release has a field. Where that is in doubt, it is too low.
var newerFields = map[string]int{
	"ProxyConfigEntry.AccessLogs":                      15,
	"ProxyConfigEntry.EnvoyExtensions":                 15,
	"ProxyConfigEntry.FailoverPolicy":                  16,
	"ProxyConfigEntry.MutualTLSMode":                   16,
	"ProxyConfigEntry.PrioritizeByLocality":            16,
	"ServiceConfigEntry.EnvoyExtensions":               15,
	"ServiceConfigEntry.MutualTLSMode":                 16,
	"ServiceConfigEntry.RateLimits":                    16,
	"ServiceConfigEntry.MaxRequestHeadersKB":           15,
	"UpstreamConfig.Peer":                              15,
	"ServiceRouteHTTPMatch.CaseInsensitive":            15,
	"ServiceResolverConfigEntry.PrioritizeByLocality":  16,
	"ServiceResolverFailover.Policy":                   16,
	"ServiceResolverFailover.SamenessGroup":            16,
	"ServiceResolverRedirect.SamenessGroup":            16,
	"LinkedService.DisableAutoHostRewrite":             15,
	"ServiceIntentionsConfigEntry.JWT":                 16,
	"SourceIntention.SamenessGroup":                    16,
	"IntentionPermission.JWT":                          16,
	"IntentionHTTPHeaderPermission.Contains":           15,
	"IntentionHTTPHeaderPermission.IgnoreCase":         15,
	"MeshConfigEntry.AllowEnablingPermissiveMutualTLS": 16,
	"MeshConfigEntry.ValidateClusters":                 15,
	"MeshHTTPConfig.Incoming":                          15,
	"ServiceConsumer.SamenessGroup":                    16,
	"definition.Locality":                              16,
	"definition.Ports":                                 22,
}

func allKinds() []state.EntryKind { return slices.Concat(state.EntryKinds(), unmirroredKinds) }

func entryKinds() (names []string) {
	for _, kind := range allKinds() {
		names = append(names, kind.Name)
	}
	return names
}

func isMirrored(kind string) bool {
	return slices.ContainsFunc(state.EntryKinds(), func(known state.EntryKind) bool { return known.Name == kind })
}

// isBefore reports whether a version is known to be older than 1.minor.
func isBefore(version string, minor int) bool {
	var own int
	_, err := fmt.Sscanf(version, "1.%d", &own)
	return err == nil && own < minor
}

// checkRelease refuses what the version or the edition of Consul lacks.
func checkRelease(cluster state.ConsulCluster, w *write) error {
	for _, kind := range allKinds() {
		if kind.Name == w.Kind && isBefore(cluster.Version, kind.SinceMinor) {
			return fmt.Errorf("the servers run Consul %s, which is too old for %s entries", cluster.Version, w.Kind)
		}
	}
	for _, field := range w.fields {
		owner, name, _ := strings.Cut(field, ".")
		if isBefore(cluster.Version, newerFields[field]) {
			return fmt.Errorf("the servers run Consul %s, which is too old for %s", cluster.Version, name)
		}
		if name == "Namespace" && !cluster.Enterprise && refusesNamespace(owner) {
			return fmt.Errorf("only Consul Enterprise takes a %s here, even the default one; remove it", name)
		}
	}
	if w.entry != nil && !cluster.Enterprise && !inDefaultTenant(w.entry) {
		return fmt.Errorf(`only Consul Enterprise has the partition %q; use "default"`, w.entry.GetPartition())
	}
	return nil
}

func refusesNamespace(owner string) bool {
	return strings.HasSuffix(owner, "ConfigEntry") ||
		slices.Contains([]string{"SourceIntention", "IngressService", "LinkedService", "UpstreamConfig"}, owner)
}

func inDefaultTenant(entry api.ConfigEntry) bool {
	return isDefault(entry.GetNamespace(), entry.GetPartition())
}

func isDefault(namespace, partition string) bool {
	return cmp.Or(namespace, "default") == "default" && cmp.Or(partition, "default") == "default"
}
