package load

import (
	"strconv"
	"sync"

	"github.com/cespare/xxhash/v2"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/anypb"
)

// maxDecoded bounds a Decoder, which starts afresh when it is full.
const maxDecoded = 50_000

// Decoder decodes and validates equal bytes once for many clients. Real proxies do that work on machines of their
// own, so it must not hold up the ones that are simulated on one.
type Decoder struct {
	mu    sync.RWMutex
	known map[decodedKey]Resource
}

type decodedKey struct {
	typ  Type
	hash uint64
}

// decode also works on a nil Decoder, which remembers nothing.
func (d *Decoder) decode(t Type, body *anypb.Any) (Resource, error) {
	if d == nil || Type(body.GetTypeUrl()) != t {
		return decode(t, body)
	}
	key := decodedKey{t, xxhash.Sum64(body.GetValue())}
	d.mu.RLock()
	r, ok := d.known[key]
	d.mu.RUnlock()
	if ok {
		return r, nil
	}
	r, err := decode(t, body)
	if err != nil {
		return r, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.known == nil || len(d.known) >= maxDecoded {
		d.known = map[decodedKey]Resource{}
	}
	d.known[key] = r
	return r, nil
}

// decode unmarshals and validates a resource. Its Version is a hash of the bytes.
func decode(t Type, body *anypb.Any) (r Resource, err error) {
	if Type(body.GetTypeUrl()) != t {
		return r, violation("a response for %s holds a resource of the type %q", t, body.GetTypeUrl())
	}
	r.Message, err = body.UnmarshalNew()
	if err != nil {
		return r, violation("a %s does not decode: %w", t, err)
	}
	switch m := r.Message.(type) {
	case *endpointv3.ClusterLoadAssignment:
		r.Name = m.GetClusterName()
	case interface{ GetName() string }:
		r.Name = m.GetName()
	}
	if m, ok := r.Message.(interface{ Validate() error }); ok {
		if err := m.Validate(); err != nil {
			return r, violation("%q is invalid: %w", r.Name, err)
		}
	}
	if isWildcard(t) {
		r.needs = references(r.Message)
	}
	r.Version = strconv.FormatUint(xxhash.Sum64(body.GetValue()), 16)
	return r, nil
}
