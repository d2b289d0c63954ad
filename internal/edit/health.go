package edit

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/hashicorp/consul/api"
)

// checksOf returns the checks of an instance after a registration, and whether any is new. The old ones stay, also
// those that the definition no longer has.
func checksOf(def *definition, old *api.ServiceEntry, w *write) (checks api.HealthChecks, added bool) {
	checks = slices.Clone(w.node.checks)
	if old != nil {
		checks = slices.Clone(old.Checks)
	}
	defined := def.checks()
	for i, c := range defined {
		id := "service:" + def.ID
		if len(defined) > 1 {
			id += fmt.Sprintf(":%d", i+1)
		}
		id = cmp.Or(c.ID, c.CheckID, id)
		if slices.ContainsFunc(checks, func(held *api.HealthCheck) bool { return held.CheckID == id }) {
			continue
		}
		added = true
		checks = append(checks, &api.HealthCheck{
			Node:        w.node.Node.Node,
			CheckID:     id,
			Name:        cmp.Or(c.Name, fmt.Sprintf("Service '%s' check", def.Name)),
			Status:      api.HealthPassing,
			ServiceID:   def.ID,
			ServiceName: def.Name,
			ServiceTags: def.Tags,
			Type:        c.kind(),
		})
	}
	if added {
		w.note("its new checks are assumed to pass")
	}
	return checks, added
}

// kind returns the Type that the catalog shows.
func (c *check) kind() string {
	switch {
	case c.HTTP != "":
		return "http"
	case c.GRPC != "":
		return "grpc"
	case c.TCP != "":
		return "tcp"
	case c.TTL != "":
		return "ttl"
	case c.AliasService != "" || c.AliasNode != "":
		return "alias"
	}
	return ""
}
