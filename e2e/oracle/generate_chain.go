package oracle

import (
	"fmt"
	"slices"
)

// This file generates resolvers, splitters and routers.

func (g *generator) resolver(s *service) {
	others := g.sameProtocol(s)
	if !g.chance(55) {
		return
	}
	s.hasChain = true
	if g.border == Peered && g.chance(15) {
		g.entry("service-resolver", s.name, object{"Redirect": importFor(s)})
		return
	}
	if len(others) > 0 && g.chance(15) {
		g.entry("service-resolver", s.name, object{"Redirect": g.target(s, others, "")})
		return
	}
	entry := g.some(30, object{"ConnectTimeout": pick(g, "300ms", "2s")})
	if g.chance(60) {
		s.subsets = []string{"v1", "v2"}
		entry["Subsets"] = object{
			"v1": object{"Filter": "Service.Meta.v == 1"},
			"v2": object{"Filter": "Service.Meta.v == 2", "OnlyPassing": g.chance(50)},
		}
		if g.chance(40) {
			entry["DefaultSubset"] = "v1"
		}
	}
	if g.chance(35) {
		entry["LoadBalancer"] = g.loadBalancer(s)
	}
	var targets []object
	if len(others) > 0 {
		targets = append(targets, g.target(s, others, ""))
	}
	if len(s.subsets) > 0 {
		targets = append(targets, object{"ServiceSubset": "v2"})
	}
	if g.border == Federated {
		targets = append(targets, object{"Datacenter": Remote})
	}
	if g.border == Peered && g.chance(40) {
		targets = slices.Insert(targets, g.random.IntN(len(targets)+1), importFor(s))
	}
	if len(targets) > 0 && g.chance(60) {
		s.failsOver = true
		entry["Failover"] = object{pick(g, append([]string{"*"}, s.subsets...)...): object{"Targets": targets}}
	}
	g.entry("service-resolver", s.name, entry)
}

func (g *generator) loadBalancer(s *service) object {
	balancer := pick(g,
		object{"Policy": "random"},
		object{"Policy": "least_request", "LeastRequestConfig": object{"ChoiceCount": 3}},
		object{"Policy": "ring_hash", "RingHashConfig": object{"MinimumRingSize": 8, "MaximumRingSize": 64}},
		object{"Policy": "maglev"})
	if s.isHTTP() && (balancer["Policy"] == "ring_hash" || balancer["Policy"] == "maglev") {
		balancer["HashPolicies"] = []object{
			{"Field": "header", "FieldValue": "x-user", "Terminal": true},
			pick(g,
				object{"Field": "cookie", "FieldValue": "id", "CookieConfig": object{"TTL": "1h", "Path": "/a"}},
				object{"Field": "cookie", "FieldValue": "id", "CookieConfig": object{"Session": true}},
				object{"Field": "query_parameter", "FieldValue": "q"}),
			{"SourceIP": true},
		}
	}
	return balancer
}

// target leads from a service to one of some others, or to a subset of that.
func (g *generator) target(from *service, others []*service, subsetOfItself string) object {
	if len(others) == 0 {
		return object{"Service": from.name, "ServiceSubset": subsetOfItself}
	}
	to := pick(g, others...)
	to.isTarget = true
	from.failsOver = from.failsOver || to.failsOver
	return object{"Service": to.name, "ServiceSubset": pick(g, append([]string{""}, to.subsets...)...)}
}

func (g *generator) splitter(s *service) {
	splits := []object{{}}
	for _, subset := range s.subsets {
		splits = append(splits, object{"ServiceSubset": subset})
	}
	if others := g.sameProtocol(s); len(others) > 0 {
		splits = append(splits, g.target(s, others, ""))
	}
	left := 100.0
	for _, split := range splits[1:] {
		weight := pick(g, 0, 10, 12.5, 30)
		split["Weight"] = weight
		left -= weight
		if g.chance(30) {
			split["RequestHeaders"] = g.headerChanges("split")
		}
	}
	splits[0]["Weight"] = left
	s.hasChain = true
	g.entry("service-splitter", s.name, object{"Splits": splits})
}

func (g *generator) router(s *service) {
	var routes []object
	for i := range 1 + g.random.IntN(3) {
		match := g.some(35, object{
			"Methods": []string{"GET", "PUT"},
			"Header": []object{with(pick(g,
				object{"Present": true},
				object{"Exact": "a"},
				object{"Prefix": "a"},
				object{"Suffix": "a", "Invert": true},
				object{"Regex": "a+"}), "Name", "x-test")},
			"QueryParam": []object{with(pick(g,
				object{"Present": true},
				object{"Exact": "a"},
				object{"Regex": "a+"}), "Name", "q")},
		})
		kind := pick(g, "PathExact", "PathPrefix", "PathRegex")
		match[kind] = fmt.Sprintf("/route%d", i)
		destination := g.target(s, g.sameProtocol(s), pick(g, append([]string{""}, s.subsets...)...))
		settings := g.some(30, object{
			"PrefixRewrite":         pick(g, "/", "/new"),
			"RequestTimeout":        pick(g, "3s", "40s"),
			"IdleTimeout":           "20s",
			"NumRetries":            3,
			"RetryOnConnectFailure": true,
			"RetryOn":               []string{"5xx", "reset"},
			"RetryOnStatusCodes":    []int{502},
			"RequestHeaders":        g.headerChanges("route"),
			"ResponseHeaders":       g.headerChanges("answer"),
		})
		for key, value := range settings {
			if key != "PrefixRewrite" || kind != "PathRegex" {
				destination[key] = value
			}
		}
		routes = append(routes, object{"Match": object{"HTTP": match}, "Destination": destination})
	}
	s.hasChain = true
	g.entry("service-router", s.name, object{"Routes": routes})
}

func (g *generator) headerChanges(value string) object {
	return g.some(60, object{
		"Add":    object{"x-added": value},
		"Set":    object{"x-set": value, "X-From": "%DOWNSTREAM_REMOTE_ADDRESS%"},
		"Remove": []string{"x-removed"},
	})
}
