// Package catalog mirrors Consul into memory, for package snapshot to build on.
package catalog

import (
	"context"
	"log/slog"

	"github.com/hashicorp/consul/api"

	core "github.com/xds/xds/internal/state"
)

// Store holds the mirrored state. It serves one Mirror and one snapshot.Cache.
type Store core.Store

// NewStore returns an empty Store.
func NewStore() *Store { return (*Store)(core.NewStore()) }

// Options tune a Mirror. The zero value is usable.
type Options struct {
	Logger *slog.Logger
}

// Mirror keeps a Store equal to Consul.
type Mirror struct{ mirror *core.Mirror }

// NewMirror returns a Mirror of the Consul that config leads to. Its token must read all services and nodes.
func NewMirror(config *api.Config, store *Store, options Options) (*Mirror, error) {
	mirror, err := core.NewMirror(config, (*core.Store)(store), core.Options{Logger: options.Logger})
	if err != nil {
		return nil, err
	}
	return &Mirror{mirror}, nil
}

// Run mirrors Consul until ctx ends. It waits for a Consul that is not up, and returns an error for a mistake that
// waiting cannot cure.
func (m *Mirror) Run(ctx context.Context) error { return m.mirror.Run(ctx) }
