package translate

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// This file puts mTLS and the intentions into a public listener that a user wrote.

// guard makes every chain of a user's listener check callers, if ours would. It returns the route tables that then come
// with the intentions.
func (t translator) guard(listener *listenerv3.Listener, l mesh.Listener) (tables []resource.ID, err error) {
	ours := l.Chains[0]
	if _, checksCallers := mesh.FilterOf[mesh.Intentions](ours); !checksCallers {
		return nil, nil
	}
	if len(allChains(listener)) == 0 {
		return nil, errors.New("it has no filter chain")
	}
	for i, chain := range allChains(listener) {
		t.checkCallers(chain, i, ours)
		tables = append(tables, resource.ID{Type: resource.Route, Name: inlineTableName(i)})
	}
	if _, limited := mesh.FilterOf[mesh.ConnectionLimit](ours); limited || len(l.Chains) > 1 {
		t.problems.Report(mesh.OverrideHidesSettings, l.Override.Origin,
			"it replaces the public listener, so max_inbound_connections and permissive mTLS do not apply",
			"put a connection limit into the override, and remove those settings")
	}
	if hasFilter[mesh.RateLimit](l) || hasFilter[mesh.DenialLog](l) {
		t.problems.Report(mesh.OverrideHidesSettings, l.Override.Origin,
			"it replaces the public listener, so no rate limit or denial log applies",
			"put such a filter or log into the override, and remove those settings")
	}
	return tables, nil
}

// checkCallers gives the chain at an index of a user's listener the mTLS and intentions of ours. It moves inline routes
// to RDS, where intentions can change without a drain.
func (t translator) checkCallers(chain *listenerv3.FilterChain, index int, ours mesh.Chain) {
	chain.TransportSocket = serverTLS(ours.TLS, ours.Protocol)
	manager := httpManagerOf(chain)
	if manager == nil {
		intentions, _ := mesh.FilterOf[mesh.Intentions](ours)
		chain.Filters = append(t.connectionIntentions(intentions), chain.GetFilters()...)
		return
	}
	guards := []*hcmv3.HttpFilter{requestIntentions(intentionsFilter)}
	if hasOwnRBAC(manager) {
		guards[0] = requestIntentions(spareIntentionsFilter)
	}
	if jwt, verifies := mesh.FilterOf[mesh.JWT](ours); verifies {
		guards = slices.Insert(guards, 0, jwtFilter(jwt))
	}
	manager.RouteSpecifier = t.rds(tableOf(manager, index))
	manager.HttpFilters = slices.Insert(manager.GetHttpFilters(), 0, guards...)
	for _, upgrade := range manager.GetUpgradeConfigs() {
		// An upgrade with filters of its own skips the others.
		if len(upgrade.GetFilters()) > 0 {
			upgrade.Filters = slices.Insert(upgrade.GetFilters(), 0, guards...)
		}
	}
	router, _ := mesh.FilterOf[mesh.HTTPRouter](ours)
	normalize(manager, router.Normalization)
	if manager.GetTracing() == nil && !router.Tracing.IsZero() {
		manager.Tracing = t.tracing(router.Tracing)
	}
	chain.Filters[len(chain.Filters)-1] = networkFilter(httpManagerName, manager)
}

// hasOwnRBAC reports whether our rules could replace those of a user's filter. One with the name of ours would take
// them, and in an older Envoy an RBAC filter of any name falls back to that name.
func hasOwnRBAC(manager *hcmv3.HttpConnectionManager) bool {
	filters := slices.Clone(manager.GetHttpFilters())
	for _, upgrade := range manager.GetUpgradeConfigs() {
		filters = append(filters, upgrade.GetFilters()...)
	}
	return slices.ContainsFunc(filters, func(filter *hcmv3.HttpFilter) bool {
		// The type may also be named inside a wrapper.
		return filter.GetName() == intentionsFilter || strings.Contains(filter.String(), "filters.http.rbac.")
	})
}

// tableOf names the route table of the chain at an index of a user's listener.
func tableOf(manager *hcmv3.HttpConnectionManager, index int) string {
	if manager.GetRouteConfig() != nil {
		return inlineTableName(index)
	}
	return mesh.PublicRoutes
}

// routing is what a user's listener needs of the route tables that hold the intentions.
type routing struct {
	// tables are those that checkCallers moves out of it.
	tables []*routev3.RouteConfiguration
	// withOwnRBAC names the tables of the chains that hasOwnRBAC.
	withOwnRBAC []string
}

func customRouting(override mesh.Override) (r routing) {
	listener := &listenerv3.Listener{}
	if override.IsZero() || decodeOverride(override, listener) != nil {
		return r
	}
	for i, chain := range allChains(listener) {
		manager := httpManagerOf(chain)
		if hasOwnRBAC(manager) {
			r.withOwnRBAC = append(r.withOwnRBAC, tableOf(manager, i))
		}
		if table := manager.GetRouteConfig(); table != nil {
			table.Name = inlineTableName(i)
			routeEverything(table)
			r.tables = append(r.tables, table)
		}
	}
	return r
}

// rulesFor returns those of requestRules that belong in a table.
func (r routing) rulesFor(table string, rules map[string]*anypb.Any) map[string]*anypb.Any {
	if slices.Contains(r.withOwnRBAC, table) {
		rules = maps.Clone(rules)
		delete(rules, intentionsFilter)
	}
	return rules
}

// routeEverything answers with 404 what had no route. Only a request with a route finds the intentions, and so gets to
// the user's filters, which may rewrite it.
func routeEverything(table *routev3.RouteConfiguration) {
	takesAnyHost := func(host *routev3.VirtualHost) bool { return slices.Contains(host.GetDomains(), "*") }
	if !slices.ContainsFunc(table.GetVirtualHosts(), takesAnyHost) {
		table.VirtualHosts = append(table.VirtualHosts, &routev3.VirtualHost{Name: "xds:other", Domains: []string{"*"}})
	}
	notFound := route(mesh.Route{Status: http.StatusNotFound})
	for _, host := range table.GetVirtualHosts() {
		if host.GetMatcher() == nil {
			host.Routes = append(host.Routes, notFound)
		} else if host.GetMatcher().GetOnNoMatch() == nil {
			host.Matcher.OnNoMatch = action("route", notFound)
		}
	}
}

func inlineTableName(chainIndex int) string {
	return fmt.Sprintf("%s_%d", mesh.PublicRoutes, chainIndex+1)
}

// allChains includes the default chain, last.
func allChains(listener *listenerv3.Listener) []*listenerv3.FilterChain {
	if listener.GetDefaultFilterChain() == nil {
		return listener.GetFilterChains()
	}
	return append(slices.Clip(listener.GetFilterChains()), listener.GetDefaultFilterChain())
}

// httpManagerOf returns a copy of a chain's last filter if that is an HTTP connection manager, or nil.
func httpManagerOf(chain *listenerv3.FilterChain) *hcmv3.HttpConnectionManager {
	filters := chain.GetFilters()
	manager := &hcmv3.HttpConnectionManager{}
	if len(filters) == 0 || filters[len(filters)-1].GetTypedConfig().UnmarshalTo(manager) != nil {
		return nil
	}
	return manager
}
