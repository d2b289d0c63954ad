package catalog

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/acl"
	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/state"
)

// watchRoots is the watchLoop of the mesh's certificate authority.
func (m *Mirror) watchRoots(ctx context.Context, loaded func()) {
	var roots state.Roots
	fetch := func(options *api.QueryOptions) (*api.QueryMeta, error) {
		list, meta, err := m.client.Connect().CARoots(options)
		if strings.Contains(acl.StatusOf(err).Body, "Connect must be enabled") {
			// Plain clusters need no mesh, so this counts as an answer with no roots.
			await.Sleep(options.Context(), options.WaitTime)
			roots = state.Roots{}
			return &api.QueryMeta{LastIndex: 1}, nil
		}
		if err == nil {
			roots = newRoots(list)
		}
		return meta, err
	}
	m.watch(ctx, "CA roots", fetch, func() {
		m.store.SetRoots(roots)
		loaded()
	})
}

func newRoots(list *api.CARootList) state.Roots {
	roots := state.Roots{TrustDomain: list.TrustDomain}
	slices.SortFunc(list.Roots, func(a, b *api.CARoot) int { return cmp.Compare(a.ID, b.ID) })
	for _, root := range list.Roots {
		pem := strings.TrimSpace(root.RootCertPEM) + "\n"
		roots.PEM += pem
		if root.ID == list.ActiveRootID {
			roots.ActivePEM = pem
		}
	}
	return roots
}
