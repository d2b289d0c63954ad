package oracle

import (
	"reflect"
	"slices"
	"strings"
)

func (c Config) virtualHosts() (hosts []object) {
	for _, manager := range c.managers() {
		hosts = append(hosts, items(at(manager, "route_config")["virtual_hosts"])...)
	}
	return hosts
}

// dropSlashVariants takes out each route that only keeps the next one from doubling a slash.
func dropSlashVariants(both configs) {
	for _, host := range both.ours.virtualHosts() {
		routes := items(host["routes"])
		keepItems(host, "routes", func(route object) bool {
			match := clone(at(route, "match"))
			prefix, hasSlash := strings.CutSuffix(text(match["prefix"]), "/")
			plain := with(clone(route), "match", with(match, "prefix", prefix))
			isPlain := func(other object) bool { return reflect.DeepEqual(other, plain) }
			return !hasSlash || at(route, "route")["prefix_rewrite"] == nil || !slices.ContainsFunc(routes, isPlain)
		})
	}
}

// dropTimeouts takes out the request timeout that a callee follows from its routers, and the connect timeout that
// Consul 1.14 ignores on an ingress gateway.
func dropTimeouts(both configs) {
	const (
		ofLongestRoute = "40s"
		ofGateways     = "1.200s"
	)
	for name, listener := range both.ours.all("listeners") {
		if listener.(object)["traffic_direction"] == "INBOUND" && !strings.HasPrefix(name, "exposed_path") {
			walk(listener, func(o object) {
				if o["timeout"] == ofLongestRoute {
					delete(o, "timeout")
				}
			})
		}
	}
	for _, cluster := range items(both.ours.all("clusters")) {
		if cluster["connect_timeout"] == ofGateways && !both.ours.hasListener(isTerminating) {
			cluster["connect_timeout"] = "5s"
		}
	}
}

// dropNestedHashPolicies takes them from the splits for which Consul has none.
func dropNestedHashPolicies(both configs) {
	var lacking, lackingAlone []any
	walk(both.consul.tree, func(o object) {
		if o["cluster"] != nil && o["hash_policy"] == nil {
			lackingAlone = append(lackingAlone, o["cluster"])
		}
		if o["weighted_clusters"] != nil && o["hash_policy"] == nil {
			lacking = append(lacking, o["weighted_clusters"])
		}
	})
	walk(both.ours.tree, func(o object) {
		// All the weight may be on a cluster that does not hash.
		policy := at(both.ours.all("clusters"), text(o["cluster"]))["lb_policy"]
		if slices.Contains(lackingAlone, o["cluster"]) && policy != "RING_HASH" && policy != "MAGLEV" {
			delete(o, "hash_policy")
		}
		if slices.ContainsFunc(lacking, func(splits any) bool { return reflect.DeepEqual(splits, o["weighted_clusters"]) }) {
			delete(o, "hash_policy")
		}
	})
}

// matchOverrides takes out the table names, last routes and tracing that xds gives to a public listener override.
func matchOverrides(both configs) {
	for _, manager := range both.ours.managers() {
		table := at(manager, "route_config")
		if !strings.HasPrefix(text(table["name"]), "public_listener_") {
			continue
		}
		table["name"] = "custom"
		delete(manager, "tracing")
		keepItems(table, "virtual_hosts", func(host object) bool { return host["name"] != "xds:other" })
		for _, host := range items(table["virtual_hosts"]) {
			keepItems(host, "routes", func(route object) bool { return at(route, "direct_response")["status"] != 404.0 })
		}
	}
}

// matchTableNames gives Consul's names to the two kinds of route table that have others.
func matchTableNames(both configs) {
	for _, manager := range both.ours.managers() {
		table := at(manager, "route_config")
		table["name"] = strings.TrimSuffix(strings.TrimPrefix(text(table["name"]), "xds:guarded:"), "_plain")
	}
}

// dropExposedHTTP2 sends an HTTP/2 path on the port of a TCP service through the app's cluster.
func dropExposedHTTP2(both configs) {
	for name := range both.ours.all("clusters") {
		// With envoy_local_cluster_json, Consul leaves out the clusters to which its listeners lead.
		isDangling := strings.Contains(text(both.consul.all("listeners")), "cluster:"+name) &&
			both.consul.all("clusters")[name] == nil
		if strings.HasPrefix(name, "exposed_cluster") && isDangling {
			delete(both.ours.all("clusters"), name)
		}
	}
	for name, listener := range both.ours.all("listeners") {
		theirs := text(both.consul.all("listeners")[name])
		if !strings.HasPrefix(name, "exposed_path") || !strings.Contains(theirs, "cluster:local_app") {
			continue
		}
		walk(listener, func(o object) {
			cluster := at(both.ours.all("clusters"), text(o["cluster"]))
			if strings.HasPrefix(text(o["cluster"]), "exposed_cluster") && cluster["typed_extension_protocol_options"] != nil {
				o["cluster"] = "local_app"
				delete(both.ours.all("clusters"), text(cluster["name"]))
			}
		})
	}
}
