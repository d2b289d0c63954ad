package resolve

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// This file decides which Envoy extensions a proxy runs. extension_arguments.go reads each, and
// extension_guards.go closes what one that cannot run would have guarded.

// extensions are those of one proxy, in the order in which they apply.
type extensions struct {
	inbound   []mesh.Extension
	outbound  []mesh.Extension
	overrides []propertyOverride
	unapplied []unapplied
	// ownOutbound holds those of outbound that are not from proxy-defaults.
	ownOutbound []mesh.Extension
}

func (x extensions) authorizesOutbound() bool {
	return slices.ContainsFunc(x.outbound, func(e mesh.Extension) bool { return e.Authz != nil })
}

// unapplied is an extension that a proxy should run and does not.
type unapplied struct {
	api.EnvoyExtension
	why mesh.Problem
}

func aboutExtension(e api.EnvoyExtension) mesh.Subject { return mesh.AboutExtension.Named(e.Name) }

// extensionsOf returns those of a service that concern a kind of proxy, with those of proxy-defaults first. A
// registration's are mostly an agent's copy of these, which may be out of date, so they count only without a stand-in.
func extensionsOf(
	c *consul, kind api.ServiceKind, service mesh.ServiceID, own []api.EnvoyExtension,
) []api.EnvoyExtension {
	otherKind := func(e api.EnvoyExtension) bool { return !concernsKind(e, kind) }
	found := slices.Concat(c.proxyDefaults.EnvoyExtensions, c.serviceDefaults(service).EnvoyExtensions)
	central := slices.DeleteFunc(found, otherKind)
	found = slices.Clip(central)
	for _, e := range own {
		if !hasStandIn(e, central) && !otherKind(e) {
			found = append(found, e)
		}
	}
	return found
}

// hasStandIn reports whether one of some others is of an extension's kind, on its side, and restricts if it does.
func hasStandIn(e api.EnvoyExtension, others []api.EnvoyExtension) bool {
	isOutbound := func(e api.EnvoyExtension) bool { return slices.Contains(sidesOf(e), "outbound") }
	return slices.ContainsFunc(others, func(other api.EnvoyExtension) bool {
		return other.Name == e.Name && isOutbound(other) == isOutbound(e) && (mayRestrict(other) || !mayRestrict(e))
	})
}

func sidesOf(e api.EnvoyExtension) []string { return arguments(e, "ListenerType", "Listener") }

// proxyKinds are the values of ProxyType.
var proxyKinds = []string{
	string(api.ServiceKindConnectProxy),
	string(api.ServiceKindAPIGateway),
	string(api.ServiceKindIngressGateway),
	string(api.ServiceKindTerminatingGateway),
	string(api.ServiceKindMeshGateway),
}

// concernsKind goes by ProxyType. Where that cannot be told, the extension concerns every kind.
func concernsKind(extension api.EnvoyExtension, kind api.ServiceKind) bool {
	types := arguments(extension, "ProxyType")
	if len(types) == 0 {
		switch extension.Name {
		case api.BuiltinLuaExtension, api.BuiltinWasmExtension, api.BuiltinExtAuthzExtension,
			api.BuiltinPropertyOverrideExtension, api.BuiltinOTELAccessLoggingExtension, "builtin/fault-injection":
			return kind == api.ServiceKindConnectProxy
		case api.BuiltinExtProcExtension:
			return kind == api.ServiceKindAPIGateway
		}
		return true
	}
	return slices.ContainsFunc(types, func(text string) bool {
		return text == string(kind) || !slices.Contains(proxyKinds, text)
	})
}

// arguments returns the values of some arguments, in all the spellings that Consul's docs use.
func arguments(extension api.EnvoyExtension, names ...string) (values []string) {
	for key, value := range extension.Arguments {
		named := slices.ContainsFunc(names, func(name string) bool { return foldKey(name) == foldKey(key) })
		if text := strings.ToLower(strings.TrimSpace(fmt.Sprint(value))); named && value != nil && text != "" {
			values = append(values, text)
		}
	}
	return values
}

// loadExtensions returns a proxy's extensions, and adds the clusters that they call.
func loadExtensions(p *registered, reserved *reservations) (loaded extensions, out additions) {
	all := extensionsOf(p.consul, p.Service.Kind, p.identity, p.spec.EnvoyExtensions)
	for _, e := range forTheseVersions(p, all, &out.Problems) {
		var needed additions
		why, applies := whyNotRun(p, e)
		if applies {
			why, applies = loaded.add(extensionReader{p: p, clusters: newClusterBuilder(p.client, reserved, &needed)}, e)
		}
		if applies {
			out.add(needed)
		} else {
			loaded.unapplied = append(loaded.unapplied, unapplied{EnvoyExtension: e, why: why})
			out.Problems.Add(why)
		}
	}
	return loaded, out
}

// whyNotRun reports false for an extension that the proxy does not run, whatever its arguments.
func whyNotRun(p *registered, e api.EnvoyExtension) (why mesh.Problem, runs bool) {
	isCode := e.Name == api.BuiltinLuaExtension || e.Name == api.BuiltinWasmExtension
	isFilter := isCode || e.Name == api.BuiltinExtAuthzExtension || e.Name == api.BuiltinOTELAccessLoggingExtension
	isCentral := isAmong(e, p.consul.proxyDefaults.EnvoyExtensions) || isAmong(e, p.defaults.EnvoyExtensions)
	switch kind := p.Service.Kind; {
	case kind != api.ServiceKindConnectProxy && kind != api.ServiceKindAPIGateway:
		return notOnThisGateway(e), false
	case !isFilter && e.Name != api.BuiltinPropertyOverrideExtension:
		return unsupported(aboutExtension(e), "this extension"), false
	case p.leavesNewer:
		return relayedFor(mesh.LeftToConsul, aboutExtension(e), "Envoy extensions"), false
	case isCode && !isCentral && p.consul.cluster.ChecksOverrides:
		return mesh.NewProblem(mesh.UncheckedSpelling, aboutExtension(e),
			"only the registration has it, where Consul does not check the right to run code",
			"move it to service-defaults"), false
	}
	return why, true
}

func notOnThisGateway(e api.EnvoyExtension) mesh.Problem {
	return unsupported(aboutExtension(e), "Envoy extensions on this kind of gateway")
}

func isAmong(e api.EnvoyExtension, list []api.EnvoyExtension) bool {
	return slices.ContainsFunc(list, func(other api.EnvoyExtension) bool { return reflect.DeepEqual(e, other) })
}

// lambdaProblems reports a call to an AWS Lambda function. The extension is in the function's service-defaults, but the
// caller runs it, unless a terminating gateway does.
func lambdaProblems(c *consul, service mesh.ServiceID) (problems mesh.Problems) {
	isLambda := slices.ContainsFunc(c.serviceDefaults(service).EnvoyExtensions, func(e api.EnvoyExtension) bool {
		return e.Name == api.BuiltinAWSLambdaExtension
	})
	if isLambda && len(gatewaysLinking(c.state, service.Name)) == 0 {
		problems.Add(needsConsul(mesh.LambdaUpstream, aboutUpstream(service.Name),
			"it is an AWS Lambda function, which xds cannot invoke",
			"link it to a terminating gateway that Consul serves"))
	}
	return problems
}
