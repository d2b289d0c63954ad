package oracle

import (
	"cmp"
	"slices"
	"strings"
)

// useOneSpelling rewrites what Envoy reads alike: a deprecated field and its successor, a default and its absence, and
// lists whose order means nothing. None of this is a difference.
func useOneSpelling(c Config) {
	walk(c.tree, func(o object) {
		useCurrentFields(o)
		dropDefaults(o)
		sortLists(o)
	})
	for _, cluster := range items(c.all("clusters")) {
		eds := at(cluster, "eds_cluster_config")
		for _, name := range []struct {
			in  object
			key string
		}{{cluster, "alt_stat_name"}, {eds, "service_name"}} {
			if name.in[name.key] == cluster["name"] {
				delete(name.in, name.key)
			}
		}
	}
}

func useCurrentFields(o object) {
	for _, kind := range []string{"exact", "prefix", "suffix", "safe_regex"} {
		if value, ok := o[kind+"_match"]; ok {
			o["string_match"] = object{kind: value}
			delete(o, kind+"_match")
		}
	}
	if o["append"] == false {
		o["append_action"] = "OVERWRITE_IF_EXISTS_OR_ADD"
	}
	delete(o, "append")
	delete(o, "total_weight")
	delete(o, "google_re2")
	if o["key"] != nil {
		o["key"] = strings.ToLower(text(o["key"]))
	}
	if action := at(o, "route"); len(items(at(action, "weighted_clusters")["clusters"])) > 0 {
		// A cluster with no weight gets no request, and one that has it all needs none.
		keepItems(at(action, "weighted_clusters"), "clusters", func(split object) bool { return split["weight"] != 0.0 })
		if splits := items(at(action, "weighted_clusters")["clusters"]); len(splits) == 1 && len(splits[0]) == 2 {
			action["cluster"] = splits[0]["name"]
			delete(action, "weighted_clusters")
		}
	}
}

func dropDefaults(o object) {
	if thresholds := items(o["thresholds"]); len(thresholds) == 1 && len(thresholds[0]) == 0 {
		delete(o, "thresholds")
	}
	for _, key := range []string{"tls_params", "circuit_breakers", "filter_chain_match"} {
		if len(at(o, key)) == 0 {
			delete(o, key)
		}
	}
	if o["require_client_certificate"] == false {
		delete(o, "require_client_certificate")
	}
}

func sortLists(o object) {
	for key, sortBy := range map[string]func(any) string{
		"lb_endpoints":            func(item any) string { return text(at(item.(object), "endpoint")) },
		"virtual_hosts":           func(item any) string { return text(item.(object)["name"]) },
		"trust_domains":           func(item any) string { return text(item.(object)["name"]) },
		"domains":                 text,
		"request_headers_to_add":  text,
		"response_headers_to_add": text,
	} {
		list, _ := o[key].([]any)
		slices.SortFunc(list, func(a, b any) int { return cmp.Compare(sortBy(a), sortBy(b)) })
	}
	if names, ok := o["request_headers_to_remove"].([]any); ok {
		o["request_headers_to_remove"] = slices.Compact(names)
	}
	if members, ok := o["clusters"].([]any); ok && isA(o, "ClusterConfig") {
		// A member that is listed again gets no call that it would not get anyway.
		var distinct []any
		for _, member := range members {
			if !slices.Contains(distinct, member) {
				distinct = append(distinct, member)
			}
		}
		o["clusters"] = distinct
	}
	if conditions, ok := o["retry_on"].(string); ok {
		o["retry_on"] = strings.Join(slices.Sorted(strings.SplitSeq(conditions, ",")), ",")
	}
}
