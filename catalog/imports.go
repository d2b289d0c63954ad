package catalog

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"time"

	"github.com/hashicorp/consul/api"
	"golang.org/x/sync/semaphore"

	"github.com/xds/xds/internal/state"
)

// anyImportPollEvery is long because the servers go through their whole catalog for the answer.
const anyImportPollEvery = time.Minute

// importList follows the names that one peer exports to us. The peering tells them at once, but from the leader's
// memory: a new leader knows none until it has reached the peer. The catalog keeps them.
type importList struct {
	mirror *Mirror
	peer   string
	names  []string
	// listedAt is when the catalog was last asked for names, and askedAt for domain.
	listedAt time.Time
	askedAt  time.Time
	domain   string
}

// refresh takes the names that the peering tells, and returns those with the ones that only the catalog still has.
func (l *importList) refresh(ctx context.Context, told []string) []string {
	names := make([]string, len(told))
	for i, name := range told {
		names[i] = state.Fold(name)
	}
	slices.Sort(names)
	isUntold := func(name string) bool {
		_, found := slices.BinarySearch(names, name)
		return !found
	}
	kept := l.names
	inDoubt := l.listedAt.IsZero() || slices.ContainsFunc(kept, isUntold)
	if inDoubt && time.Since(l.listedAt) > lookupPollEvery {
		if listed, err := l.mirror.importedNames(ctx, l.peer); err == nil {
			kept = listed
			l.listedAt = time.Now()
		}
	}
	l.names = slices.Compact(slices.Sorted(slices.Values(slices.Concat(names, kept))))
	return l.names
}

// trustDomain takes it from an import, for a peer whose roots do not name it.
func (l *importList) trustDomain(ctx context.Context) string {
	if l.domain != "" || time.Since(l.askedAt) < lookupPollEvery {
		return l.domain
	}
	l.askedAt = time.Now()
	for _, name := range l.names {
		imported, _, _ := l.mirror.readImport(l.peer, name, withContext(ctx)) // it is asked again
		for _, text := range imported.PeerMeta.SPIFFEIDs {
			if id, err := url.Parse(text); err == nil {
				l.domain = state.Fold(id.Host)
				return l.domain
			}
		}
	}
	return ""
}

// importedNames returns the lower-case names of the mesh services of a peer, or of all peers. The endpoints under
// /v1/catalog ignore a peer.
func (m *Mirror) importedNames(ctx context.Context, peer string) (names []string, err error) {
	var services []struct {
		Name               string
		ConnectedWithProxy bool
	}
	options := &api.QueryOptions{Peer: peer, Filter: `Service.PeerName != "" and Service.Kind == "connect-proxy"`}
	_, err = m.client.Raw().Query("/v1/internal/ui/services", &services, options.WithContext(ctx))
	for _, service := range services {
		if service.ConnectedWithProxy {
			names = append(names, state.Fold(service.Name))
		}
	}
	return names, err
}

func (m *Mirror) anyImport(ctx context.Context) (bool, error) {
	names, err := m.importedNames(ctx, "")
	return len(names) > 0, err
}

// readImport makes one request for a peer's mesh service.
func (m *Mirror) readImport(peer, name string, options *api.QueryOptions) (state.Import, *api.QueryMeta, error) {
	var imported state.Import
	var answer json.RawMessage
	options.Peer = peer
	meta, err := m.client.Raw().Query("/v1/health/connect/"+name, &answer, options)
	if err != nil {
		return imported, nil, err
	}
	var rows []struct {
		Service struct {
			ModifyIndex uint64
			Connect     struct{ PeerMeta state.PeerMeta }
		}
	}
	if err := errors.Join(json.Unmarshal(answer, &imported.Instances), json.Unmarshal(answer, &rows)); err != nil {
		return imported, nil, err
	}
	// The rows are rewritten one by one.
	var newest uint64
	for i, row := range rows {
		if row.Service.ModifyIndex >= newest {
			newest = row.Service.ModifyIndex
			imported.PeerMeta = row.Service.Connect.PeerMeta
			imported.VirtualIP = state.VirtualIP(imported.Instances[i].Service)
		}
	}
	state.Normalize(imported.Instances)
	return imported, meta, nil
}

// importFetcher returns a function that reads a peer's mesh service.
func (m *Mirror) importFetcher(key state.Key, watches *semaphore.Weighted) lookupFunc[state.Import] {
	var last state.PeerMeta
	return blockingFetcher(m, watches, func(options *api.QueryOptions) (state.Import, *api.QueryMeta, error) {
		m.avoidStreaming(options)
		imported, meta, err := m.readImport(key.Scope(), key.Name(), options)
		if err == nil && len(imported.Instances) == 0 {
			// While the peer has no gateway, its callers' listeners keep their protocol.
			imported.PeerMeta = last
			err = importsHidden(meta)
		}
		if err == nil {
			last = imported.PeerMeta
		}
		listed, isPeer := m.store.View().Reader().Imports()[key.Scope()]
		if isPeer && len(imported.Instances) > 0 && !slices.Contains(listed, key.Name()) {
			m.importAppeared.Notify()
		}
		return imported, meta, err
	})
}

// plainImportFetcher returns a function that reads the instances of a peer's service.
func (m *Mirror) plainImportFetcher(key state.Key, watches *semaphore.Weighted) lookupFunc[[]*api.ServiceEntry] {
	return blockingFetcher(m, watches, func(options *api.QueryOptions) ([]*api.ServiceEntry, *api.QueryMeta, error) {
		m.avoidStreaming(options)
		options.Peer = key.Scope()
		instances, meta, err := m.client.Health().Service(key.Name(), "", false, options)
		if err == nil && len(instances) == 0 {
			err = importsHidden(meta)
		}
		return state.Normalize(instances), meta, err
	})
}

// importsHidden returns an error for an answer from which ACLs have taken a peer's instances. Those take the right to
// read every name, so any narrower deny hides them all.
func importsHidden(meta *api.QueryMeta) error {
	if meta.ResultsFilteredByACLs {
		return errors.New("the token of xds may not read what peers export; give it the policy " + readPolicy +
			" with no narrower deny")
	}
	return nil
}
