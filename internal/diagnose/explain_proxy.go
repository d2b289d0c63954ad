package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// sourcesOf prefers the proxies that are connected here, since more is known about them.
func (w *walk) sourcesOf(name string) []Proxy {
	sources := those(w.proxies, func(p Proxy) bool {
		return strings.EqualFold(p.Service, name) || strings.EqualFold(p.ID, name) || p.Kind == "" && strings.EqualFold(p.stream.Cluster, name)
	})
	if here := those(sources, func(p Proxy) bool { return p.State != Absent }); len(here) > 0 {
		return here
	}
	return sources
}

func (w walk) withoutProxy(source string) (Steps, error) {
	switch service := w.r.Service(source); {
	case len(service.Providers) > 0:
		w.unknown(sourceStep, fmt.Sprintf("consul intention check %s %s", word(service.Name), word(w.destination)),
			"%q is Connect-native: it makes its own calls, through no proxy", service.Name)
	case service.Registered:
		w.broken(sourceStep, "register it with connect { sidecar_service {} }, or give an Envoy of your own this identity",
			"%q has no sidecar, and no Envoy with that identity is connected here", service.Name)
	default:
		return nil, notFound("service or connected Envoy", source, append(namesOf(w.proxies), w.serviceNames()...))
	}
	return w.steps, nil
}

func (w *walk) checkSource(source Proxy) bool {
	w.source = source
	w.proxy, _, _ = source.stream.Node.Resolve(w.r)
	// A client that has not been identified has no configuration to follow.
	return w.checkStream(sourceStep, source, w.proxy) && source.Kind != "" && !leftToConsul(source, w.proxy)
}

// leftToConsul reports a proxy whose real configuration differs from ours.
func leftToConsul(p Proxy, proxy mesh.Proxy) bool {
	unserved := p.Kind != ownKind && p.Kind != "" && !p.stream.Proxy.Served
	return unserved || p.State == ads.Relayed && slices.ContainsFunc(proxy.Problems, func(p mesh.Problem) bool { return p.NeedsConsul })
}

func (p Proxy) String() string {
	if p.Node == "" {
		return fmt.Sprintf("the Envoy %q", p.ID)
	}
	return fmt.Sprintf("%q on %q", p.ID, p.Node)
}

func (p Proxy) statusCommand() string { return "xds status " + word(p.ID) }

// checkStream judges whether a proxy has its configuration.
func (w *walk) checkStream(step string, p Proxy, proxy mesh.Proxy) bool {
	switch p.State {
	case Absent:
		return w.checkAbsent(step, p)
	case ads.Relayed:
		if leftToConsul(p, proxy) {
			return w.unknown(step, "look at Envoy's admin interface", "%s is configured by Consul, because %s", p, p.Reason)
		}
	case ads.Waiting, ads.Refused:
		fix := admissionFix(p)
		if p.stream.Unconfigured {
			return w.broken(step, fix, "%s has no configuration. It is %s: %s", p, p.State, p.Reason)
		}
		return w.unknown(step, fix, "%s runs on its last configuration. It is %s: %s", p, p.State, p.Reason)
	default:
	}
	for _, name := range slices.Sorted(maps.Keys(p.Types)) {
		if sync := p.Types[name]; sync.State == ads.Pending && sync.Message != "" {
			return w.unknown(step, p.statusCommand(), "%s may lack its %ss: %s", p, name, sync.Message)
		} else if sync.State == ads.Rejected && (name != resource.Listener.String() || p.State == ads.Relayed) {
			return w.unknown(step, p.statusCommand(), "%s rejected some %ss: %s", p, name, sync.Message)
		}
	}
	if p.State == ads.Relayed {
		return w.ok(step, "%s is relayed to Consul, because %s", p, p.Reason)
	}
	return w.ok(step, "%s is connected", p)
}

func admissionFix(p Proxy) string {
	switch p.stream.Cause {
	case ads.TokenUnconfirmed, ads.TokenRefused:
		if p.Service == "" {
			return "restart its Envoy with a token that Consul knows, and that may write its service"
		}
		return "restart its Envoy with a token from: consul acl token create -service-identity " + word(p.Service)
	case ads.NotRegistered, ads.InvalidNode:
		return "register a proxy with the ID " + word(p.ID) + ", or correct node.id in its bootstrap"
	default:
		return p.statusCommand()
	}
}

// checkAbsent goes by the proxy's own checks. An alias check follows the app, and says nothing about Envoy.
func (w *walk) checkAbsent(step string, p Proxy) bool {
	const fix = "start its Envoy; if it runs, ask the xds that it is connected to"
	registration := w.r.Registration(p.Node, p.ID)
	passing := false
	for _, instance := range w.r.Instances(registration.Service.Service) {
		for _, check := range instance.Checks {
			if instance.Node.Node != p.Node || check.ServiceID != p.ID || check.Type != "tcp" {
				continue
			}
			if check.Status == api.HealthCritical {
				return w.broken(step, fix, "%s is not connected here, and its check %q fails", p, check.Name)
			}
			passing = true
		}
	}
	if passing {
		return w.ok(step, "%s is not connected here, but Consul finds it listening", p)
	}
	return w.unknown(step, fix, "%s is not connected here, and has no TCP check to show that it runs", p)
}

// checkListener fails if Envoy has refused the listener, as it does when the port is busy.
func (w *walk) checkListener(step string, p Proxy, listener string) bool {
	if sync := p.Types[resource.Listener.String()]; listener != "" && sync.State == ads.Rejected && strings.Contains(sync.Message, listener+":") {
		return w.broken(step, "free that port or choose another, or correct the setting that Envoy names", "%s rejected its listener: %s", p, sync.Message)
	}
	return true
}
