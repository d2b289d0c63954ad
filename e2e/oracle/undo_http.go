package oracle

import (
	"slices"
	"strings"
)

func dropLeniency(both configs) {
	both.each(func(c Config) {
		for _, manager := range c.managers() {
			delete(at(manager, "http2_protocol_options"), "allow_connect")
			if len(at(manager, "http2_protocol_options")) == 0 {
				delete(manager, "http2_protocol_options")
			}
		}
	})
	for _, manager := range both.ours.managers() {
		keepItems(manager, "upgrade_configs", func(upgrade object) bool { return upgrade["upgrade_type"] != "websocket" })
		options := at(manager, "http_protocol_options")
		for _, key := range []string{"accept_http_10", "default_host_for_http_10", "ignore_http_11_upgrade"} {
			delete(options, key)
		}
		if len(options) == 0 {
			delete(manager, "http_protocol_options")
		}
	}
	for _, listener := range items(both.ours.all("listeners")) {
		if isTerminating(listener) {
			walk(listener, func(o object) { delete(o, "alpn_protocols") })
		}
	}
	for _, options := range both.ours.typed("HttpProtocolOptions") {
		delete(at(options, "explicit_http_config", "http2_protocol_options"), "allow_connect")
	}
}

func isIngress(manager object) bool {
	return strings.HasPrefix(text(manager["stat_prefix"]), "ingress_upstream_")
}

func dropIngressAdditions(both configs) {
	for _, manager := range both.ours.managers() {
		if !isIngress(manager) {
			continue
		}
		delete(manager, "strip_trailing_host_dot")
		delete(at(manager, "route_config"), "ignore_port_in_host_matching")
		// The default certificate also serves the hosts that have one of their own.
		keepItems(at(manager, "route_config"), "virtual_hosts", func(host object) bool {
			ownTable := text(manager["stat_prefix"]) + "_" + text(host["name"])
			return !slices.ContainsFunc(both.ours.managers(), func(other object) bool {
				return other["stat_prefix"] == ownTable
			})
		})
		for _, host := range items(at(manager, "route_config")["virtual_hosts"]) {
			keepItems(host, "request_headers_to_add", func(option object) bool {
				return at(option, "header")["key"] != "x-forwarded-for"
			})
		}
	}
	for name, listener := range both.ours.all("listeners") {
		chains, theirs := at(listener.(object), "filter_chains"), at(both.consul.all("listeners"), name, "filter_chains")
		for key, chain := range chains {
			manager := at(items(chain.(object)["filters"])[0], "typed_config")
			if !isIngress(manager) {
				continue
			}
			if key != "" {
				// Consul drops the listener's TLS versions for a service with a certificate of its own.
				delete(at(chain.(object), "transport_socket", "typed_config", "common_tls_context"), "tls_params")
			} else if theirs[key] == nil && at(manager, "route_config")["virtual_hosts"] == nil {
				delete(chains, key)
			}
		}
	}
	for _, context := range both.consul.typed("DownstreamTlsContext") {
		if context["require_client_certificate"] == nil {
			delete(at(context, "common_tls_context"), "validation_context")
		}
	}
	for _, manager := range both.consul.managers() {
		for _, host := range items(at(manager, "route_config")["virtual_hosts"]) {
			if isIngress(manager) {
				hasPort := func(domain any) bool { return strings.Contains(text(domain), ":") }
				host["domains"] = slices.DeleteFunc(host["domains"].([]any), hasPort)
			}
		}
	}
}
