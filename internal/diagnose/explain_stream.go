package diagnose

import (
	"maps"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/ads"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// checkStream judges whether a proxy, the source or a callee, has its configuration.
func checkStream(view meshView, name string, proxy resolvedProxy) Step {
	switch {
	case proxy.State == Absent:
		return checkAbsent(view, name, proxy.Proxy)
	case proxy.State == ads.Relayed && proxy.isLeftToConsul():
		return unknownStep(name, "%s is configured by Consul, because %s", proxy, proxy.Reason).
			withFix("look at Envoy's admin interface")
	case proxy.isUnadmitted() && proxy.stream.Unconfigured:
		return brokenStep(name, "%s has no configuration. It is %s: %s", proxy, proxy.State, proxy.Reason).
			withFix(admissionFix(proxy.Proxy))
	case proxy.isUnadmitted():
		return unknownStep(name, "%s runs on its last configuration. It is %s: %s", proxy, proxy.State, proxy.Reason).
			withFix(admissionFix(proxy.Proxy))
	}
	return checkSync(name, proxy.Proxy)
}

// checkSync judges whether a connected proxy has accepted each type of resource.
func checkSync(name string, proxy Proxy) Step {
	for _, typeName := range slices.Sorted(maps.Keys(proxy.Types)) {
		status := proxy.Types[typeName]
		// Our own listeners are left to rejectedListener, which knows the one that the call uses.
		isOurListener := typeName == resource.Listener.String() && proxy.State != ads.Relayed
		switch {
		case status.State == ads.Pending && status.Message != "":
			return unknownStep(name, "%s may lack its %ss: %s", proxy, typeName, status.Message).
				withFix(proxy.statusCommand())
		case status.State == ads.Rejected && !isOurListener:
			return unknownStep(name, "%s rejected some %ss: %s", proxy, typeName, status.Message).
				withFix(proxy.statusCommand())
		}
	}
	if proxy.State == ads.Relayed {
		return okStep(name, "%s is relayed to Consul, because %s", proxy, proxy.Reason)
	}
	if proxy.server != nil {
		return okStep(name, "%s is connected to the replica %s", proxy, proxy.Replica)
	}
	return okStep(name, "%s is connected", proxy)
}

func admissionFix(proxy Proxy) string {
	switch proxy.stream.Cause {
	case ads.TokenUnconfirmed, ads.TokenRefused:
		restart := "restart its Envoy"
		if proxy.Kind == grpcKind {
			restart = "restart the app, on a bootstrap"
		}
		if proxy.Service == "" {
			return restart + " with a token that Consul knows, and that may write its service"
		}
		return restart + " with a token from: consul acl token create -service-identity " + ShellQuote(proxy.Service)
	case ads.NotRegistered, ads.InvalidNode:
		return "register a proxy with the ID " + ShellQuote(proxy.ID) + ", or correct node.id in its bootstrap"
	default:
		return proxy.statusCommand()
	}
}

// checkAbsent judges a proxy that has no stream by its TCP checks. An alias check follows the app, and says nothing
// about Envoy.
func checkAbsent(view meshView, name string, proxy Proxy) Step {
	absence, fix := "is not connected here", "start its Envoy; if it runs, ask the xds that it is connected to"
	if view.someSilent {
		absence = "is connected to no replica that answers"
	} else if view.hasFleet {
		absence, fix = "is connected to no replica", "start its Envoy; if it runs, see which server its bootstrap names"
	}
	switch result, check := view.tcpCheckOf(proxy); result {
	case Unknown:
		return unknownStep(name, "%s %s, and has no TCP check to show that it runs", proxy, absence).withFix(fix)
	case Broken:
		return brokenStep(name, "%s %s, and its check %q fails", proxy, absence, check).withFix(fix)
	default:
	}
	// With no Fleet, most proxies are another server's.
	if view.hasFleet {
		return unknownStep(name, "%s listens, but %s, so its configuration may be old", proxy, absence).withFix(fix)
	}
	return okStep(name, "%s %s, but Consul finds it listening", proxy, absence)
}

// tcpCheckOf returns what a registered proxy's TCP checks say, and the name of one that fails.
func (v meshView) tcpCheckOf(proxy Proxy) (result Result, failing string) {
	result = Unknown
	for _, check := range v.instanceOn(proxy.Node, proxy.ID).Checks {
		switch {
		case check.ServiceID != proxy.ID || check.Type != "tcp":
		case check.Status == api.HealthCritical:
			return Broken, check.Name
		default:
			result = OK
		}
	}
	return result, ""
}

// denyingSubstitute returns a broken step if a listener or a cluster denies all calls, because it restricts access and
// cannot be applied. Only the proxy's stream knows that.
func denyingSubstitute(name string, proxy Proxy, resourceName string, override mesh.Override) (Step, bool) {
	problem, found := findProblem(proxy.stream.Problems(), func(problem mesh.Problem) bool {
		return problem.Reason == mesh.RejectedAndDenied && problem.Subject.Name == resourceName ||
			problem.Reason == mesh.OverrideDenies && problem.Subject == override.Origin
	})
	return brokenBy(name, problem), found
}

// rejectedListener returns a broken step if Envoy has refused a listener, as it does when the port is busy.
func rejectedListener(name string, resolved resolvedProxy, listener string) (Step, bool) {
	proxy := resolved.Proxy
	override := listenerNamed(resolved.config, listener).Override
	if step, ok := denyingSubstitute(name, proxy, listener, override); ok {
		return step, true
	}
	status := proxy.Types[resource.Listener.String()]
	if !status.Refuses(listener) {
		return Step{}, false
	}
	step := brokenStep(name, "%s rejected its listener: %s", proxy, status.Message)
	return step.withFix("free that port or choose another, or correct the setting that Envoy names"), true
}
