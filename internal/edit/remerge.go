package edit

import (
	"cmp"

	"github.com/hashicorp/consul/api"
)

// remerge does what the agents do after an edit of proxy-defaults or service-defaults. The catalog holds their copies
// of the old values, which look like the proxies' own and would win over the edit.
func (a *agents) remerge(entries []*write) {
	edits := map[entryID]*write{}
	for _, w := range entries {
		if w.changesState() && (w.Kind == api.ProxyDefaults || w.Kind == api.ServiceDefaults) {
			edits[idOf(w.Kind, w.Name)] = w
		}
	}
	if len(edits) == 0 {
		return
	}
	global := edits[idOf(api.ProxyDefaults, api.ProxyConfigGlobal)]
	guesses := map[*write]int{}
	for _, name := range a.catalog.names {
		a.catalog.update(name, func(instance *api.ServiceEntry) *api.AgentService {
			held := instance.Service
			if held.Kind == api.ServiceKindTypical || !hasAgent(instance.Checks) || a.defined[held] {
				return held
			}
			if global == nil && !concerns(edits, held) {
				return held
			}
			identity := identityOf(held)
			m := merge{
				from:     a.before.inheritanceOf(identity),
				to:       a.after.inheritanceOf(identity),
				onServer: a.catalog.hostOf(instance).isServer,
			}
			service := m.service(held)
			cause := cmp.Or(edits[idOf(api.ServiceDefaults, identity)], global)
			if a.cannotSync(service, m.to) {
				cause.note("Consul %s would stop updating the gateways that inherit the transparent Mode, "+
					`and hold up other services of their agents; give those gateways the Mode "direct"`, a.version())
				return held
			}
			if m.replaced {
				guesses[cmp.Or(edits[idOf(api.ServiceDefaults, m.upstream)], cause)]++
			}
			return service
		})
	}
	for w, count := range guesses {
		noteGuess(w, count)
	}
}

// cannotSync reports whether an agent gives a gateway upstreams, which the servers then refuse. Consul 1.14 does.
func (a *agents) cannotSync(proxy *api.AgentService, inherited *inheritance) bool {
	return proxy.Kind != api.ServiceKindConnectProxy &&
		orZero(proxy.Proxy).Mode == api.ProxyModeTransparent &&
		isBefore(a.version(), 15) &&
		len(inherited.centralUpstreams(nil, "")) > 0
}

func (a *agents) version() string { return a.before.state.Cluster().Version }

// concerns reports whether the service-defaults of a proxy or of one of its upstreams are edited.
func concerns(edits map[entryID]*write, proxy *api.AgentService) bool {
	for _, u := range orZero(proxy.Proxy).Upstreams {
		if proxy.Kind == api.ServiceKindConnectProxy && edits[idOf(api.ServiceDefaults, u.DestinationName)] != nil {
			return true
		}
	}
	return edits[idOf(api.ServiceDefaults, identityOf(proxy))] != nil
}

func noteGuess(w *write, proxies int) {
	const rest = "a value that this replaces, which is assumed to be the agent's copy; " +
		"it would stay where a proxy's own definition sets it too"
	if proxies == 1 {
		w.note("1 proxy holds " + rest)
	} else {
		w.note("%d proxies hold "+rest, proxies)
	}
}
