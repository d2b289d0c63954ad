package catalog

import (
	"context"
	"net/netip"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/state"
)

// Only a service's own discovery chain shows its manual virtual IPs, so a transparent proxy makes us poll one chain for
// every service of the mesh. These bound what that costs Consul.
const (
	// firstChainReads is how many chains are read at once for the first time. Builds wait for those.
	firstChainReads = 8
	// chainPause is the time between any two later reads.
	chainPause = 50 * time.Millisecond
)

// chainPace is shared by the lookups of all chains.
type chainPace struct{ first, later *semaphore.Weighted }

func newChainPace() chainPace {
	return chainPace{first: semaphore.NewWeighted(firstChainReads), later: semaphore.NewWeighted(1)}
}

// chainFetcher returns a function that reads the virtual IPs of a discovery chain in its turn.
func (m *Mirror) chainFetcher(service string) lookupFunc[state.ChainIPs] {
	turns := m.chainPace.first
	return func(ctx context.Context) (state.ChainIPs, error) {
		if err := turns.Acquire(ctx, 1); err != nil {
			return state.ChainIPs{}, err
		}
		if turns == m.chainPace.later {
			// The turn ends before the request, so that one which hangs holds up no other.
			await.Sleep(ctx, chainPause)
			turns.Release(1)
		} else {
			defer turns.Release(1)
			turns = m.chainPace.later
		}
		return m.chainIPs(ctx, service)
	}
}

// chainIPs reads the raw chain, since the api module's type drops its addresses.
func (m *Mirror) chainIPs(ctx context.Context, service string) (ips state.ChainIPs, err error) {
	var answer struct {
		Chain struct {
			AutoVirtualIPs, ManualVirtualIPs []netip.Addr
			Protocol                         string
		}
	}
	_, err = m.client.Raw().Query("/v1/discovery-chain/"+service, &answer, withContext(ctx))
	ips.Protocol = answer.Chain.Protocol
	if assigned := answer.Chain.AutoVirtualIPs; len(assigned) > 0 {
		ips.Assigned = assigned[0].Unmap()
	}
	for _, ip := range answer.Chain.ManualVirtualIPs {
		if ip.IsValid() {
			ips.Manual = append(ips.Manual, ip.Unmap())
		}
	}
	return ips, err
}
