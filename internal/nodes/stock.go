package nodes

import (
	"strconv"

	"github.com/envoyproxy/go-control-plane/pkg/cache/types"

	"github.com/xds/xds/internal/resource"
)

// This file lets go-control-plane's stock server serve a Snapshot whose endpoints have been filled in.

func (s *Snapshot) ofType(typeURL string) map[string]*resource.Resource {
	if t, ok := resource.TypeOf(typeURL); ok {
		return s.Resources[t]
	}
	return nil
}

func mapResources[V any](s *Snapshot, typeURL string, value func(*resource.Resource) V) map[string]V {
	values := map[string]V{}
	for name, r := range s.ofType(typeURL) {
		values[name] = value(r)
	}
	return values
}

// GetVersion implements cache.ResourceSnapshot.
func (s *Snapshot) GetVersion(typeURL string) string {
	var digest uint64
	for _, r := range s.ofType(typeURL) {
		digest ^= r.Hash
	}
	return strconv.FormatUint(digest, 16)
}

// GetResources implements cache.ResourceSnapshot.
func (s *Snapshot) GetResources(typeURL string) map[string]types.Resource {
	return mapResources(s, typeURL, func(r *resource.Resource) types.Resource { return r.Message() })
}

// GetResourcesAndTTL implements cache.ResourceSnapshot.
func (s *Snapshot) GetResourcesAndTTL(typeURL string) map[string]types.ResourceWithTTL {
	return mapResources(s, typeURL, func(r *resource.Resource) types.ResourceWithTTL {
		return types.ResourceWithTTL{Resource: r.Message()}
	})
}

// ConstructVersionMap implements cache.ResourceSnapshot. There is nothing to do: each Resource has its version.
func (*Snapshot) ConstructVersionMap() error { return nil }

// GetVersionMap implements cache.ResourceSnapshot.
func (s *Snapshot) GetVersionMap(typeURL string) map[string]string {
	return mapResources(s, typeURL, func(r *resource.Resource) string { return r.Version })
}
