package translate

import (
	"net/http"
	"slices"

	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	originaldstv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/listener/original_dst/v3"
	connectionlimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/connection_limit/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// publicIntentions names the public listener's filter for TCP intentions, and the ECDS resource that configures it.
const publicIntentions = "xds:intentions"

func (t translator) public(p mesh.Public) []proto.Message {
	if custom := t.customPublic(p); custom != nil {
		return []proto.Message{custom}
	}
	h := p.Listener.Handler
	chain := &listenerv3.FilterChain{
		TransportSocket: meshServerTLS(p.TLS, mesh.LeafSecret, h.Protocol),
		Filters:         t.guardedFilters(h, publicIntentions, p.DropClientCert),
	}
	if p.MaxConnections > 0 {
		chain.Filters = slices.Insert(chain.Filters, 0, networkFilter("envoy.filters.network.connection_limit",
			&connectionlimitv3.ConnectionLimit{StatPrefix: "inbound_connection_limit", MaxConnections: wrapperspb.UInt64(uint64(p.MaxConnections))}))
	}
	listener := t.listener(p.Listener, chain)
	if p.PlainPort != 0 {
		listener.ListenerFilters = append(listener.ListenerFilters, originalDestination())
		listener.FilterChains = append(listener.FilterChains, &listenerv3.FilterChain{
			FilterChainMatch: &listenerv3.FilterChainMatch{DestinationPort: wrapperspb.UInt32(uint32(p.PlainPort))},
			Filters: []*listenerv3.Filter{t.handler(mesh.Handler{
				StatPrefix: "permissive_public_listener", Cluster: mesh.AppCluster, IdleTimeout: h.IdleTimeout, AccessLog: h.AccessLog,
			})},
		})
	}
	return []proto.Message{listener}
}

// guardedFilters returns a handler behind the filters that enforce intentions.
func (t translator) guardedFilters(h mesh.Handler, intentions string, dropClientCert bool) []*listenerv3.Filter {
	if !h.Protocol.IsHTTP() {
		return append(t.connectionGuards(intentions, h.Revoking), t.handler(h))
	}
	manager := t.httpManager(h)
	manager.HttpFilters = append(requestGuards(), manager.HttpFilters...)
	if !dropClientCert {
		manager.ForwardClientCertDetails = hcmv3.HttpConnectionManager_APPEND_FORWARD
		manager.SetCurrentClientCertDetails = &hcmv3.HttpConnectionManager_SetCurrentClientCertDetails{
			Subject: wrapperspb.Bool(true), Cert: true, Chain: true, Dns: true, Uri: true,
		}
	}
	return []*listenerv3.Filter{networkFilter(httpManagerName, manager)}
}

func originalDestination() *listenerv3.ListenerFilter {
	return listenerFilter("envoy.filters.listener.original_dst", &originaldstv3.OriginalDst{})
}

type inboundInput struct {
	Inbound mesh.Inbound
	// Override is the public listener's, whose route tables need the intentions too.
	Override mesh.Override
}

// inbound returns the intentions for TCP and for HTTP whatever the protocol is now. A listener that is draining, or
// whose replacement Envoy rejected, must still get them.
func (t translator) inbound(in inboundInput) []proto.Message {
	access := in.Inbound.Access
	app := &endpointv3.ClusterLoadAssignment{ClusterName: mesh.AppCluster}
	if in.Inbound.App != nil {
		app = singleEndpoint(mesh.AppCluster, address(*in.Inbound.App))
		addRevocation(app, access)
	}
	resources := []proto.Message{connectionRules(publicIntentions, access), app, guardedRoutes(mesh.PublicRoutes, access, in.Inbound.Route)}
	for _, table := range customPublicRoutes(in.Override) {
		resources = append(resources, guard(table, access))
	}
	return resources
}

func guardedRoutes(name string, access mesh.Access, r mesh.Route) *routev3.RouteConfiguration {
	host := &routev3.VirtualHost{Name: name, Domains: []string{"*"}, Routes: []*routev3.Route{route(r)}}
	if access.StrictPaths {
		// The app must see the path that the rules saw.
		r.Match.PathRegex = doubleSlash
		merged := route(r)
		merged.GetRoute().RegexRewrite = &matcherv3.RegexMatchAndSubstitute{Pattern: regex("//+", false), Substitution: "/"}
		host.Routes = slices.Insert(host.Routes, 0, merged)
	}
	return guard(&routev3.RouteConfiguration{Name: name, VirtualHosts: []*routev3.VirtualHost{host}}, access)
}

// guard puts the intentions on every host of a table, and takes out anything that could stand in for them.
func guard(table *routev3.RouteConfiguration, access mesh.Access) *routev3.RouteConfiguration {
	rules := requestRules(access)
	for _, host := range table.GetVirtualHosts() {
		host.TypedPerFilterConfig = withoutGuards(host.GetTypedPerFilterConfig())
		for name, config := range rules {
			host.TypedPerFilterConfig[name] = config
		}
		for _, r := range host.GetRoutes() {
			r.TypedPerFilterConfig = withoutGuards(r.GetTypedPerFilterConfig())
			for _, split := range r.GetRoute().GetWeightedClusters().GetClusters() {
				split.TypedPerFilterConfig = withoutGuards(split.GetTypedPerFilterConfig())
			}
		}
		if access.StrictPaths {
			escaped := route(mesh.Route{Match: mesh.Match{PathRegex: `\C*%(2[fF]|5[cC])\C*`}, Status: http.StatusBadRequest})
			host.Routes = slices.Insert(host.Routes, 0, escaped)
		}
	}
	table.TypedPerFilterConfig = withoutGuards(table.GetTypedPerFilterConfig())
	return table
}
