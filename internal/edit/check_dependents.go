package edit

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/state"
)

// checkDependents judges the state after one entry has been written or deleted. Consul looks only at the entries that
// name it directly, so it lets an edit break a chain that reaches it in two steps.
func checkDependents(c *central, kind, name string) error {
	switch kind {
	case api.ProxyDefaults:
		return firstError(
			checkChains(c, servicesWithChains(c)),
			checkAll(c, api.IngressGateway, recheckIngress),
			checkAll(c, api.ServiceIntentions, checkIntentionProtocol),
		)
	case api.ServiceDefaults, api.ServiceRouter, api.ServiceSplitter, api.ServiceResolver:
		return firstError(
			checkChains(c, append([]string{name}, chainsNaming(c, name)...)),
			checkIngressesNaming(c, name),
			checkOne(c, api.ServiceIntentions, name, checkIntentionProtocol),
		)
	case api.IngressGateway:
		return firstError(checkGatewayName(c, name), checkOne(c, kind, name, checkIngressProtocols))
	case api.TerminatingGateway:
		return checkGatewayName(c, name)
	case api.ServiceIntentions:
		return checkOne(c, kind, name, checkIntentionProtocol)
	case api.ExportedServices:
		return checkChains(c, exportedToPeers(c))
	}
	return nil
}

func checkOne[E any](c *central, kind, name string, check func(*central, *E) error) error {
	if entry := entryOf[E](c, kind, name); entry != nil {
		return check(c, entry)
	}
	return nil
}

func checkAll[E any](c *central, kind string, check func(*central, *E) error) error {
	return each(c.state.Entries(kind), func(entry api.ConfigEntry) error { return check(c, any(entry).(*E)) })
}

func servicesWithChains(c *central) (names []string) {
	for _, kind := range state.ChainKinds() {
		names = append(names, namesOf(c.state.Entries(kind))...)
	}
	return names
}

func chainsNaming(c *central, service string) (names []string) {
	for _, kind := range state.ChainKinds() {
		mentions := c.state.Mentions(kind, service)
		for _, key := range slices.Sorted(maps.Keys(mentions)) {
			names = append(names, mentions[key].Entry)
		}
	}
	return names
}

func exportedToPeers(c *central) (names []string) {
	for _, service := range entryOrEmpty[api.ExportedServicesConfigEntry](c, api.ExportedServices, "default").Services {
		if slices.ContainsFunc(service.Consumers, func(to api.ServiceConsumer) bool { return to.Peer != "" }) {
			names = append(names, service.Name)
		}
	}
	return names
}

func checkChains(c *central, services []string) error {
	exported := exportedToPeers(c)
	return each(services, func(service string) error {
		_, err := checkChain(c, service, slices.Contains(exported, service))
		return err
	})
}

func checkIngressesNaming(c *central, service string) error {
	return checkAll(c, api.IngressGateway, func(c *central, gateway *api.IngressGatewayConfigEntry) error {
		for _, listener := range gateway.Listeners {
			isNamed := func(listed api.IngressService) bool { return strings.EqualFold(listed.Name, service) }
			if slices.ContainsFunc(listener.Services, isNamed) {
				return recheckIngress(c, gateway)
			}
		}
		return nil
	})
}

// recheckIngress passes over the tcp listeners whose service has no router or splitter. Consul holds those to their
// service's protocol only when they are written.
func recheckIngress(c *central, gateway *api.IngressGatewayConfigEntry) error {
	isRouted := func(service api.IngressService) bool {
		return c.state.Entry(api.ServiceRouter, service.Name) != nil ||
			c.state.Entry(api.ServiceSplitter, service.Name) != nil
	}
	others := slices.DeleteFunc(slices.Clone(gateway.Listeners), func(listener api.IngressListener) bool {
		return listener.Protocol == "tcp" && !slices.ContainsFunc(listener.Services, isRouted)
	})
	return checkIngressProtocols(c, &api.IngressGatewayConfigEntry{Name: gateway.Name, Listeners: others})
}

func checkIngressProtocols(c *central, gateway *api.IngressGatewayConfigEntry) error {
	return each(gateway.Listeners, func(listener api.IngressListener) error {
		return each(listener.Services, func(service api.IngressService) error {
			if service.Name == wildcard {
				return nil
			}
			speaker, err := checkChain(c, service.Name, false)
			return firstError(err, refuseIf(c.protocolOf(speaker) != listener.Protocol,
				"the ingress gateway %q would have %q on its %s listener at port %d, but that service would speak %s; "+
					"give both one protocol",
				gateway.Name, service.Name, listener.Protocol, listener.Port, c.speech(speaker)))
		})
	})
}

func checkGatewayName(c *central, name string) error {
	return refuseIf(c.state.Entry(api.IngressGateway, name) != nil && c.state.Entry(api.TerminatingGateway, name) != nil,
		"an ingress gateway and a terminating gateway cannot both have the name %q", name)
}

func checkIntentionProtocol(c *central, entry *api.ServiceIntentionsConfigEntry) error {
	hasPermissions := func(source *api.SourceIntention) bool { return len(source.Permissions) > 0 }
	if !slices.ContainsFunc(entry.Sources, hasPermissions) {
		return nil
	}
	speaker, err := checkChain(c, entry.Name, false)
	return firstError(err, refuseIf(!isHTTP(c.protocolOf(speaker)),
		"the intentions to %q would have Permissions, but it would speak %s; %s", entry.Name, c.speech(speaker), useHTTP))
}
