package oracle

import (
	"maps"
	"regexp"
	"slices"
	"strings"
)

func isMeshGateway(listener object) bool {
	return strings.Contains(text(listener["filter_chains"]), "mesh_gateway_")
}

// matchMeshGateway gives our gateway Consul's one chain for every other SNI. It first checks that we pass each SNI by
// which that chain would reach a cluster without TLS.
func matchMeshGateway(both configs) {
	if !both.ours.hasListener(isMeshGateway) {
		return
	}
	for name, listener := range both.ours.all("listeners") {
		chains := at(listener.(object), "filter_chains")
		theirs := at(both.consul.all("listeners"), name, "filter_chains")
		for _, key := range sortedKeys(chains) {
			// The names of Consul's servers match in any domain.
			if start, anyDomain := strings.CutSuffix(key, ".*"); anyDomain {
				chains[start+".consul"] = chains[key]
				delete(chains, key)
			}
		}
		for cluster := range both.consul.all("clusters") {
			key := "server_name=" + cluster
			if theirs[key] == nil && strings.Contains(text(chains[key]), "sni_cluster") {
				chains[""] = chains[key]
			}
			isReachedByName := !strings.HasPrefix(cluster, "exported~") && !strings.HasPrefix(cluster, Remote+".internal.")
			if theirs[key] == nil && isReachedByName {
				if chains[key] == nil {
					chains[key] = "lacking"
				} else {
					delete(chains, key)
				}
			}
		}
	}
	for _, manager := range both.consul.managers() {
		delete(at(manager, "set_current_client_cert_details"), "dns")
	}
	both.each(func(c Config) {
		walk(c.all("listeners"), func(o object) { delete(o, "alpn_protocols") })
	})
	for name, assignment := range both.ours.all("endpoints") {
		if strings.Contains(name, "server.") && !strings.HasPrefix(name, "server."+Remote+".consul") {
			walk(assignment, func(o object) {
				delete(o, "health_status")
				delete(o, "load_balancing_weight")
			})
		}
	}
}

// dropExtraPassages takes out the calls that Consul's gateway cannot pass: to a service that has only sidecars in the
// catalog, and to a subset behind a terminating gateway.
func dropExtraPassages(both configs) {
	if !both.ours.hasListener(isMeshGateway) {
		return
	}
	isQueried := func(name string, _ any) bool { return strings.Contains(name, QueryService+".default.") }
	for _, listener := range items(both.ours.all("listeners")) {
		maps.DeleteFunc(at(listener, "filter_chains"), isQueried)
	}
	maps.DeleteFunc(both.ours.all("clusters"), isQueried)
	maps.DeleteFunc(both.ours.all("endpoints"), isQueried)
	for name, assignment := range both.ours.all("endpoints") {
		theirs := items(at(both.consul.all("endpoints"), name)["endpoints"])
		if isExternal.MatchString(name) && len(theirs) == 1 && theirs[0]["lb_endpoints"] == nil {
			delete(items(assignment.(object)["endpoints"])[0], "lb_endpoints")
		}
	}
}

// isExternal matches the clusters of the generated services behind the terminating gateway.
var isExternal = regexp.MustCompile(`(^|[.~])x\d\.default\.`)

// dropTerminatedExports takes peers from our terminating gateway, since Consul's refuses them.
func dropTerminatedExports(both configs) {
	for _, listener := range items(both.ours.all("listeners")) {
		if !isTerminating(listener) {
			continue
		}
		chains := at(listener, "filter_chains")
		maps.DeleteFunc(chains, func(key string, _ any) bool { return strings.Contains(key, ".external.") })
		walk(chains, func(o object) {
			for _, bundle := range items(at(o, "custom_validator_config", "typed_config")["trust_domains"]) {
				if strings.Contains(text(sortedKeys(chains)), ".internal."+text(bundle["name"])) {
					o["trusted_ca"] = bundle["trust_bundle"]
					delete(o, "custom_validator_config")
				}
			}
		})
	}
}

// matchPeerTrust leaves each TLS context for one peer with that peer's roots alone, as a plain list.
func matchPeerTrust(both configs) {
	both.each(func(c Config) {
		isGateway := c.hasListener(isMeshGateway)
		walk(c.tree, func(o object) {
			bundles := items(at(o, "custom_validator_config", "typed_config")["trust_domains"])
			if isGateway {
				// Consul's also admits local callers to an export.
				bundles = slices.DeleteFunc(bundles, func(bundle object) bool {
					return strings.Contains(text(c.all("clusters")), ".internal."+text(bundle["name"]))
				})
			}
			if len(bundles) == 1 {
				o["trusted_ca"] = bundles[0]["trust_bundle"]
				delete(o, "custom_validator_config")
			}
		})
	})
}

// dropSecondCallerRoutes takes out the route by which our gateway refuses a certificate that names two callers.
func dropSecondCallerRoutes(both configs) {
	for _, host := range both.ours.virtualHosts() {
		keepItems(host, "routes", func(route object) bool { return !strings.Contains(text(route["match"]), ";URI=") })
	}
}

// dropFullEjection takes it from Consul's clusters for a peer that have no failover behind them.
func dropFullEjection(both configs) {
	for name, cluster := range both.consul.all("clusters") {
		ours := at(both.ours.all("clusters"), name, "outlier_detection")
		if strings.Contains(name, ".external.") && ours["max_ejection_percent"] == nil && isLastResort(both.consul, name) {
			delete(at(cluster.(object), "outlier_detection"), "max_ejection_percent")
		}
	}
}

func isLastResort(c Config, cluster string) bool {
	for _, aggregate := range c.typed("ClusterConfig") {
		members := aggregate["clusters"].([]any)
		if members[len(members)-1] == cluster {
			return true
		}
	}
	return !strings.Contains(cluster, "failover-target~")
}

// sanitizeInListener undoes our dropping x-forwarded-client-cert in the route.
func sanitizeInListener(both configs) {
	for _, manager := range both.ours.managers() {
		for _, host := range items(at(manager, "route_config")["virtual_hosts"]) {
			for _, route := range items(host["routes"]) {
				if text(route["request_headers_to_remove"]) == "[x-forwarded-client-cert]" {
					delete(route, "request_headers_to_remove")
					delete(manager, "forward_client_cert_details")
					delete(manager, "set_current_client_cert_details")
				}
			}
		}
	}
}

// dropPeerTracing takes envoy_listener_tracing_json from the listener of a peer's service.
func dropPeerTracing(both configs) {
	for name, listener := range both.ours.all("listeners") {
		walk(listener, func(manager object) {
			if strings.Contains(name, "?peer=") && manager["tracing"] != nil {
				manager["tracing"] = object{"random_sampling": object{}}
			}
		})
	}
}

// skipLocalGateway has our ingress dial a peer's gateways itself, as Consul's does in every mode.
func skipLocalGateway(both configs) {
	for name, assignment := range both.ours.all("endpoints") {
		dialsOurGateway := strings.Contains(text(assignment), "address:"+meshGatewayAddress)
		if both.service == "ingress" && strings.Contains(name, ".external.") && dialsOurGateway {
			assignment.(object)["endpoints"] = at(both.consul.all("endpoints"), name)["endpoints"]
		}
	}
}
