// Package statetest holds what tests need to fill a state.Store.
package statetest

import (
	"maps"
	"slices"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// Verdicts say whether a token may read each service, by datacenter and name.
type Verdicts map[string]map[string]bool

// Rights returns the same in the form that a Store keeps. It is nil for nil.
func (v Verdicts) Rights() state.Rights {
	if v == nil {
		return nil
	}
	rights := state.Rights{}
	for datacenter, allowed := range v {
		names := slices.Sorted(maps.Keys(allowed))
		rights[datacenter] = mesh.NewRights(names, func(name string) bool { return allowed[name] })
	}
	return rights
}
