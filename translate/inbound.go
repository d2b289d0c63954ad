package translate

import (
	"maps"
	"net/http"
	"strings"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xds/xds/internal/mesh"
)

// inboundInput is what the resources of a mesh.Inbound depend on. The service's name is not among that, so sidecars of
// different services with equal intentions share them.
type inboundInput struct {
	name           string
	access         mesh.Access
	routes         map[string]mesh.Route
	app            *mesh.Address
	override       mesh.Override
	clientsSecret  string
	droppedHeaders []string
	patches        []mesh.PropertyOverride
	// withoutInlineRoutes keeps only the names of the override's route tables.
	withoutInlineRoutes bool
}

// Intentions returns the part that enforces an Inbound's Access, for clients of one Profile. Its Substitute denies
// everyone.
func Intentions(inbound mesh.Inbound, access mesh.Access, profile mesh.Profile) Part {
	t := translator{profile: profile}
	input := inboundInput{
		name:           inbound.Name,
		access:         access,
		routes:         inbound.Routes,
		app:            inbound.App,
		override:       inbound.Override,
		clientsSecret:  inbound.ClientsSecret,
		droppedHeaders: inbound.DroppedHeaders,
		patches:        inbound.Patches,
	}
	part := newPart(t, input, translator.inbound)
	part.Urgent = true
	part.Substitute = later(input, t.denyingAll)
	return part
}

func (t translator) denyingAll(input inboundInput) Part {
	access := input.access
	input.access = mesh.Access{RootPEM: access.RootPEM, Handshake: access.Handshake, LogsDenials: access.LogsDenials}
	// They may be what Envoy rejects, and it would then keep the tables that hold the last intentions.
	input.withoutInlineRoutes = true
	input.patches = nil
	part := newPart(t, input, translator.inbound)
	part.Urgent = true
	part.Denies = true
	return part
}

// inbound returns the intentions for TCP and for HTTP whatever the protocol is now. A listener that is draining, or
// whose replacement Envoy rejected, must still get them.
func (t translator) inbound(input inboundInput) (resources []proto.Message) {
	if t.profile == mesh.Proxyless {
		return grpcInbound(input)
	}
	if t.profile != mesh.ClassicEnvoy {
		resources = append(resources, extension(input.name, connectionRules(input.access)))
	}
	if input.access.RootPEM != "" {
		secret := clientsSecret(input.clientsSecret, input.access)
		t.adapt(secret)
		resources = append(resources, secret)
	}
	if input.app != nil {
		resources = append(resources, t.appEndpoints(*input.app, input.access))
	}
	rules := requestRules(input.access)
	custom := customRouting(input.override)
	addTable := func(table *routev3.RouteConfiguration) {
		table = patched(table, mesh.PatchedRoutes, input.patches, t.problems)
		table.RequestHeadersToRemove = append(table.RequestHeadersToRemove, input.droppedHeaders...)
		resources = append(resources, withIntentions(table, custom.rulesFor(table.GetName(), rules)))
	}
	for _, name := range sortedKeys(input.routes) {
		addTable(inboundRouteTable(name, input.routes[name]))
	}
	for _, table := range custom.tables {
		if input.withoutInlineRoutes {
			table = inboundRouteTable(table.GetName(), mesh.Route{Status: http.StatusForbidden})
		}
		addTable(table)
	}
	return resources
}

func (t translator) appEndpoints(app mesh.Address, access mesh.Access) *endpointv3.ClusterLoadAssignment {
	if app.IsZero() {
		return &endpointv3.ClusterLoadAssignment{ClusterName: mesh.AppCluster}
	}
	endpoints := singleEndpoint(mesh.AppCluster, address(app))
	if t.profile != mesh.ClassicEnvoy {
		addRevocation(endpoints, access)
	}
	return endpoints
}

func inboundRouteTable(name string, toApp mesh.Route) *routev3.RouteConfiguration {
	host := &routev3.VirtualHost{
		Name:    strings.TrimPrefix(name, mesh.GuardedRoutesPrefix),
		Domains: []string{"*"},
		Routes:  []*routev3.Route{route(toApp)},
	}
	return &routev3.RouteConfiguration{Name: name, VirtualHosts: []*routev3.VirtualHost{host}}
}

// withIntentions puts the rules on every host of a table, and takes out anything that could stand in for them.
func withIntentions(table *routev3.RouteConfiguration, rules map[string]*anypb.Any) *routev3.RouteConfiguration {
	takeOut := func(overrides map[string]*anypb.Any) {
		for name := range rules {
			delete(overrides, name)
		}
	}
	takeOut(table.GetTypedPerFilterConfig())
	for _, host := range table.GetVirtualHosts() {
		for _, r := range host.GetRoutes() {
			takeOut(r.GetTypedPerFilterConfig())
			for _, split := range r.GetRoute().GetWeightedClusters().GetClusters() {
				takeOut(split.GetTypedPerFilterConfig())
			}
		}
		if host.TypedPerFilterConfig == nil {
			host.TypedPerFilterConfig = map[string]*anypb.Any{}
		}
		maps.Copy(host.TypedPerFilterConfig, rules)
	}
	return table
}
