package diagnose

import (
	"slices"

	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

// narrowing says which implicit upstreams a question needs. Under default allow, resolving all of them for all proxies
// would take the square of the mesh's size.
type narrowing struct {
	// called holds the destinations of each lower-case caller, and forAll more of them.
	called map[string][]string
	forAll []string
	// others is as in resolve.Narrowing.
	others int
}

func newNarrowing(calls []resolve.Call, forAll []string, others int) *narrowing {
	n := &narrowing{called: map[string][]string{}, forAll: forAll, others: others}
	for _, call := range calls {
		from := state.Fold(call.From.Name)
		n.called[from] = append(n.called[from], call.To.Name)
	}
	return n
}

// of returns nil if n is.
func (n *narrowing) of(proxy Proxy) *resolve.Narrowing {
	if n == nil {
		return nil
	}
	return &resolve.Narrowing{Wanted: slices.Concat(n.called[state.Fold(proxy.Service)], n.forAll), Others: n.others}
}
