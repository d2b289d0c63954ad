package resolve

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// propertyOverride is that extension, before it is known which resources its patches concern.
type propertyOverride struct {
	origin  mesh.Subject
	patches []filteredPatch
	// isOwn is set unless it is from proxy-defaults.
	isOwn bool
}

type filteredPatch struct {
	mesh.Patch
	inbound bool
	// services, if any are set, narrow an outbound patch.
	services []string
}

func readPropertyOverride(s *settings, e api.EnvoyExtension) (propertyOverride, error) {
	override := propertyOverride{origin: aboutExtension(e)}
	// It only makes Consul's errors longer.
	s.flag("Debug")
	for i, block := range s.blocks("Patches") {
		patch, err := readPatch(block)
		if err != nil {
			return override, fmt.Errorf("patch %d: %w", i+1, err)
		}
		override.patches = append(override.patches, patch)
	}
	if len(override.patches) == 0 {
		return override, errors.New("it has no Patches")
	}
	return override, nil
}

func readPatch(s *settings) (patch filteredPatch, _ error) {
	defer s.reportUnread()
	filter := s.section("ResourceFilter")
	defer filter.reportUnread()
	filter.accept("ProxyType")
	patch.Resource = mesh.PatchedResource(filter.choice("ResourceType",
		string(mesh.PatchedCluster), string(mesh.PatchedEndpoints), string(mesh.PatchedRoutes), string(mesh.PatchedListener)))
	direction := filter.choice("TrafficDirection", "inbound", "outbound")
	patch.inbound = direction == "inbound"
	patch.Path = s.text("Path")
	patch.Value = s.anything("Value")
	operation := s.choice("Op", "add", "remove")
	// An example in Consul's docs has the singular.
	for _, block := range filter.blocks("Services", "Service") {
		name, err := readServiceName(block)
		if err != nil {
			return patch, err
		}
		patch.services = append(patch.services, state.Fold(name))
	}
	switch {
	case countSet(string(patch.Resource), direction, patch.Path, operation) < 4:
		return patch, errors.New("it lacks a ResourceType, a TrafficDirection, an Op or a Path")
	case (operation == "add") != (patch.Value != nil):
		return patch, errors.New("add needs a Value, and remove takes none")
	case patch.inbound && len(patch.services) > 0:
		return patch, errors.New("only an outbound patch can have Services")
	}
	return patch, nil
}

// patchesWhere returns the overrides of which any patch is selected.
func (x extensions) patchesWhere(selected func(filteredPatch) bool) (found []mesh.PropertyOverride) {
	for _, override := range x.overrides {
		if !slices.ContainsFunc(override.patches, selected) {
			continue
		}
		whole := mesh.PropertyOverride{Origin: override.origin}
		for _, patch := range override.patches {
			patch.Applies = selected(patch)
			whole.Patches = append(whole.Patches, patch.Patch)
		}
		found = append(found, whole)
	}
	return found
}

// inboundPatches are those of the public listener, its routes, or the app's cluster.
func (x extensions) inboundPatches(resource mesh.PatchedResource) []mesh.PropertyOverride {
	return x.patchesWhere(func(patch filteredPatch) bool { return patch.inbound && patch.Resource == resource })
}

// outboundPatches are those of a resource that belongs to the upstreams of some names.
func (x extensions) outboundPatches(services []string, resources ...mesh.PatchedResource) []mesh.PropertyOverride {
	return x.patchesWhere(func(patch filteredPatch) bool {
		isNamed := slices.ContainsFunc(services, func(name string) bool { return slices.Contains(patch.services, name) })
		return !patch.inbound && slices.Contains(resources, patch.Resource) && (isNamed || len(patch.services) == 0)
	})
}

// patchOutbound gives the resources for a proxy's own calls their patches.
func (x extensions) patchOutbound(out *additions) {
	if len(x.overrides) == 0 {
		return
	}
	byCluster := servicesByCluster(out)
	isOutbound := map[string]bool{}
	for i, cluster := range out.Clusters {
		// A failover's settings are those of its members.
		if len(cluster.Members) == 0 && (len(cluster.Servers) > 0 || cluster.OriginalDestination) {
			// The cluster also reports what is wrong with the patches of its endpoints.
			out.Clusters[i].Patches = x.outboundPatches(byCluster[cluster.Name], mesh.PatchedCluster, mesh.PatchedEndpoints)
			isOutbound[cluster.Name] = true
		}
	}
	for i, assignment := range out.Assignments {
		if isOutbound[assignment.Name] {
			out.Assignments[i].Patches = x.outboundPatches(byCluster[assignment.Name], mesh.PatchedEndpoints)
		}
	}
	inboundTables := map[string]bool{}
	for i, l := range out.Listeners {
		if l.Inbound {
			router, _ := mesh.FilterOf[mesh.HTTPRouter](l.Chains[0])
			inboundTables[router.Routes] = true
			continue
		}
		isOwn := func(u mesh.Upstream) bool { return u.Listener == l.Name && u.Host == "" && l.Dispatch == mesh.BySocket }
		out.Listeners[i].Patches = x.outboundPatches(upstreamsWhere(out, isOwn), mesh.PatchedListener)
	}
	for i, table := range out.Routes {
		isOwn := func(u mesh.Upstream) bool {
			return len(table.Hosts) == 1 && reflect.DeepEqual(table.Hosts[0].Routes, u.Routes)
		}
		if !inboundTables[table.Name] {
			out.Routes[i].Patches = x.outboundPatches(upstreamsWhere(out, isOwn), mesh.PatchedRoutes)
		}
	}
}

func upstreamsWhere(out *additions, selected func(mesh.Upstream) bool) (names []string) {
	for _, u := range out.Upstreams {
		if selected(u) {
			names = append(names, u.Service.Folded().Name)
		}
	}
	return names
}

// servicesByCluster returns the lower-case names of the services whose instances each cluster has.
func servicesByCluster(out *additions) map[string][]string {
	names := map[string][]string{}
	for _, assignment := range out.Assignments {
		for _, target := range assignment.Targets {
			names[assignment.Name] = append(names[assignment.Name], target.Service.Name)
		}
	}
	return names
}
