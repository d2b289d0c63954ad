package oracle

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// Each function in the undo files takes one of the Differences out of two Configs. Where it can, it puts what xds sent
// into Consul's form, so that the content is still compared.

func inlineSecretsAndRoutes(both configs) {
	both.each(func(c Config) {
		for _, context := range slices.Concat(c.typed("UpstreamTlsContext"), c.typed("DownstreamTlsContext")) {
			inlineSecrets(c, at(context, "common_tls_context"), isA(context, "DownstreamTlsContext"))
		}
		for _, manager := range c.managers() {
			if rds := at(manager, "rds"); rds != nil {
				manager["route_config"] = clone(at(c.all("routes"), text(rds["route_config_name"])))
				delete(manager, "rds")
			}
			delete(at(manager, "route_config"), "validate_clusters")
		}
		delete(c.tree, "secrets")
		delete(c.tree, "routes")
	})
}

func inlineSecrets(c Config, tls object, isServer bool) {
	secret := func(reference object, field string) object {
		return clone(at(c.all("secrets"), text(reference["name"]), field))
	}
	for _, reference := range items(tls["tls_certificate_sds_secret_configs"]) {
		if at(reference, "sds_config", "ads") != nil {
			tls["tls_certificates"] = []any{secret(reference, "tls_certificate")}
			delete(tls, "tls_certificate_sds_secret_configs")
		}
	}
	if reference := at(tls, "validation_context_sds_secret_config"); reference != nil {
		tls["validation_context"] = secret(reference, "validation_context")
		delete(tls, "validation_context_sds_secret_config")
	}
	if combined := at(tls, "combined_validation_context"); combined != nil {
		roots := secret(at(combined, "validation_context_sds_secret_config"), "validation_context")
		maps.Copy(roots, at(combined, "default_validation_context"))
		tls["validation_context"] = roots
		delete(tls, "combined_validation_context")
	}
	walk(at(tls, "validation_context"), func(roots object) {
		if roots["inline_string"] != nil {
			roots["inline_string"] = strings.TrimSpace(text(roots["inline_string"]))
		}
	})
	// Consul would accept the name in any kind of SAN.
	var names []any
	for _, typed := range items(at(tls, "validation_context")["match_typed_subject_alt_names"]) {
		names = append(names, typed["matcher"])
		at(tls, "validation_context")["match_subject_alt_names"] = names
		delete(at(tls, "validation_context"), "match_typed_subject_alt_names")
	}
	// Each server has its own leaves, so what counts is whom they name.
	for _, certificate := range items(tls["tls_certificates"]) {
		if block, _ := pem.Decode([]byte(text(at(certificate, "certificate_chain")["inline_string"]))); block != nil {
			leaf, _ := x509.ParseCertificate(block.Bytes) // Consul signed it
			clear(certificate)
			certificate["uri"] = fmt.Sprint(leaf.URIs)
			if isServer {
				certificate["dns"] = hostsIn(leaf)
			}
		}
	}
}

func hostsIn(leaf *x509.Certificate) string {
	var hosts []string
	for _, name := range leaf.DNSNames {
		hosts = append(hosts, strings.TrimSuffix(name, "."))
	}
	slices.Sort(hosts)
	return fmt.Sprint(slices.Compact(hosts))
}

// markIntentions keeps only where in a chain callers are checked. Traffic shows that the verdicts agree.
func markIntentions(both configs) {
	mark := func(o object, key string) {
		filters, _ := o[key].([]any)
		for i, filter := range items(filters) {
			if isA(at(filter, "typed_config"), "RBAC") || filter["name"] == "xds:intentions" ||
				strings.HasPrefix(text(filter["name"]), "xds:intentions:") {
				filters[i] = object{"intentions": true}
				if key == "http_filters" {
					filters[i] = object{"name": filter["name"]}
				}
			}
		}
		isMark := func(a, b any) bool { return a.(object)["intentions"] == true && b.(object)["intentions"] == true }
		if filters != nil {
			o[key] = slices.CompactFunc(filters, isMark)
		}
	}
	both.each(func(c Config) {
		for _, chain := range c.chains() {
			mark(chain, "filters")
		}
		for _, manager := range c.managers() {
			mark(manager, "http_filters")
			for _, host := range items(at(manager, "route_config")["virtual_hosts"]) {
				if at(host, "typed_per_filter_config", "envoy.filters.http.rbac") != nil {
					delete(host, "typed_per_filter_config")
				}
			}
		}
	})
	walk(both.ours.all("endpoints"), func(o object) {
		keepItems(o, "lb_endpoints", func(endpoint object) bool {
			if at(endpoint, "metadata", "filter_metadata", "xds") != nil {
				delete(endpoint, "metadata")
			}
			return !strings.HasPrefix(text(at(endpoint, "endpoint", "address", "pipe")["path"]), "/xds/keeps-intentions/")
		})
	})
	inlineEndpoints(both, "local_app")
}

// inlineEndpoints turns one of our EDS clusters into the static one that Consul has.
func inlineEndpoints(both configs, name string) {
	ours, theirs := at(both.ours.all("clusters"), name), at(both.consul.all("clusters"), name)
	if ours["type"] != "EDS" || theirs["type"] != "STATIC" {
		return
	}
	ours["type"] = "STATIC"
	ours["load_assignment"] = both.ours.all("endpoints")[name]
	delete(ours, "eds_cluster_config")
	delete(ours, "common_lb_config")
	delete(both.ours.all("endpoints"), name)
}

func dropOnDemand(both configs) {
	for _, proxy := range both.ours.typed("TcpProxy") {
		delete(proxy, "on_demand")
	}
	for _, manager := range both.ours.managers() {
		keepItems(manager, "http_filters", func(filter object) bool {
			return filter["name"] != "envoy.filters.http.on_demand"
		})
	}
}
