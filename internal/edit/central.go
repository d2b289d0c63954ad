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

// protocolOf returns what a service speaks in a discovery chain. There, any service-defaults hide proxy-defaults.
func (c *central) protocolOf(service string) string {
	if defaults := entryOf[api.ServiceConfigEntry](c, api.ServiceDefaults, service); defaults != nil {
		return cmp.Or(defaults.Protocol, "tcp")
	}
	return c.globalProtocol()
}

func (c *central) globalProtocol() string {
	var protocol string
	for key, value := range c.global.Config {
		if text, ok := value.(string); ok && strings.EqualFold(key, "protocol") {
			protocol = max(protocol, strings.ToLower(text))
		}
	}
	return cmp.Or(protocol, "tcp")
}

// speech is protocolOf for a Refusal, with the reason where that would surprise.
func (c *central) speech(service string) string {
	protocol := c.protocolOf(service)
	if c.serviceDefaults(service).Protocol == "" && protocol != c.globalProtocol() {
		return protocol + " (service-defaults without a Protocol hide that of proxy-defaults)"
	}
	return protocol
}

func isHTTP(protocol string) bool {
	return protocol == "http" || protocol == "http2" || protocol == "grpc"
}
