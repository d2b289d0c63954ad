package oracle

import (
	"slices"
	"strings"
)

// keyChainsByMatch gives each listener its chains by what they match, whether a matcher or the chain says that.
func keyChainsByMatch(both configs) {
	both.each(func(c Config) {
		for _, listener := range items(c.all("listeners")) {
			if fallback := at(listener, "default_filter_chain"); fallback != nil {
				listener["filter_chains"] = append(slices.Clip(listener["filter_chains"].([]any)), fallback)
				delete(listener, "default_filter_chain")
			}
			byMatch := object{}
			for _, chain := range items(listener["filter_chains"]) {
				keys := conditionsOf(at(chain, "filter_chain_match"))
				if matcher := at(listener, "filter_chain_matcher"); matcher != nil {
					keys = pathsTo(object{"matcher": matcher}, text(chain["name"]), nil)
					delete(chain, "name")
				}
				delete(chain, "filter_chain_match")
				for _, key := range keys {
					byMatch[key] = clone(chain)
				}
			}
			listener["filter_chains"] = byMatch
			delete(listener, "filter_chain_matcher")
			// Consul inspects every port, and xds only those that need it.
			keepItems(listener, "listener_filters", func(filter object) bool {
				return !strings.HasSuffix(text(filter["name"]), "_inspector")
			})
			delete(listener, "listener_filters_timeout")
			delete(listener, "continue_on_listener_filters_timeout")
		}
	})
}

// conditionsOf returns a key for each combination of values that a filter_chain_match takes.
func conditionsOf(match object) []string {
	keys := []string{""}
	combine := func(input string, values []string) {
		if len(values) == 0 {
			return
		}
		var longer []string
		for _, key := range keys {
			for _, value := range values {
				longer = append(longer, strings.TrimSpace(key+" "+input+"="+value))
			}
		}
		keys = longer
	}
	var addresses, ports, names []string
	for _, prefix := range items(match["prefix_ranges"]) {
		addresses = append(addresses, text(prefix["address_prefix"]))
	}
	if port := text(match["destination_port"]); port != "" {
		ports = []string{port}
	}
	serverNames, _ := match["server_names"].([]any)
	for _, name := range serverNames {
		names = append(names, text(name))
	}
	combine("destination_ip", addresses)
	combine("destination_port", ports)
	combine("server_name", names)
	return keys
}

// pathsTo returns such a key for each way by which a matcher comes to a chain.
func pathsTo(outcome object, chain string, conditions []string) (keys []string) {
	matcher := at(outcome, "matcher")
	if matcher == nil {
		if at(outcome, "action", "typed_config")["value"] == chain {
			return []string{strings.Join(conditions, " ")}
		}
		return nil
	}
	follow := func(next object, input object, value string) {
		condition := text(input["name"]) + "=" + value
		keys = append(keys, pathsTo(next, chain, append(slices.Clip(conditions), condition))...)
	}
	tree := at(matcher, "matcher_tree")
	for value, next := range at(tree, "exact_match_map", "map") {
		follow(next.(object), at(tree, "input"), value)
	}
	for _, listed := range items(at(tree, "custom_match", "typed_config")["range_matchers"]) {
		for _, prefix := range items(listed["ranges"]) {
			if prefix["prefix_len"] == 0.0 {
				keys = append(keys, pathsTo(at(listed, "on_match"), chain, conditions)...)
			} else {
				follow(at(listed, "on_match"), at(tree, "input"), text(prefix["address_prefix"])+"/"+text(prefix["prefix_len"]))
			}
		}
	}
	for _, listed := range items(at(matcher, "matcher_list")["matchers"]) {
		test := at(listed, "predicate", "single_predicate")
		follow(at(listed, "on_match"), at(test, "input"), patternOf(at(test, "value_match")))
	}
	otherwise := pathsTo(at(matcher, "on_no_match"), chain, conditions)
	// What a lookup leaves to its default is also left to that by each narrower lookup.
	repeatsDefault := func(key string) bool {
		return slices.ContainsFunc(otherwise, func(wider string) bool {
			return strings.HasSuffix(key, strings.TrimPrefix(wider, strings.Join(conditions, " ")))
		})
	}
	return append(slices.DeleteFunc(keys, repeatsDefault), otherwise...)
}

func patternOf(match object) string {
	switch {
	case match["prefix"] != nil:
		return text(match["prefix"]) + "*"
	case match["contains"] != nil:
		return "*" + text(match["contains"]) + "*"
	}
	return "*" + text(match["suffix"])
}
