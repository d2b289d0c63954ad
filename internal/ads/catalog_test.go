package ads

import (
	"fmt"
	"time"

	"github.com/hashicorp/consul/api"
)

func clusterOf(service string) string { return service + ".default.dc1.internal." + trustDomain }

// portOf gives an upstream a port that does not depend on the other upstreams.
func portOf(service string) int { return 9000 + int(service[0]) }

func listenerOf(service string) string {
	return fmt.Sprintf("%s:127.0.0.1:%d", service, portOf(service))
}

const publicListener = "public_listener:0.0.0.0:21000"

func sidecar(service, node, address string, upstreams ...string) *api.ServiceEntry {
	proxy := &api.AgentServiceConnectProxyConfig{DestinationServiceName: service, LocalServicePort: 8080}
	for _, name := range upstreams {
		proxy.Upstreams = append(proxy.Upstreams, api.Upstream{DestinationName: name, LocalBindPort: portOf(name)})
	}
	name := service + "-sidecar-proxy"
	return &api.ServiceEntry{
		Node: &api.Node{Node: node, Address: address, Datacenter: "dc1"},
		Service: &api.AgentService{
			Kind:    api.ServiceKindConnectProxy,
			ID:      name,
			Service: name,
			Port:    21000,
			Proxy:   proxy,
		},
	}
}

func (w *world) registerWeb(list ...*api.ServiceEntry) { w.store.SetInstances(webProxy, list) }

func (w *world) upstreams(names ...string) { w.registerWeb(sidecar("web", "n1", "10.0.0.1", names...)) }

// scale gives a service n instances, each with a sidecar.
func (w *world) scale(service string, n int) {
	apps := sidecars(service, n)
	for _, app := range apps {
		app.Service = &api.AgentService{ID: service, Service: service, Port: 8080}
	}
	w.store.SetInstances(service, apps)
	w.scaleSidecars(service, n)
}

func (w *world) scaleSidecars(service string, n int) {
	w.store.SetInstances(service+"-sidecar-proxy", sidecars(service, n))
}

func sidecars(service string, n int) (list []*api.ServiceEntry) {
	for i := range n {
		list = append(list, sidecar(service, fmt.Sprint("node", i), fmt.Sprintf("10.1.%d.%d", i/250, i%250+1)))
	}
	return list
}

// entries replaces the config entries of the kinds that these tests use, in one commit.
func (w *world) entries(entries ...api.ConfigEntry) {
	kinds := map[string][]api.ConfigEntry{
		api.ServiceDefaults:   nil,
		api.ServiceResolver:   nil,
		api.ServiceIntentions: nil,
	}
	for _, entry := range entries {
		kinds[entry.GetKind()] = append(kinds[entry.GetKind()], entry)
	}
	w.store.SetEntries(kinds)
}

func speaksHTTP(service string) api.ConfigEntry {
	return &api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: service, Protocol: "http"}
}

// connectTimeout changes a service's cluster and nothing else.
func connectTimeout(service string, d time.Duration) api.ConfigEntry {
	return &api.ServiceResolverConfigEntry{Kind: api.ServiceResolver, Name: service, ConnectTimeout: d}
}

func redirect(from, to string) api.ConfigEntry {
	return &api.ServiceResolverConfigEntry{
		Kind:     api.ServiceResolver,
		Name:     from,
		Redirect: &api.ServiceResolverRedirect{Service: to},
	}
}

func allowToWeb(caller string) api.ConfigEntry {
	return &api.ServiceIntentionsConfigEntry{
		Kind:    api.ServiceIntentions,
		Name:    "web",
		Sources: []*api.SourceIntention{{Name: caller, Action: api.IntentionActionAllow}},
	}
}
