package edit

import (
	"cmp"
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"github.com/hashicorp/consul/api"
)

// sameEntry reports whether Consul would show two entries alike.
func sameEntry(a, b api.ConfigEntry) bool { return reflect.DeepEqual(content(a), content(b)) }

func sameService(a, b *api.AgentService) bool {
	declaredA, addedA := withoutAddedUpstreams(a)
	declaredB, addedB := withoutAddedUpstreams(b)
	return sameUpstreams(addedA, addedB) && sameValue(content(declaredA), content(declaredB))
}

func withoutAddedUpstreams(service *api.AgentService) (declared api.AgentService, added []api.Upstream) {
	declared = *service
	declared.Proxy = new(orZero(service.Proxy))
	declared.Proxy.Upstreams, added = splitUpstreams(declared.Proxy.Upstreams)
	return declared, added
}

// splitUpstreams tells those of a definition from those that an agent has added.
func splitUpstreams(upstreams []api.Upstream) (declared, added []api.Upstream) {
	declared = make([]api.Upstream, 0, len(upstreams))
	for _, u := range upstreams {
		if u.CentrallyConfigured {
			added = append(added, u)
		} else {
			declared = append(declared, u)
		}
	}
	return declared, added
}

// sameUpstreams compares those that an agent has added, which it does in any order.
func sameUpstreams(a, b []api.Upstream) bool {
	byName := func(x, y api.Upstream) int {
		return cmp.Or(cmp.Compare(x.DestinationName, y.DestinationName), cmp.Compare(x.DestinationPeer, y.DestinationPeer))
	}
	return slices.EqualFunc(slices.SortedFunc(slices.Values(a), byName), slices.SortedFunc(slices.Values(b), byName),
		func(x, y api.Upstream) bool { return byName(x, y) == 0 && sameValue(x.Config, y.Config) })
}

// sameValue compares decoded JSON. It overlooks the nulls and zeros that an agent puts into an upstream's blocks for
// the fields that are not set.
func sameValue(a, b any) bool {
	switch a := a.(type) {
	case map[string]any:
		other, isBlock := b.(map[string]any)
		return isBlock && contains(a, other) && !lacksKeyOf(a, other)
	case []any:
		other, isList := b.([]any)
		return isList && slices.EqualFunc(a, other, sameValue)
	}
	return reflect.DeepEqual(a, b)
}

// contains reports whether a block's values are all in another.
func contains(block, other map[string]any) bool {
	for key, value := range block {
		if !isFiller(key, value) && !sameValue(value, other[key]) {
			return false
		}
	}
	return true
}

func lacksKeyOf(block, other map[string]any) bool {
	for key, value := range other {
		if !isFiller(key, value) && isFiller(key, block[key]) {
			return true
		}
	}
	return false
}

func isFiller(key string, value any) bool {
	return value == nil || value == 0.0 && (key == "Interval" || key == "MaxFailures")
}

// content returns an entry or a service as JSON, without what Consul keeps about it.
func content(stored any) any {
	fields := asBlock(asJSON(stored))
	for _, key := range []string{"CreateIndex", "ModifyIndex", "Status", "Namespace", "Partition", "Datacenter"} {
		delete(fields, key)
	}
	if len(asBlock(fields["Meta"])) == 0 {
		delete(fields, "Meta")
	}
	return fields
}

func asBlock(value any) map[string]any {
	block, _ := value.(map[string]any)
	return block
}

// asJSON returns a value as it would be read back from JSON, without the nulls and empty lists in its blocks.
func asJSON(typed any) (value any) {
	encoded, _ := json.Marshal(typed) // all of it was read from JSON or a file
	_ = json.Unmarshal(encoded, &value)
	dropUnset(value)
	return value
}

func dropUnset(value any) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			dropUnset(item)
		}
	case map[string]any:
		maps.DeleteFunc(value, func(_ string, inner any) bool {
			dropUnset(inner)
			list, isList := inner.([]any)
			return inner == nil || isList && len(list) == 0
		})
	}
}
