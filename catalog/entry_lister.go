package catalog

import (
	"crypto/sha256"
	"encoding/json"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

// entryLister reads the config entries of one kind. Consul sends all of them when one changes, and decoding thousands
// would hold up a deny for a third of a second. So it decodes only those whose bytes are new. It is not safe for
// concurrent use.
type entryLister struct {
	client *api.Client
	kind   string
	// last holds the entries of the last answer, by a hash of their JSON.
	last map[[sha256.Size]byte]api.ConfigEntry
}

func (m *Mirror) newEntryLister(kind string) *entryLister {
	return &entryLister{client: m.client, kind: kind}
}

// list asks for raw JSON, so that the entries keep the fields that the api module lacks. They must not be changed.
func (l *entryLister) list(options *api.QueryOptions) ([]api.ConfigEntry, *api.QueryMeta, error) {
	var documents []json.RawMessage
	meta, err := l.client.Raw().Query("/v1/config/"+l.kind, &documents, options)
	if err != nil {
		return nil, nil, err
	}
	entries := make([]api.ConfigEntry, len(documents))
	byHash := make(map[[sha256.Size]byte]api.ConfigEntry, len(documents))
	for i, document := range documents {
		hash := sha256.Sum256(document)
		entry, known := l.last[hash]
		if !known {
			if entry, err = decodeEntry(document); err != nil {
				return nil, nil, err
			}
		}
		entries[i] = entry
		byHash[hash] = entry
	}
	l.last = byHash
	return entries, meta, nil
}

func decodeEntry(document json.RawMessage) (api.ConfigEntry, error) {
	var raw map[string]any
	if err := json.Unmarshal(document, &raw); err != nil {
		return nil, err
	}
	return state.DecodeEntry(raw)
}
