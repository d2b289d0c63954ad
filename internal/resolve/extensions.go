package resolve

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// xds runs no Envoy extension. This file finds the proxies that one would change, and the calls that it would guard.

// extensionsFor returns those of some layers that concern a kind of proxy, in the layers' order, in which they apply.
// What an agent has merged into a registration counts once.
func extensionsFor(kind api.ServiceKind, layers ...[]api.EnvoyExtension) (found []api.EnvoyExtension) {
	for _, layer := range layers {
		earlier := found
		for _, extension := range layer {
			repeated := slices.ContainsFunc(earlier, func(e api.EnvoyExtension) bool { return reflect.DeepEqual(e, extension) })
			if !repeated && concernsKind(extension, kind) {
				found = append(found, extension)
			}
		}
	}
	return found
}

// concernsKind goes by ProxyType. Where that cannot be told, the extension concerns every kind.
func concernsKind(extension api.EnvoyExtension, kind api.ServiceKind) bool {
	types := arguments(extension, "ProxyType")
	if len(types) == 0 {
		switch extension.Name {
		case api.BuiltinLuaExtension, api.BuiltinWasmExtension, api.BuiltinExtAuthzExtension,
			api.BuiltinPropertyOverrideExtension, api.BuiltinOTELAccessLoggingExtension, "builtin/fault-injection":
			return kind == api.ServiceKindConnectProxy
		case "builtin/ext-proc":
			return kind == api.ServiceKindAPIGateway
		}
		return true
	}
	known := []api.ServiceKind{
		api.ServiceKindConnectProxy, api.ServiceKindAPIGateway, api.ServiceKindIngressGateway,
		api.ServiceKindTerminatingGateway, api.ServiceKindMeshGateway,
	}
	return slices.ContainsFunc(types, func(text string) bool {
		return text == string(kind) || !slices.Contains(known, api.ServiceKind(text))
	})
}

// arguments returns the values of some arguments, in all the spellings that Consul's docs use.
func arguments(extension api.EnvoyExtension, names ...string) (values []string) {
	for key, value := range extension.Arguments {
		named := slices.ContainsFunc(names, func(name string) bool { return foldKey(name) == foldKey(key) })
		if named && value != nil && value != "" {
			values = append(values, strings.ToLower(fmt.Sprint(value)))
		}
	}
	return values
}

// guards reports whether an extension may restrict the calls to a proxy, and its own calls. A ListenerType that is not
// known means both.
func guards(extension api.EnvoyExtension) (inbound, outbound bool) {
	if !mayRestrict(extension) {
		return false, false
	}
	sides := arguments(extension, "ListenerType", "Listener")
	inbound = len(sides) == 0
	for _, side := range sides {
		inbound = inbound || side != "outbound"
		outbound = outbound || side != "inbound"
	}
	return inbound, outbound
}

func mayRestrict(extension api.EnvoyExtension) bool {
	switch extension.Name {
	case api.BuiltinExtAuthzExtension:
		return true
	case api.BuiltinAWSLambdaExtension, api.BuiltinOTELAccessLoggingExtension, api.BuiltinPropertyOverrideExtension:
		return false
	}
	// Scripts can refuse requests, and so may an extension that is newer than xds. But only Required says that the
	// service must not run without them.
	return extension.Required
}

// extensionsDenyCallers reports whether an extension guards the calls to a service behind a proxy.
func extensionsDenyCallers(extensions []api.EnvoyExtension, problems *mesh.Problems) bool {
	for _, extension := range extensions {
		if inbound, _ := guards(extension); inbound {
			problems.Add(needsConsul(mesh.RestrictingExtension, mesh.AboutExtension.Named(extension.Name),
				"it may restrict access and xds cannot run it, so every caller is denied",
				"remove the extension"))
			return true
		}
	}
	return false
}

// closeGuardedOutbound makes the listeners for a proxy's own calls refuse them all, if an extension guards those.
func closeGuardedOutbound(p *registered, out *additions) {
	for _, extension := range p.extensions {
		// A mesh gateway's listeners are neither the one nor the other.
		inbound, outbound := guards(extension)
		if isGuarded := outbound || inbound && p.Service.Kind == api.ServiceKindMeshGateway; !isGuarded {
			continue
		}
		out.Problems.Add(needsConsul(mesh.OutboundExtension, mesh.AboutExtension.Named(extension.Name),
			"it may restrict this proxy's own calls and xds cannot run it, so they are all refused",
			"remove the extension"))
		for i, l := range out.Listeners {
			if !l.Inbound {
				l.Chains, l.Override = p.newChainSpec("upstream.refused", mesh.TCP).onlyChain(), mesh.Override{}
				l.Dispatch = mesh.BySocket
				out.Listeners[i] = l
			}
		}
		return
	}
}

func extensionProblems(extensions []api.EnvoyExtension) (problems mesh.Problems) {
	for _, extension := range extensions {
		problems.Add(unsupported(mesh.AboutExtension.Named(extension.Name), "Envoy extensions"))
	}
	return problems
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
