package load

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
)

// ErrProtocol marks a response that breaks the xDS protocol.
var ErrProtocol = errors.New("xDS protocol violation")

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrProtocol, fmt.Errorf(format, args...))
}

// checker judges responses by the requests that went before.
type checker struct {
	decoder *Decoder

	mu sync.Mutex
	// asked holds every name that was ever subscribed to: a response may have crossed the request that dropped it.
	asked  map[Type]map[string]bool
	nonces map[string]bool
}

// sent records a request.
func (c *checker) sent(r Request) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.asked == nil {
		c.asked = map[Type]map[string]bool{}
		c.nonces = map[string]bool{}
	}
	if c.asked[r.Type] == nil {
		// A first request that names nothing subscribes to everything.
		wildcard := len(r.Names) == 0 && len(r.Unsubscribe) == 0
		c.asked[r.Type] = map[string]bool{"*": wildcard}
	}
	for _, name := range r.Names {
		c.asked[r.Type][name] = true
	}
}

// delta decodes and checks a response of the delta variant.
func (c *checker) delta(m *discoveryv3.DeltaDiscoveryResponse) (*Response, error) {
	r := &Response{
		Type:    Type(m.GetTypeUrl()),
		Nonce:   m.GetNonce(),
		Version: m.GetSystemVersionInfo(),
		Removed: m.GetRemovedResources(),
	}
	r.Resources = slices.Grow(r.Resources, len(m.GetResources()))
	for _, wrapped := range m.GetResources() {
		resource, err := c.decoder.decode(r.Type, wrapped.GetResource())
		if err != nil {
			return nil, err
		}
		if resource.Name != wrapped.GetName() {
			return nil, violation("%q is sent under the name %q", resource.Name, wrapped.GetName())
		}
		resource.Version = wrapped.GetVersion()
		if resource.Version == "" {
			return nil, violation("%q has no version", resource.Name)
		}
		r.Resources = append(r.Resources, resource)
	}
	return r, c.check(r)
}

// stateOfTheWorld decodes and checks a response of that variant.
func (c *checker) stateOfTheWorld(m *discoveryv3.DiscoveryResponse) (*Response, error) {
	r := &Response{Type: Type(m.GetTypeUrl()), Nonce: m.GetNonce(), Version: m.GetVersionInfo()}
	if r.Version == "" {
		return nil, violation("a response for %s has no version", r.Type)
	}
	for _, body := range m.GetResources() {
		resource, err := c.decoder.decode(r.Type, body)
		if err != nil {
			return nil, err
		}
		r.Resources = append(r.Resources, resource)
	}
	return r, c.check(r)
}

// check applies the rules that both variants share.
func (c *checker) check(r *Response) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	asked := c.asked[r.Type]
	switch {
	case asked == nil:
		return violation("nobody asked for the type %q", r.Type)
	case r.Nonce == "":
		return violation("a response for %s has no nonce", r.Type)
	case c.nonces[r.Nonce]:
		return violation("the nonce %q is repeated", r.Nonce)
	}
	c.nonces[r.Nonce] = true
	seen := make(map[string]bool, len(r.Resources))
	for _, resource := range r.Resources {
		if !asked["*"] && !asked[resource.Name] {
			return violation("nobody subscribed to %q", resource.Name)
		}
		if seen[resource.Name] {
			return violation("%q is sent twice", resource.Name)
		}
		seen[resource.Name] = true
	}
	for _, name := range r.Removed {
		if seen[name] {
			return violation("%q is removed and also named elsewhere in the response", name)
		}
		seen[name] = true
	}
	return nil
}
