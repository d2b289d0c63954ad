package resolve

import (
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// This file is the callers' side of terminating gateways: which gateways stand in for a service.

func terminatingEntries(r *state.Reader) []*api.TerminatingGatewayConfigEntry {
	return entries[api.TerminatingGatewayConfigEntry](r, api.TerminatingGateway)
}

// linkOf returns the part of a gateway's entry that covers a service, or nil. A name wins over *.
func linkOf(r *state.Reader, gateway *api.TerminatingGatewayConfigEntry, service state.Service) *api.LinkedService {
	if link := linkNamed(gateway, service.Name); link != nil {
		return link
	}
	link := linkNamed(gateway, wildcard)
	if link == nil || !wildcardCovers(r, service) {
		return nil
	}
	return link
}

func linkNamed(gateway *api.TerminatingGatewayConfigEntry, name string) *api.LinkedService {
	for i, link := range gateway.Services {
		if strings.EqualFold(link.Name, name) && isDefault(link.Namespace) {
			return &gateway.Services[i]
		}
	}
	return nil
}

// wildcardCovers reports whether a link to * takes a service: a plain one other than Consul itself, or a Destination.
func wildcardCovers(r *state.Reader, service state.Service) bool {
	return service.Plain && service.Name != "consul" ||
		entryOrEmpty[api.ServiceConfigEntry](r, api.ServiceDefaults, service.Name).Destination != nil
}

// gatewaysOf returns the lower-case names of the registered gateways to which calls for a service go. A * does not take
// calls from a service's own sidecars: the gateway could not reach an app that listens on loopback.
func gatewaysOf(r *state.Reader, service state.Service) (names []string) {
	for _, gateway := range terminatingEntries(r) {
		link := linkOf(r, gateway, service)
		takesCalls := link != nil && (link.Name != wildcard || len(service.Providers) == 0)
		if takesCalls && r.Service(gateway.Name).Registered {
			names = append(names, strings.ToLower(gateway.Name))
		}
	}
	return names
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
