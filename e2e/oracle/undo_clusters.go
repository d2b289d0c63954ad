package oracle

import (
	"math"
	"regexp"
	"slices"
	"strings"
)

func isTerminating(listener object) bool {
	return strings.Contains(text(listener["filter_chains"]), "terminating_gateway.")
}

func (c Config) hasListener(test func(object) bool) bool {
	return slices.ContainsFunc(items(c.all("listeners")), test)
}

// dropHealthPolicies takes out what keeps Envoy from calling critical instances, and from failing over early.
func dropHealthPolicies(both configs) {
	for name, cluster := range both.ours.all("clusters") {
		if theirs := at(both.consul.all("clusters"), name); theirs != nil && theirs["common_lb_config"] == nil {
			delete(cluster.(object), "common_lb_config")
		}
	}
	for name, endpoints := range both.ours.all("endpoints") {
		if strings.Contains(name, "failover-target~") {
			delete(endpoints.(object), "policy")
		}
	}
}

func dropAppWeights(both configs) {
	if both.ours.hasListener(isTerminating) {
		// It calls the services themselves.
		return
	}
	walk(both.ours.all("endpoints"), func(o object) {
		if o["load_balancing_weight"] == float64(appWeight) {
			o["load_balancing_weight"] = 1.0
		}
	})
}

// truncateSplits loses what Consul's single-precision percentages lose: 2.1% gives it a weight of 209.
func truncateSplits(both configs) {
	walk(both.ours.tree, func(o object) {
		for _, split := range items(at(o, "weighted_clusters")["clusters"]) {
			percent := float32(split["weight"].(float64)) / 100
			split["weight"] = math.Floor(float64(percent * 100))
		}
	})
}

func dropQueryIdentity(both configs) {
	both.each(func(c Config) {
		for name, cluster := range c.all("clusters") {
			if tls := at(cluster.(object), "transport_socket", "typed_config"); strings.Contains(name, ".query.") {
				delete(tls, "sni")
				delete(at(tls, "common_tls_context", "validation_context"), "match_subject_alt_names")
			}
		}
	})
}

// matchTerminating gives a terminating gateway Consul's fallback chain and inline endpoints.
func matchTerminating(both configs) {
	if !both.consul.hasListener(isTerminating) {
		return
	}
	for _, chain := range both.consul.chains() {
		keepItems(chain, "filters", func(filter object) bool { return filter["name"] != "envoy.filters.network.sni_cluster" })
	}
	for name, cluster := range both.consul.all("clusters") {
		theirs := cluster.(object)
		if theirs["type"] == "LOGICAL_DNS" {
			// The one hostname of the generated meshes.
			walk(theirs, func(o object) {
				if o["address"] == "localhost" {
					o["address"] = "127.0.0.1"
				}
			})
			theirs["type"] = "STATIC"
			delete(theirs, "dns_lookup_family")
			delete(theirs, "dns_refresh_rate")
		}
		if theirs["type"] == "STATIC" {
			inlineEndpoints(both, name)
			walk(at(both.ours.all("clusters"), name, "load_assignment"), func(o object) {
				delete(o, "health_status")
				delete(o, "load_balancing_weight")
			})
		}
	}
}

// hasSidecars matches the clusters of the generated services that have them.
var hasSidecars = regexp.MustCompile(`(^|[.~])s\d\.default\.`)

// narrowWildcards takes from Consul's terminating gateway the services with sidecars, and from its ingress the
// Destination. It also closes our ingress listeners that no service fits.
func narrowWildcards(both configs) {
	for name, assignment := range both.consul.all("endpoints") {
		for _, locality := range items(assignment.(object)["endpoints"]) {
			keepItems(locality, "lb_endpoints", func(instance object) bool {
				address := at(instance, "endpoint", "address", "socket_address")["address"]
				return address != gatewayAddress || !hasSidecars.MatchString(name)
			})
		}
	}
	if both.service != "ingress" {
		return
	}
	for name, listener := range both.ours.all("listeners") {
		if len(at(listener.(object), "filter_chains")) == 0 {
			delete(both.ours.all("listeners"), name)
		}
	}
	for name := range both.consul.all("clusters") {
		if strings.HasPrefix(name, destination+".") {
			delete(both.consul.all("clusters"), name)
			delete(both.consul.all("endpoints"), name)
		}
	}
	for _, manager := range both.consul.managers() {
		keepItems(at(manager, "route_config"), "virtual_hosts", func(host object) bool { return host["name"] != destination })
	}
}

// dropExtraDestinations takes out the addresses that Consul does not serve: the proxy's own service, one that has
// only sidecars in the catalog, upstreams that have a port too, and the instances of a service with a discovery chain.
func dropExtraDestinations(both configs) {
	notServed := map[string]bool{both.service: true, QueryService: true}
	for name := range both.consul.all("listeners") {
		service, _, _ := strings.Cut(strings.TrimPrefix(name, "custom-"), ":")
		notServed[strings.TrimSuffix(service, "?peer="+Peer)] = true
	}
	for name, listener := range both.ours.all("listeners") {
		theirs := at(both.consul.all("listeners"), name, "filter_chains")
		ours := at(listener.(object), "filter_chains")
		for key, chain := range ours {
			filters := items(chain.(object)["filters"])
			last := at(filters[len(filters)-1], "typed_config")
			labels := strings.Split(text(last["stat_prefix"]), ".")
			isDirect := strings.HasPrefix(text(last["cluster"]), "passthrough~")
			if strings.HasPrefix(key, "destination_ip") && theirs[key] == nil && (notServed[labels[1]] || isDirect) {
				delete(ours, key)
			}
		}
	}
	dropUnused(both)
}

