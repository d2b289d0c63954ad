package catalog

import (
	"context"
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/semaphore"

	"github.com/xds/xds/internal/state"
)

// datacenters returns the names of all, sorted. Consul lists them by distance, which changes.
func (m *Mirror) datacenters(ctx context.Context) (names []string, err error) {
	_, err = m.client.Raw().Query("/v1/catalog/datacenters", &names, withContext(ctx))
	slices.Sort(names)
	return names, err
}

// federationFetcher returns a function that reads every datacenter's gateways from the local servers. Where the
// servers talk through gateways, no other datacenter can be asked before ours is configured.
func (m *Mirror) federationFetcher() lookupFunc[state.Federation] {
	ownWatch := semaphore.NewWeighted(1)
	return blockingFetcher(m, ownWatch, func(options *api.QueryOptions) (state.Federation, *api.QueryMeta, error) {
		var gateways state.Federation
		meta, err := m.client.Raw().Query("/v1/internal/federation-states/mesh-gateways", &gateways, options)
		if err == nil && m.mayBeFiltered(meta) {
			err = m.allRightsLost(options.Context())
		}
		for _, instances := range gateways {
			state.Normalize(instances)
		}
		return gateways, meta, err
	})
}

// describeSite asks another datacenter for the names of its gateways.
func (m *Mirror) describeSite(ctx context.Context, datacenter string) (state.Site, error) {
	options := (&api.QueryOptions{Datacenter: datacenter}).WithContext(ctx)
	// Its servers are always in its catalog.
	servers, _, err := m.client.Catalog().Service("consul", "", options)
	if err != nil || len(servers) == 0 {
		return state.Site{Hidden: true}, err
	}
	options.Filter = `ServiceKind == "mesh-gateway"`
	names, _, err := m.client.Catalog().Services(options)
	return state.Site{Gateways: slices.Sorted(maps.Keys(foldNames(names)))}, err
}
