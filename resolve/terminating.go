package resolve

import (
	"fmt"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/mesh"
)

// gatewayLink is a service, or *, that a terminating gateway stands in for.
type gatewayLink struct{ gateway, service string }

func (b *builder) gatewayLinks() (links []gatewayLink) {
	for _, e := range b.r.Entries(api.TerminatingGateway) {
		if gateway, ok := e.(*api.TerminatingGatewayConfigEntry); ok {
			for _, linked := range gateway.Services {
				links = append(links, gatewayLink{gateway.Name, linked.Name})
			}
		}
	}
	return links
}

// reviewTerminated explains a cluster that is empty because only a terminating gateway leads to its service.
func (b *builder) reviewTerminated(service string) {
	summary := b.r.Service(service)
	if len(summary.Providers) > 0 {
		return
	}
	if defaults := b.serviceDefaults(service); defaults.Destination != nil {
		b.unsupported(named(api.ServiceDefaults, defaults.Name), "Destination, which needs a terminating gateway")
	}
	for _, link := range b.gatewayLinks() {
		if strings.EqualFold(link.service, service) || link.service == wildcard && summary.Plain {
			b.reportLink(gatewayLink{link.gateway, service})
		}
	}
}

// reviewImplicitLinks reports the services that Consul would add to the implicit upstreams through a gateway.
func (b *builder) reviewImplicitLinks(p *registered) {
	for _, link := range b.gatewayLinks() {
		if link.service == wildcard || p.wants(link.service) && b.mayCall(link.service) && len(b.r.Service(link.service).Providers) == 0 {
			b.reportLink(link)
		}
	}
}

func (b *builder) reportLink(link gatewayLink) {
	b.report(mesh.Unsupported, named("service", link.service),
		fmt.Sprintf("it is reached only through %s, and xds does not support calls through those", named(api.TerminatingGateway, link.gateway)),
		"give the service a sidecar, or keep this proxy on Consul's own xDS")
}
