package state

import (
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
)

// RouteTagKey stands before the = in a tag that claims a route.
const RouteTagKey = "xds-route"

// RouteTag is a service's claim to a host and a path.
type RouteTag struct {
	// Value is the text after the =.
	Value string
	// Since is Consul's index of the earliest registration that is known to have had the tag, with no gap after it.
	Since uint64
}

// routeTags returns those of a service's instances. A claim keeps its age while one instance takes over from another,
// which Consul itself does not remember.
func routeTags(instances []*api.ServiceEntry, earlier []RouteTag) (tags []RouteTag) {
	since := map[string]uint64{}
	for _, instance := range instances {
		for _, tag := range instance.Service.Tags {
			key, value, _ := strings.Cut(tag, "=")
			if !strings.EqualFold(strings.TrimSpace(key), RouteTagKey) {
				continue
			}
			// An old instance may have got the tag only with its last change.
			index := instance.Service.ModifyIndex
			value = strings.TrimSpace(value)
			if known, ok := since[value]; !ok || index < known {
				since[value] = index
			}
		}
	}
	for _, tag := range earlier {
		if known, ok := since[tag.Value]; ok {
			since[tag.Value] = min(known, tag.Since)
		}
	}
	for _, value := range slices.Sorted(maps.Keys(since)) {
		tags = append(tags, RouteTag{Value: value, Since: since[value]})
	}
	return tags
}