// dropDeniedInstances takes out Consul's direct calls to a denied service, which it lists if an upstream with a port or
// another service's routes lead there. Such a service has no chain for its virtual IP.
func dropDeniedInstances(both configs) {
	for name, listener := range both.consul.all("listeners") {
		theirs := at(listener.(object), "filter_chains")
		ours := at(both.ours.all("listeners"), name, "filter_chains")
		proxyOf := func(key string) object { return at(items(at(theirs, key)["filters"])[0], "typed_config") }
		allowed := map[any]bool{}
		for key := range theirs {
			if strings.HasPrefix(key, "destination_ip=240.") {
				allowed[proxyOf(key)["stat_prefix"]] = true
			}
		}
		for key := range theirs {
			cluster := text(proxyOf(key)["cluster"])
			if strings.HasPrefix(cluster, "passthrough~") && ours[key] == nil && !allowed[proxyOf(key)["stat_prefix"]] {
				delete(theirs, key)
				delete(both.consul.all("clusters"), cluster)
			}
		}
	}
}

// matchDestinations gives HTTP Destinations one table for each port, as in Consul.
func matchDestinations(both configs) {
	for _, listener := range items(both.ours.all("listeners")) {
		chains := at(listener, "filter_chains")
		for key, chain := range chains {
			manager := at(items(chain.(object)["filters"])[0], "typed_config")
			address, port, byAddress := strings.Cut(strings.TrimPrefix(key, "destination_ip="), " ")
			if !byAddress || !strings.Contains(text(manager["stat_prefix"]), ".~http.") {
				continue
			}
			if chains[port] == nil {
				forPort := clone(chain.(object))
				table := object{"name": strings.TrimPrefix(text(manager["stat_prefix"]), "upstream."), "virtual_hosts": []any{}}
				at(items(forPort["filters"])[0], "typed_config")["route_config"] = table
				chains[port] = forPort
			}
			shared := at(items(at(chains, port)["filters"])[0], "typed_config", "route_config")
			host := with(items(at(manager, "route_config")["virtual_hosts"])[0], "domains", []any{address})
			shared["virtual_hosts"] = append(shared["virtual_hosts"].([]any), host)
			sortLists(shared)
			delete(chains, key)
		}
	}
	for _, manager := range both.ours.managers() {
		if table := at(manager, "route_config"); strings.Contains(text(table["name"]), ".~http.") {
			delete(table, "ignore_port_in_host_matching")
			keepItems(table, "virtual_hosts", func(host object) bool {
				host["domains"] = host["domains"].([]any)[:1]
				return host["name"] != "original-destination"
			})
		}
	}
}

// dropUpstreamSettings takes them from the clusters of Destinations and of direct calls.
func dropUpstreamSettings(both configs) {
	for name, cluster := range both.ours.all("clusters") {
		if cluster := cluster.(object); strings.HasPrefix(name, "destination.") && !both.ours.hasListener(isTerminating) {
			delete(cluster, "circuit_breakers")
			cluster["outlier_detection"] = object{}
			cluster["connect_timeout"] = "5s"
		}
		if theirs := at(both.consul.all("clusters"), name); strings.HasPrefix(name, "passthrough~") && theirs != nil {
			delete(cluster.(object), "circuit_breakers")
			cluster.(object)["connect_timeout"] = theirs["connect_timeout"]
		}
	}
}

// dropUnused takes out our clusters that Consul lacks and that nothing leads to.
func dropUnused(both configs) {
	used := map[string]bool{}
	var use func(o object)
	use = func(o object) {
		members, _ := o["clusters"].([]any)
		for _, name := range append(slices.Clip(members), o["cluster"], o["name"]) {
			if name, isText := name.(string); isText && !used[name] {
				used[name] = true
				walk(at(both.ours.all("clusters"), name), use)
			}
		}
	}
	walk(both.ours.all("listeners"), use)
	for name := range both.ours.all("clusters") {
		if !used[name] && both.consul.all("clusters")[name] == nil {
			delete(both.ours.all("clusters"), name)
			delete(both.ours.all("endpoints"), name)
		}
	}
}

var numbered = regexp.MustCompile(`^\d~`)

// mergeNumberedClusters makes one of the clusters that upstreams with different settings have for one target. Consul
// gives all of them the settings of any one, so those are not compared.
func mergeNumberedClusters(both configs) {
	clusters := both.ours.all("clusters")
	for _, name := range sortedKeys(clusters) {
		plain := numbered.ReplaceAllString(name, "")
		if plain == name {
			continue
		}
		delete(clusters, name)
		delete(both.ours.all("endpoints"), name)
		both.each(func(c Config) {
			if strings.Contains(plain, ".external.") {
				// Towards a peer, the mesh gateway mode is such a setting too.
				delete(c.all("endpoints"), plain)
			}
			cluster := at(c.all("clusters"), plain)
			for key := range cluster {
				if key != "name" && key != "transport_socket" && key != "cluster_type" {
					delete(cluster, key)
				}
			}
		})
	}
	walk(both.ours.tree, func(o object) {
		for _, key := range []string{"cluster", "name"} {
			if name, isText := o[key].(string); isText {
				o[key] = numbered.ReplaceAllString(name, "")
			}
		}
		members, _ := o["clusters"].([]any)
		for i, member := range members {
			if name, isText := member.(string); isText {
				members[i] = numbered.ReplaceAllString(name, "")
			}
		}
	})
}
