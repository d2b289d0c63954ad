package resolve

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

// This file decides which routes each listener of an API gateway has.

func aboutRoute(kind, name string) mesh.Subject {
	return mesh.AboutRoute.Named(name).Worded("%s %q", kind, name)
}

// bindRoutes gives each listener the routes that name it, and that Consul has accepted.
func bindRoutes(c *consul, gateway string, listeners []*apiListener, problems *mesh.Problems) {
	httpRoutes := routesOf[api.HTTPRouteConfigEntry](c, api.HTTPRoute, gateway, problems)
	tcpRoutes := routesOf[api.TCPRouteConfigEntry](c, api.TCPRoute, gateway, problems)
	if c.cluster.LacksMeshRead && len(httpRoutes)+len(tcpRoutes) == 0 {
		problems.Add(needsConsul(mesh.RoutesHidden, mesh.AboutGateway.Of(mesh.Local(gateway)),
			"the token of xds may not read its routes, so it has none",
			`give that token mesh = "read"`))
	}
	for _, route := range httpRoutes {
		subject := aboutRoute(api.HTTPRoute, route.Name)
		b := binding{subject: subject, parents: route.Parents, status: route.Status, isHTTP: true}
		for _, l := range b.listenersAmong(gateway, listeners, problems) {
			l.httpRoutes = append(l.httpRoutes, route)
		}
	}
	for _, route := range tcpRoutes {
		b := binding{subject: aboutRoute(api.TCPRoute, route.Name), parents: route.Parents, status: route.Status}
		for _, l := range b.listenersAmong(gateway, listeners, problems) {
			l.tcpRoutes = append(l.tcpRoutes, route)
		}
	}
}

// routesOf returns the routes of a kind that have a parent with a gateway's name, by their own names.
func routesOf[E any](c *consul, kind, gateway string, problems *mesh.Problems) (routes []*E) {
	for _, name := range sortedKeys(c.state.Mentions(kind, gateway)) {
		routes = append(routes, entry[E](c.state, kind, name))
		problems.Add(newerProblems(c, kind, name)...)
	}
	return routes
}

// binding is what both kinds of route say about their gateways.
type binding struct {
	subject mesh.Subject
	parents []api.ResourceReference
	status  api.ConfigEntryStatus
	isHTTP  bool
}

// listenersAmong returns those of a gateway's listeners that serve the route.
func (b binding) listenersAmong(gateway string, all []*apiListener, problems *mesh.Problems) (bound []*apiListener) {
	for _, parent := range b.parents {
		isGateway := parent.Kind == "" || strings.EqualFold(parent.Kind, api.APIGateway)
		isOurs := isGateway && strings.EqualFold(parent.Name, gateway) && isDefault(parent.Namespace, parent.Partition)
		if !isOurs || !b.isAcceptedFor(parent, problems) {
			continue
		}
		found := false
		for _, l := range all {
			if namesListener(parent, l.config) && l.protocol.IsHTTP() == b.isHTTP {
				found = true
				if !slices.Contains(bound, l) {
					bound = append(bound, l)
				}
			}
		}
		if !found {
			problems.Report(mesh.RouteNotBound, b.subject,
				fmt.Sprintf("the gateway has no listener of its protocol for the SectionName %q", parent.SectionName),
				"correct its Parents, or add such a listener")
		}
	}
	return bound
}

func namesListener(parent api.ResourceReference, listener api.APIGatewayListener) bool {
	return parent.SectionName == "" || strings.EqualFold(parent.SectionName, listener.Name)
}

// isAcceptedFor goes by the Status, which Consul writes a moment after the entry and keeps across edits. So a parent
// that it does not mention yet counts as bound.
func (b binding) isAcceptedFor(parent api.ResourceReference, problems *mesh.Problems) bool {
	const fix = "see the Status in consul config read, and correct what it names"
	accepted := conditionOf(b.status, string(api.RouteConditionAccepted))
	if accepted.Status != api.ConditionStatusTrue {
		problems.Report(mesh.RouteNotAccepted, b.subject,
			"Consul has not accepted it, so it is not served: "+describeCondition(accepted), fix)
		return false
	}
	for _, condition := range b.status.Conditions {
		about := *cmp.Or(condition.Resource, &parent)
		isAboutParent := strings.EqualFold(about.Name, parent.Name) &&
			strings.EqualFold(about.SectionName, parent.SectionName)
		if condition.Type == string(api.RouteConditionBound) && isFalse(condition) && isAboutParent {
			problems.Report(mesh.RouteNotBound, b.subject,
				"Consul has not bound it to this gateway, so it is not served: "+describeCondition(condition), fix)
			return false
		}
	}
	return true
}

// conditionOf returns the zero Condition if there is none of that type.
func conditionOf(status api.ConfigEntryStatus, conditionType string) api.Condition {
	for _, condition := range status.Conditions {
		if condition.Type == conditionType {
			return condition
		}
	}
	return api.Condition{}
}

func isFalse(condition api.Condition) bool { return condition.Status == api.ConditionStatusFalse }

func describeCondition(condition api.Condition) string {
	if condition.Reason == "" && condition.Message == "" {
		return "its Status gives no reason, or has yet to be written"
	}
	return fmt.Sprintf("%q", strings.TrimSuffix(condition.Reason+": "+condition.Message, ": "))
}
