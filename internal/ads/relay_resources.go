package ads

import (
	"maps"
	"slices"
	"sync"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xds/xds/internal/resource"
)

// RelayedResources follows what a relayed client has accepted from Consul. It keeps an outline of each resource, since
// Consul's hold private keys.
type RelayedResources struct {
	mu       sync.Mutex
	accepted map[resource.ID]resource.Outline
	// unanswered holds the changes of each response by its nonce. A removal is nil.
	unanswered map[string]map[resource.ID]*resource.Outline
}

// maxUnanswered bounds what a client that never answers leaves behind.
const maxUnanswered = 64

// sent takes in a response before the client can have answered it.
func (r *RelayedResources) sent(response *discoveryv3.DeltaDiscoveryResponse) {
	t, known := resource.TypeOf(response.GetTypeUrl())
	if !known || !t.HasOutline() {
		return
	}
	changes := map[resource.ID]*resource.Outline{}
	for _, name := range response.GetRemovedResources() {
		changes[resource.ID{Type: t, Name: name}] = nil
	}
	for _, sent := range response.GetResources() {
		changes[resource.ID{Type: t, Name: sent.GetName()}] = outlineOf(sent.GetResource())
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.unanswered == nil || len(r.unanswered) >= maxUnanswered {
		r.unanswered = map[string]map[resource.ID]*resource.Outline{}
	}
	r.unanswered[response.GetNonce()] = changes
}

func outlineOf(body *anypb.Any) *resource.Outline {
	message, _ := body.UnmarshalNew() // what cannot be read has an empty outline
	return new(resource.OutlineOf(message))
}

// answered applies a response, less the resources that the client's answer refuses.
func (r *RelayedResources) answered(nonce string, answer Sync) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.accepted == nil {
		r.accepted = map[resource.ID]resource.Outline{}
	}
	for id, outline := range r.unanswered[nonce] {
		switch {
		case outline == nil:
			delete(r.accepted, id)
		case !answer.Refuses(id.Name):
			r.accepted[id] = *outline
		}
	}
	delete(r.unanswered, nonce)
}

// Outlines returns those of all that the client has, in no order.
func (r *RelayedResources) Outlines() []resource.Outline {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.accepted))
}
