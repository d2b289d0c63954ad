package resolve

import (
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// This file is the callers' side of terminating gateways: which gateways stand in for a service.

func terminatingEntries(r *state.Reader) []*api.TerminatingGatewayConfigEntry {
	return entries[api.TerminatingGatewayConfigEntry](r, api.TerminatingGateway)
}

// gatewaysLinking returns the lower-case names of the gateways whose entries link a name, which may be *.
func gatewaysLinking(r *state.Reader, name string) (gateways []string) {
	for gateway, mention := range r.Mentions(api.TerminatingGateway, name) {
		if slices.ContainsFunc(mention.Namespaces, func(namespace string) bool { return isDefault(namespace) }) {
			gateways = append(gateways, gateway)
		}
	}
	return gateways
}

// wildcardCovers reports whether a link to * takes a service: a plain one other than Consul itself, or a Destination.
func wildcardCovers(r *state.Reader, service state.Service) bool {
	return service.Plain && service.Name != "consul" ||
		entryOrEmpty[api.ServiceConfigEntry](r, api.ServiceDefaults, service.Name).Destination != nil
}

// gatewaysOf returns the lower-case names of the registered gateways to which calls for a service go. A * does not take
// calls from a service's own sidecars: the gateway could not reach an app that listens on loopback.
func gatewaysOf(r *state.Reader, service state.Service) []string {
	names := gatewaysLinking(r, service.Name)
	if len(service.Providers) == 0 {
		if everything := gatewaysLinking(r, wildcard); len(everything) > 0 && wildcardCovers(r, service) {
			names = append(names, everything...)
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool { return !r.Service(name).Registered })
}

// terminatedCallProblems returns why a terminating gateway cannot carry an upstream's calls to a local service.
func terminatedCallProblems(c *consul, service mesh.ServiceID, config upstreamConfig) (problems mesh.Problems) {
	if c.serviceDefaults(service).Destination != nil {
		problems.Report(mesh.DestinationAsUpstream, aboutUpstream(service.Name),
			"it is a Destination, which only a transparent proxy reaches, by its own address",
			"dial that address in transparent mode, or register the service in the catalog")
	}
	if config.tag != "" && len(gatewaysOf(c.state, c.state.Service(service.Name))) > 0 {
		problems.Report(mesh.TagBehindGateway, aboutUpstream(service.Name),
			"xds_tag cannot select instances behind a terminating gateway, so those are left out",
			"use a resolver's subset instead")
	}
	return problems
}
