package catalog

import (
	"cmp"
	"context"
	"encoding/pem"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/acl"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

const (
	// peeringPollEvery paces the list of peerings, which cannot block. A new peering gives its local gateway 4 s to lead
	// to the peer's servers.
	peeringPollEvery = time.Second
	// peeringSinceMinor is the N of the Consul 1.N that brought peering.
	peeringSinceMinor = 13
)

// lacks reports whether the agent says that our token may not read a resource.
func (m *Mirror) lacks(ctx context.Context, resource string) (bool, error) {
	options := &api.QueryOptions{Token: m.config.Token}
	allowed, err := acl.Allows(m.config, options.WithContext(ctx), acl.Permission{Resource: resource, Access: "read"})
	return !allowed && err == nil, err
}

// lacksMeshRead keeps the last answer if the agent gives none.
func (m *Mirror) lacksMeshRead(ctx context.Context) bool {
	lacks, err := m.lacks(ctx, "mesh")
	if err != nil {
		return m.store.View().Reader().Cluster().LacksMeshRead
	}
	return lacks
}

// hidesExports reports whether an answer for a kind of config entry may have left out the exports.
func (m *Mirror) hidesExports(kind string, meta *api.QueryMeta) bool {
	if kind != api.ExportedServices {
		return false
	}
	return meta.ResultsFilteredByACLs || m.mayBeFiltered(meta) && m.store.View().Reader().Cluster().LacksMeshRead
}

// peeringFollower copies the peerings, and the names that they import, into the Store.
type peeringFollower struct {
	mirror  *Mirror
	failure failure
	// known is set while the Store's list is one that Consul gave.
	known bool
	// imports is by peering ID.
	imports map[string]*importList
}

// followPeerings is the watchLoop of the peerings.
func (m *Mirror) followPeerings(ctx context.Context, loaded func()) {
	f := &peeringFollower{mirror: m, failure: failure{outage: m.outage, queryName: "peerings"}}
	defer f.failure.end(ctx)
	for loading := true; ; {
		pause, err := f.refresh(ctx)
		if loading && err != nil && f.holdsUpSync(ctx, err) {
			f.failure.report(err)
		} else if loading {
			loading = false
			f.failure.end(ctx)
			loaded()
		}
		if !m.importAppeared.Wait(ctx, pause) {
			return
		}
	}
}

// holdsUpSync reports whether the first sync must wait for an error to pass: to go on without the peerings would cut
// every call across them. But most meshes have no peer, and must not depend on this endpoint.
func (f *peeringFollower) holdsUpSync(ctx context.Context, err error) bool {
	code := acl.StatusOf(err).Code
	if code == http.StatusForbidden || code == http.StatusNotFound {
		// Something in front of Consul does not pass it. The proxies that need it get a Problem.
		return false
	}
	m := f.mirror
	exports, meta, err := m.newEntryLister(api.ExportedServices).list(withContext(ctx))
	if err != nil || len(exports) > 0 || meta.ResultsFilteredByACLs {
		return true
	}
	hasImports, err := m.anyImport(ctx)
	return hasImports || err != nil && m.store.Away()
}

// refresh reads the peerings once, and returns when to do so again.
func (f *peeringFollower) refresh(ctx context.Context) (pause time.Duration, err error) {
	store := f.mirror.store
	list, possible, err := f.list(ctx)
	denied := acl.IsDenied(err)
	hasPeers := len(store.View().Reader().Peerings().List) > 0
	switch {
	case ctx.Err() != nil:
	case denied && hasPeers:
		f.failure.report(rightLostOf("the peerings", `peering = "read"`))
	case denied:
		f.known = false
		store.SetPeerings(state.Peerings{Hidden: true}, nil)
		return globalWait, nil
	case err != nil && hasPeers:
		f.failure.report(err)
	case err != nil && !f.known && !store.View().Reader().Peerings().Hidden:
		store.SetPeerings(state.Peerings{Err: explainError(f.mirror.config, err).cause}, nil)
	case err == nil:
		f.known = true
		f.failure.end(ctx)
		store.SetPeerings(f.describe(ctx, list))
		if !possible {
			return globalWait, nil
		}
	}
	return peeringPollEvery, err
}

// list returns the peerings, and whether this Consul can have any.
func (f *peeringFollower) list(ctx context.Context) (_ []*api.Peering, possible bool, _ error) {
	m := f.mirror
	if m.versions.newest.Load() < peeringSinceMinor {
		return nil, false, nil
	}
	if !f.known {
		// Asking in vain would fill Consul's log with errors.
		if lacks, _ := m.lacks(ctx, "peering"); lacks {
			return nil, false, acl.ErrDenied
		}
	}
	list, _, err := m.client.Peerings().List(ctx, &api.QueryOptions{RequireConsistent: true})
	if strings.Contains(acl.StatusOf(err).Body, "peering must be enabled") {
		return nil, false, nil
	}
	return list, true, err
}

func (f *peeringFollower) describe(ctx context.Context, list []*api.Peering) (state.Peerings, state.Imports) {
	slices.SortFunc(list, func(a, b *api.Peering) int { return cmp.Compare(a.CreateIndex, b.CreateIndex) })
	var peerings state.Peerings
	imports := state.Imports{}
	lists := map[string]*importList{}
	for _, found := range list {
		peering := newPeering(found)
		imported := cmp.Or(f.imports[found.ID], &importList{mirror: f.mirror, peer: peering.Name})
		lists[found.ID] = imported
		imports[peering.Name] = imported.refresh(ctx, found.StreamStatus.ImportedServices)
		if peering.TrustDomain == "" {
			peering.TrustDomain = imported.trustDomain(ctx)
		}
		peerings.List = append(peerings.List, peering)
	}
	f.imports = lists
	return peerings, imports
}

// newPeering looks for the trust domain too, which Consul shows only as a part of other things.
func newPeering(found *api.Peering) state.Peering {
	_, trustDomain, _ := strings.Cut(found.PeerServerName, ".peering.")
	peering := state.Peering{
		Name:            state.Fold(found.Name),
		State:           found.State,
		Partition:       found.Remote.Partition,
		ServerName:      found.PeerServerName,
		ServerAddresses: slices.Sorted(slices.Values(found.PeerServerAddresses)),
	}
	for _, text := range slices.Sorted(slices.Values(found.PeerCAPems)) {
		// Envoy would reject all of a service's trust for one root that it cannot read.
		for _, root := range mesh.ParseCertificates(text) {
			peering.RootPEM += string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Raw}))
			for _, uri := range root.URIs {
				if uri.Scheme == "spiffe" && strings.HasSuffix(uri.Host, ".consul") {
					trustDomain = cmp.Or(trustDomain, uri.Host)
				}
			}
		}
	}
	peering.TrustDomain = state.Fold(trustDomain)
	return peering
}
