// Package snapshot turns a catalog.Store into snapshots for go-control-plane's SnapshotCache: the plain clusters,
// endpoints and route table of a user-run Envoy. It checks no tokens, so it leaves out all that needs a certificate.
package snapshot

import (
	"context"
	"errors"
	"log/slog"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"

	"github.com/xds/xds/catalog"
	corecatalog "github.com/xds/xds/internal/catalog"
	core "github.com/xds/xds/internal/snapshot"
)

// Options tune a Cache. The zero value is usable.
type Options struct {
	// Logger also gets the mistakes in a node's metadata and in Consul's registrations.
	Logger *slog.Logger
}

// Cache builds the snapshots that are being followed, and rebuilds only what a change touches.
type Cache struct{ cache *core.Cache }

// New returns a Cache. It builds nothing until Run is called and the Store has been filled.
func New(store *catalog.Store, options Options) *Cache {
	return &Cache{core.New((*corecatalog.Store)(store), core.Options{Logger: options.Logger})}
}

// Run keeps the snapshots current until ctx ends.
func (c *Cache) Run(ctx context.Context) { c.cache.Run(ctx) }

// Follow calls update with a node's snapshot, once it is known and after each change, until ctx ends. The list
// node.metadata.xds.services selects the clusters; without it, the node gets all. An identity is an error.
func (c *Cache) Follow(ctx context.Context, node *corev3.Node, update func(cache.ResourceSnapshot)) error {
	own := core.OwnEnvoy(node.GetMetadata().GetFields()["xds"].AsInterface())
	if own.Identity() != "" {
		return errors.New("node.metadata.xds.identity needs a certificate, which only xds serve hands out")
	}
	c.cache.Follow(ctx, own, func(s *core.Snapshot) { update(s) })
	return nil
}
