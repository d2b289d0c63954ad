package state

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/consul/api"
)

// entryKinds are the config entries that are committed together. Intentions are not among them: they wait for nothing.
func entryKinds() []string {
	return []string{
		api.ProxyDefaults, api.ServiceDefaults, api.MeshConfig,
		api.ServiceRouter, api.ServiceSplitter, api.ServiceResolver,
		api.IngressGateway, api.TerminatingGateway,
	}
}

func (m *Mirror) watchRoots(ctx context.Context, loaded func()) {
	var roots Roots
	m.watch(ctx, "CA roots", func(options *api.QueryOptions) (*api.QueryMeta, error) {
		list, meta, err := m.client.Connect().CARoots(options)
		if strings.Contains(statusOf(err).Body, "Connect must be enabled") {
			// Plain clusters need no mesh.
			sleep(options.Context(), options.WaitTime)
			roots = Roots{}
			return &api.QueryMeta{LastIndex: 1}, nil
		}
		if err == nil {
			roots = newRoots(list)
		}
		return meta, err
	}, func() {
		m.store.SetRoots(roots)
		loaded()
	})
}

func newRoots(list *api.CARootList) Roots {
	roots := Roots{TrustDomain: list.TrustDomain}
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

func (m *Mirror) watchIntentions(ctx context.Context, loaded func()) {
	var entries []api.ConfigEntry
	var meta *api.QueryMeta
	m.watch(ctx, api.ServiceIntentions, func(options *api.QueryOptions) (_ *api.QueryMeta, err error) {
		entries, meta, err = m.client.ConfigEntries().List(api.ServiceIntentions, options)
		return meta, err
	}, func() {
		m.store.setIntentions(entries, meta.ResultsFilteredByACLs)
		m.store.contact.Store(new(time.Now()))
		loaded()
	})
}

// watchEntries rereads every kind when any one changes, so that a splitter never arrives before its resolver.
func (m *Mirror) watchEntries(ctx context.Context, loaded func()) {
	var watchers sync.WaitGroup
	defer watchers.Wait()
	changed := make(chan struct{}, 1)
	for _, kind := range entryKinds() {
		watchers.Go(func() { m.watchKind(ctx, kind, changed) })
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		if kinds, ok := m.readEntries(ctx); ok {
			m.store.SetEntries(kinds)
			loaded()
		}
	}
}

func (m *Mirror) watchKind(ctx context.Context, kind string, changed chan struct{}) {
	var entries []api.ConfigEntry
	var last []uint64
	m.watch(ctx, kind, func(options *api.QueryOptions) (meta *api.QueryMeta, err error) {
		if options.RequireConsistent {
			last = nil
		}
		entries, meta, err = m.client.ConfigEntries().List(kind, options)
		return meta, err
	}, func() {
		// All kinds share one index, which moves on a timeout too, so only the entries tell of a change.
		versions := make([]uint64, 0, len(entries))
		for _, entry := range entries {
			versions = append(versions, entry.GetModifyIndex())
		}
		if last == nil || !slices.Equal(last, versions) {
			signal(changed)
		}
		last = versions
	})
}

// readEntries reads all kinds at one index. Under constant writes it settles for the last try, since each of those
// writes causes another read.
func (m *Mirror) readEntries(ctx context.Context) (map[string][]api.ConfigEntry, bool) {
	kinds := map[string][]api.ConfigEntry{}
	for range 3 {
		indexes := map[uint64]bool{}
		for _, kind := range entryKinds() {
			q := query{mirror: m, what: kind}
			if !q.next(ctx, false, func(options *api.QueryOptions) (meta *api.QueryMeta, err error) {
				kinds[kind], meta, err = m.client.ConfigEntries().List(kind, options)
				return meta, err
			}) {
				return nil, false
			}
			indexes[q.index] = true
		}
		if len(indexes) == 1 {
			break
		}
	}
	return kinds, true
}
