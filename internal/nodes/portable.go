package nodes

import (
	"encoding/json"

	"github.com/xds/xds/internal/resolve"
)

// Portable is a Key that can travel to another server, as JSON.
type Portable struct {
	Exported Key
	Proxy    Proxy `json:",omitzero"`
	// Metadata is set for a client that has no registration.
	Metadata json.RawMessage `json:",omitempty"`
	IsGo     bool            `json:",omitempty"`
}

// ShareableMetadata keeps of a value of node.metadata.xds what Key.Portable needs.
func ShareableMetadata(metadata any) json.RawMessage {
	encoded, _ := json.Marshal(resolve.ShareableMetadata(metadata)) // it came from JSON
	return encoded
}

// Portable takes the ShareableMetadata of a client that has no registration.
func (k Key) Portable(metadata json.RawMessage) Portable {
	return Portable{Exported: k, Proxy: k.proxy, Metadata: metadata, IsGo: k.IsOwn() && k.own.IsGo}
}

// Key undoes Key.Portable.
func (p Portable) Key() Key {
	key := p.Exported
	key.proxy = p.Proxy
	switch {
	case key.OnlyEndpoints:
		key.own = ByName().own
	case p.Metadata != nil:
		var metadata any
		_ = json.Unmarshal(p.Metadata, &metadata) // it was decoded as a part of p
		key.own = OwnEnvoy(metadata).own
		key.own.IsGo = p.IsGo
	}
	return key
}
