package diagnose

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"
)

// Allocation is where Nomad runs a service. Only the ID is known of one whose proxy has no envoy_stats_tags.
type Allocation struct {
	Namespace string `json:"namespace"`
	Job       string `json:"job"`
	Group     string `json:"group"`
	ID        string `json:"allocation"`
}

func isFromNomad(service *api.AgentService) bool { return service.Meta["external-source"] == "nomad" }

var allocationInID = regexp.MustCompile(`^_nomad-task-([0-9a-f]{8}[0-9a-f-]{28})-`)

// allocationOf returns nil unless an ID is one of Nomad's. The registration may be nil.
func allocationOf(id string, registered *api.AgentService) *Allocation {
	if !strings.HasPrefix(id, "_nomad") {
		return nil
	}
	match := allocationInID.FindStringSubmatch(id)
	if match == nil {
		return nil
	}
	tags := map[string]string{}
	if registered != nil && registered.Proxy != nil {
		list, _ := registered.Proxy.Config["envoy_stats_tags"].([]any)
		for _, item := range list {
			tag, _ := item.(string)
			name, value, _ := strings.Cut(tag, "=")
			tags[name] = value
		}
	}
	return &Allocation{
		Namespace: tags["nomad.namespace"],
		Job:       tags["nomad.job"],
		Group:     tags["nomad.group"],
		ID:        match[1],
	}
}

// name returns JOB.GROUP.ALLOCATION, with the allocation as short as Nomad shows it. The service stands in for a job
// that is not known.
func (a *Allocation) name(service string) string {
	parts := []string{cmp.Or(a.Job, service, "nomad"), a.Group, a.ID[:8]}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), ".")
}

// shortID returns what people should see of an instance's ID.
func shortID(service *api.AgentService) string {
	if allocation := allocationOf(service.ID, service); allocation != nil {
		return allocation.name(service.Service)
	}
	return service.ID
}

// tellApart adds the service to the names of the proxies that share an allocation. If that is not enough, their IDs
// stand.
func tellApart(proxies []Proxy) {
	withService := func(proxy Proxy) string { return proxy.Name + "." + proxy.Service }
	byID := func(proxy Proxy) string { return proxy.ID }
	for _, rename := range []func(Proxy) string{withService, byID} {
		holder, shared := map[string]string{}, map[string]bool{}
		for _, proxy := range proxies {
			holder[proxy.Name] = cmp.Or(holder[proxy.Name], proxy.ID)
			shared[proxy.Name] = shared[proxy.Name] || holder[proxy.Name] != proxy.ID
		}
		for i, proxy := range proxies {
			if shared[proxy.Name] && proxy.Nomad != nil {
				proxies[i].Name = rename(proxy)
			}
		}
	}
}
