package resolve

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

type instanceLookup = state.Lookup[[]*api.ServiceEntry]

const lookupFix = "check the name, and that Consul can reach it"

// findInstances returns the instances of a target's service, before its filter and tag. It reports a lookup that fails.
func findInstances(r *state.Reader, target mesh.Target, problems *mesh.Problems) instanceLookup {
	found := instanceLookup{Answered: true}
	switch service := target.Service; {
	case target.Host != "":
		found.Value = []*api.ServiceEntry{instanceAt(target.Host, target.Port)}
	case target.Addresses != "":
		for address := range strings.SplitSeq(target.Addresses, "\n") {
			// One that cannot be read has no port, which is reported.
			host, portText, _ := net.SplitHostPort(address)
			port, _ := strconv.Atoi(portText)
			found.Value = append(found.Value, instanceAt(cmp.Or(host, address), port))
		}
	case service.IsZero():
	case target.Query != "":
		found = queryInstances(r, target)
		if found.Err != "" {
			problems.Report(mesh.NoAnswer, mesh.AboutQuery.Named(target.Query), found.Err, lookupFix)
		}
	case service.Peer != "":
		found = r.Remote(service, target.Mesh)
		if found.Err != "" {
			problems.Report(mesh.NoAnswer, mesh.AboutPeer.Named(service.Peer), found.Err, lookupFix)
		}
	case !service.IsLocal():
		found = r.Remote(service, target.Mesh)
		if found.Err != "" {
			problems.Add(datacenterAway(service.Datacenter, found.Err))
		}
	case target.Mesh:
		found.Value = meshInstances(r, target)
	default:
		found.Value = r.Instances(service.Name)
	}
	return found
}

func instanceAt(host string, port int) *api.ServiceEntry {
	return &api.ServiceEntry{Node: &api.Node{}, Service: &api.AgentService{ID: host, Address: host, Port: port}}
}

func datacenterAway(name, cause string) mesh.Problem {
	return mesh.NewProblem(mesh.NoAnswer, mesh.AboutDatacenter.Named(name), cause, lookupFix)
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
