package edit

import (
	"cmp"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

// central reads the config entries as Consul does. Package resolve forgives more, such as an unknown protocol.
type central struct {
	state *state.Reader
	// global is never nil.
	global *api.ProxyConfigEntry
}

func newCentral(r *state.Reader) *central {
	c := &central{state: r}
	c.global = entryOrEmpty[api.ProxyConfigEntry](c, api.ProxyDefaults, api.ProxyConfigGlobal)
	return c
}

// entryOf returns a config entry, or nil.
func entryOf[E any](c *central, kind, name string) *E {
	found, _ := any(c.state.Entry(kind, name)).(*E)
	return found
}

func entryOrEmpty[E any](c *central, kind, name string) *E {
	if found := entryOf[E](c, kind, name); found != nil {
		return found
	}
	return new(E)
}

func (c *central) serviceDefaults(service string) *api.ServiceConfigEntry {
	return entryOrEmpty[api.ServiceConfigEntry](c, api.ServiceDefaults, service)
}

// protocolOf returns what a service speaks in a discovery chain.
func (c *central) protocolOf(service string) string {
	var global string
	for key, value := range c.global.Config {
		if text, ok := value.(string); ok && strings.EqualFold(key, "protocol") {
			global = max(global, strings.ToLower(text))
		}
	}
	return cmp.Or(c.serviceDefaults(service).Protocol, global, "tcp")
}

func isHTTP(protocol string) bool {
	return protocol == "http" || protocol == "http2" || protocol == "grpc"
}
