package resolve

import (
	"cmp"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

type instanceLookup = state.Lookup[[]*api.ServiceEntry]

// findInstances returns the instances of a target's service, before its filter and tag. It reports a lookup that fails.
func findInstances(r *state.Reader, target mesh.Target, problems *mesh.Problems) instanceLookup {
	const fix = "check the name, and that Consul can reach it"
	found := instanceLookup{Answered: true}
	switch service := target.Service; {
	case target.Host != "":
		outside := &api.AgentService{ID: target.Host, Address: target.Host, Port: target.Port}
		found.Value = []*api.ServiceEntry{{Node: &api.Node{}, Service: outside}}
	case service.IsZero():
	case target.Query != "":
		found = queryInstances(r, target)
		if found.Err != "" {
			problems.Report(mesh.NoAnswer, mesh.AboutQuery.Named(target.Query), found.Err, fix)
		}
	case !service.IsLocal():
		found = r.Remote(service, target.Mesh)
		if found.Err != "" {
			problems.Report(mesh.NoAnswer, mesh.AboutDatacenter.Named(service.Datacenter), found.Err, fix)
		}
	case target.Mesh:
		found.Value = meshInstances(r, target)
	default:
		found.Value = r.Instances(service.Name)
	}
	return found
}

// queryInstances leaves out other services, since the query may now lead to one that the token may not read.
func queryInstances(r *state.Reader, target mesh.Target) instanceLookup {
	found := r.Query(target.QueryDatacenter, target.Query)
	found.Value = slices.DeleteFunc(slices.Clone(found.Value), func(instance *api.ServiceEntry) bool {
		rightService := standsFor(instance, target.Service) || isTerminating(instance)
		return !rightService || instance.Node.Datacenter != cmp.Or(target.Service.Datacenter, r.Cluster().Datacenter)
	})
	return found
}

// meshInstances returns the sidecars, native instances and terminating gateways of a local service.
func meshInstances(r *state.Reader, target mesh.Target) (instances []*api.ServiceEntry) {
	summary := r.Service(target.Service.Name)
	gateways := gatewaysOf(r, summary)
	for _, name := range slices.Concat(summary.Providers, gateways) {
		if target.Readable != "" && !slices.Contains(strings.Split(target.Readable, "\n"), name) {
			continue
		}
		if !slices.Contains(gateways, name) {
			instances = append(instances, r.InstancesFor(name, target.Service.Name)...)
			continue
		}
		for _, instance := range r.Instances(name) {
			if standsFor(instance, target.Service) || isTerminating(instance) {
				instances = append(instances, instance)
			}
		}
	}
	return instances
}

// standsFor reports whether an instance is a sidecar or a native instance of a service.
func standsFor(instance *api.ServiceEntry, service mesh.ServiceID) bool {
	return strings.EqualFold(state.Destination(instance.Service), service.Name)
}

func isTerminating(instance *api.ServiceEntry) bool {
	return instance.Service.Kind == api.ServiceKindTerminatingGateway
}

// appOf returns the app beside a local sidecar, or else the instance itself.
func appOf(r *state.Reader, instance *api.ServiceEntry, target mesh.Target) *api.AgentService {
	spec := instance.Service.Proxy
	if !target.Mesh || !target.Service.IsLocal() || spec == nil || spec.DestinationServiceID == "" {
		return instance.Service
	}
	app := r.Registration(instance.Node.Node, spec.DestinationServiceID)
	if app == nil || !strings.EqualFold(app.Service.Service, target.Service.Name) {
		return instance.Service
	}
	return app.Service
}
