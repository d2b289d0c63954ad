package edit

import (
	"maps"
	"reflect"

	"github.com/hashicorp/consul/api"
)

// merge moves one proxy from what it has inherited to what it inherits now. A value that equals the inherited one is
// taken to be inherited, since the catalog shows no difference.
type merge struct {
	from, to *inheritance
	// onServer is set when the agent is a server, which leaves an upstream's own blocks, such as limits, as they are.
	onServer bool
	// changed is set once the proxy differs.
	changed bool
	// replaced is set once it has lost a value that its own definition may also have. If that was an upstream's,
	// upstream names it.
	replaced bool
	upstream string
}

// merged returns a service with central config under its own definition.
func merged(service *api.AgentService, c *central, node *host) *api.AgentService {
	m := merge{from: &inheritance{}, to: c.inheritanceOf(identityOf(service)), onServer: node.isServer}
	return m.service(service)
}

// service returns the same pointer if nothing changes.
func (m *merge) service(held *api.AgentService) *api.AgentService {
	if held.Kind == api.ServiceKindTypical {
		return held
	}
	old := orZero(held.Proxy)
	proxy := old
	proxy.Config = m.config(old.Config, m.from.config, m.to.config, true)
	proxy.Mode = follow(m, old.Mode, m.from.mode, m.to.mode)
	proxy.TransparentProxy = m.transparent(orZero(old.TransparentProxy))
	proxy.MeshGateway.Mode = follow(m, old.MeshGateway.Mode, m.from.gatewayMode, m.to.gatewayMode)
	proxy.Expose.Checks = follow(m, old.Expose.Checks, m.from.expose.Checks, m.to.expose.Checks)
	proxy.Expose.Paths = followList(m, old.Expose.Paths, m.from.expose.Paths, m.to.expose.Paths)
	if orZero(old.AccessLogs).Enabled {
		proxy.AccessLogs = new(follow(m, *old.AccessLogs, orZero(m.from.accessLogs), orZero(m.to.accessLogs)))
	}
	if len(old.EnvoyExtensions) > 0 {
		proxy.EnvoyExtensions = followList(m, old.EnvoyExtensions, m.from.extensions, m.to.extensions)
	}
	if held.Kind == api.ServiceKindConnectProxy {
		proxy.Upstreams = m.upstreams(old, proxy.Mode)
	}
	if !m.changed {
		return held
	}
	service := *held
	service.Proxy = &proxy
	return &service
}

// follow returns what becomes of a held value when the inherited one changes.
func follow[T comparable](m *merge, held, from, to T) T {
	var zero T
	if from == to || held == to || held != from && held != zero {
		return held
	}
	m.record(held != zero)
	return to
}

func followList[T any](m *merge, held, from, to []T) []T {
	if len(from)+len(to) == 0 || reflect.DeepEqual(from, to) || len(held) > 0 && !reflect.DeepEqual(held, from) {
		return held
	}
	m.record(len(held) > 0)
	return to
}

func (m *merge) record(replaced bool) {
	m.changed = true
	m.replaced = m.replaced || replaced
}

func (m *merge) transparent(held api.TransparentProxyConfig) *api.TransparentProxyConfig {
	from, to := m.from.transparent, m.to.transparent
	held.OutboundListenerPort = follow(m, held.OutboundListenerPort, from.OutboundListenerPort, to.OutboundListenerPort)
	held.DialedDirectly = follow(m, held.DialedDirectly, from.DialedDirectly, to.DialedDirectly)
	if held == (api.TransparentProxyConfig{}) {
		return nil
	}
	return &held
}

// config is follow for each key, and with deep for those of inner blocks too.
func (m *merge) config(held, from, to map[string]any, deep bool) map[string]any {
	if maps.EqualFunc(from, to, reflect.DeepEqual) {
		return held
	}
	next := make(map[string]any, max(len(held), len(to)))
	maps.Copy(next, held)
	for key := range from {
		if _, stays := to[key]; !stays {
			m.key(next, key, from[key], nil, deep)
		}
	}
	for key := range to {
		m.key(next, key, from[key], to[key], deep)
	}
	if len(next) == 0 {
		return nil
	}
	return next
}

func (m *merge) key(config map[string]any, key string, from, to any, deep bool) {
	held := config[key]
	switch {
	case reflect.DeepEqual(from, to):
	case isZero(held) && to == nil:
	case isZero(held) || sameValue(held, from):
		m.record(!isZero(held))
		config[key] = to
		if to == nil {
			delete(config, key)
		}
	case deep && asBlock(held) != nil:
		config[key] = m.config(asBlock(held), asBlock(from), asBlock(to), deep)
	}
}

func isZero(value any) bool { return value == nil || reflect.ValueOf(value).IsZero() }

func (m *merge) upstreams(held api.AgentServiceConnectProxyConfig, mode api.ProxyMode) []api.Upstream {
	ownMode := m.ownGatewayMode(held)
	upstreams, wereAdded := splitUpstreams(held.Upstreams)
	for i := range upstreams {
		u := &upstreams[i]
		hadReplaced := m.replaced
		from, to := m.from.forUpstream(*u, ownMode), m.to.forUpstream(*u, ownMode)
		u.Config = m.config(u.Config, from.config, to.config, !m.onServer)
		u.MeshGateway.Mode = follow(m, u.MeshGateway.Mode, from.gatewayMode, to.gatewayMode)
		if m.replaced && !hadReplaced {
			m.upstream = u.DestinationName
		}
	}
	var added []api.Upstream
	if mode == api.ProxyModeTransparent {
		added = m.to.centralUpstreams(upstreams, ownMode)
	}
	if sameUpstreams(wereAdded, added) {
		return append(upstreams, wereAdded...)
	}
	m.changed = true
	return append(upstreams, added...)
}

// ownGatewayMode returns the mesh gateway mode that a proxy's definition sets, if any.
func (m *merge) ownGatewayMode(held api.AgentServiceConnectProxyConfig) api.MeshGatewayMode {
	if held.MeshGateway.Mode == m.from.gatewayMode {
		return ""
	}
	return held.MeshGateway.Mode
}
