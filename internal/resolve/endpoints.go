package resolve

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// Endpoints returns the instances behind an assignment. It is the only reader of health.
func Endpoints(r *state.Reader, assignment mesh.Assignment) mesh.Endpoints {
	return (&endpointsBuilder{r: r, public: assignment.Public}).build(assignment)
}

func (e *endpointsBuilder) build(assignment mesh.Assignment) mesh.Endpoints {
	e.seen = map[mesh.Address]bool{}
	e.result = mesh.Endpoints{Name: assignment.Name, Partial: assignment.Undecided, Revoke: assignment.Revoke}
	e.problems = &problems{list: &e.result.Problems}
	for _, target := range assignment.Targets {
		e.result.Levels = append(e.result.Levels, e.level(target))
	}
	// A lookup can fail for ever, so it holds back a cluster only when there is nothing else to keep current.
	e.result.Partial = e.result.Partial || e.neverAnswered > 0 && e.neverAnswered == len(assignment.Targets)
	return e.result
}

type endpointsBuilder struct {
	*problems
	r      *state.Reader
	public bool
	result mesh.Endpoints
	// neverAnswered counts the targets whose lookup has only ever failed.
	neverAnswered int
	// seen holds the addresses already used. Envoy keeps only the first endpoint for each.
	seen map[mesh.Address]bool
	// origins, if not nil, collects the instance behind each address.
	origins map[mesh.Address]*api.ServiceEntry
}

func (e *endpointsBuilder) level(target mesh.Target) []mesh.Endpoint {
	// The proxy's build has reported an invalid filter, and left its target empty.
	selects, _ := parseFilter(target.Filter)
	var healthy, failing, graced []mesh.Endpoint
	for _, instance := range e.instances(target) {
		app := e.appOf(instance, target)
		// A terminating gateway applies the subset itself, which it learns from the SNI.
		selected := selects(instance) || target.Mesh && isTerminating(instance)
		if !selected || target.Tag != "" && !hasTag(instance.Service, target.Tag) && !hasTag(app, target.Tag) {
			continue
		}
		endpoint, ok := e.endpoint(instance, app, target)
		if ok && e.origins != nil && (endpoint.Healthy || e.origins[endpoint.Address] == nil) {
			e.origins[endpoint.Address] = instance
		}
		switch {
		case !ok:
		case !endpoint.Healthy:
			failing = append(failing, endpoint)
		case slices.ContainsFunc(instance.Checks, func(c *api.HealthCheck) bool { return c.Status == state.StatusGrace }):
			graced = append(graced, endpoint)
		default:
			healthy = append(healthy, endpoint)
		}
	}
	// An instance whose agent is away counts only while the service has no other.
	if len(healthy) == 0 {
		healthy, graced = graced, nil
	}
	for _, endpoint := range graced {
		endpoint.Healthy = false
		failing = append(failing, endpoint)
	}
	if e.public {
		failing = nil
	}
	// The healthy go first, so that a dead instance which was never deregistered cannot hide its successor.
	return slices.DeleteFunc(append(healthy, failing...), func(endpoint mesh.Endpoint) bool {
		seen := e.seen[endpoint.Address]
		e.seen[endpoint.Address] = true
		return seen
	})
}

func (e *endpointsBuilder) instances(target mesh.Target) (instances []*api.ServiceEntry) {
	switch {
	case target.Host != "":
		return []*api.ServiceEntry{{Node: &api.Node{}, Service: &api.AgentService{ID: target.Host, Address: target.Host, Port: target.Port}}}
	case target.Service == "":
		return nil
	case target.Query != "":
		found := e.answer(e.r.Query(target.QueryDatacenter, target.Query), named("prepared query", target.Query))
		// The query may have moved on to a service that this target was not cleared for.
		return slices.DeleteFunc(slices.Clone(found), func(i *api.ServiceEntry) bool {
			return !strings.EqualFold(state.Destination(i.Service), target.Service) && !isTerminating(i) ||
				i.Node.Datacenter != cmp.Or(target.Datacenter, e.r.Cluster().Datacenter)
		})
	case target.Datacenter != "":
		return e.answer(e.r.Remote(target.Datacenter, target.Service, target.Mesh), named("datacenter", target.Datacenter))
	case !target.Mesh:
		return e.r.Instances(target.Service)
	}
	summary := e.r.Service(target.Service)
	gateways := gatewaysOf(e.r, summary)
	for _, provider := range slices.Concat(summary.Providers, gateways) {
		if target.Via != "" && !slices.Contains(strings.Split(target.Via, "\n"), provider) {
			continue
		}
		for _, instance := range e.r.Instances(provider) {
			if strings.EqualFold(state.Destination(instance.Service), target.Service) || isTerminating(instance) && slices.Contains(gateways, provider) {
				instances = append(instances, instance)
			}
		}
	}
	return instances
}

func (e *endpointsBuilder) answer(lookup state.Lookup[[]*api.ServiceEntry], subject string) []*api.ServiceEntry {
	if lookup.Err != "" {
		e.report(mesh.LookupFailed, subject, lookup.Err, "check the name, and that Consul can reach it")
	}
	if !lookup.Answered && lookup.Err != "" {
		e.neverAnswered++
	} else if !lookup.Answered {
		e.result.Partial = true
	}
	return lookup.Value
}

// appOf returns the app beside a sidecar, or the instance itself.
func (e *endpointsBuilder) appOf(instance *api.ServiceEntry, target mesh.Target) *api.AgentService {
	if spec := instance.Service.Proxy; target.Mesh && target.Datacenter == "" && spec != nil && spec.DestinationServiceID != "" {
		app := e.r.Registration(instance.Node.Node, spec.DestinationServiceID)
		if app != nil && strings.EqualFold(app.Service.Service, target.Service) {
			return app.Service
		}
	}
	return instance.Service
}

func isTerminating(instance *api.ServiceEntry) bool {
	return instance.Service.Kind == api.ServiceKindTerminatingGateway
}

func hasTag(service *api.AgentService, tag string) bool {
	return slices.ContainsFunc(service.Tags, func(t string) bool { return strings.EqualFold(t, tag) })
}

func (e *endpointsBuilder) endpoint(instance *api.ServiceEntry, app *api.AgentService, target mesh.Target) (endpoint mesh.Endpoint, ok bool) {
	service := instance.Service
	subject := fmt.Sprintf("instance %q on node %q", service.ID, instance.Node.Node)
	host, port := dialAddress(instance, target.Datacenter != "")
	if port == 0 && service.SocketPath != "" {
		e.report(mesh.BadAddress, subject, "it listens on a unix socket, which other nodes cannot reach", "call it through its sidecar")
		return endpoint, false
	}
	addresses, err := locate(e.r, e.problems, subject, host, port)
	e.result.Partial = e.result.Partial || err != nil
	if len(addresses) == 0 {
		return endpoint, false
	}
	endpoint.Address.IP, endpoint.Fallbacks = addresses[0], addresses[1:]
	if _, literal := parseIP(host); !literal {
		endpoint.Hostname = strings.TrimSuffix(strings.ToLower(strings.TrimSpace(host)), ".")
	}
	weights := service.Weights
	if weights == (api.AgentWeights{Passing: 1, Warning: 1}) {
		// Neither Consul nor Nomad passes a service's weights on to its sidecar.
		weights = app.Weights
	}
	endpoint.Weight, endpoint.Healthy = weigh(instance.Checks, weights, target.OnlyPassing)
	if e.public {
		endpoint.Labels = &mesh.Labels{Node: instance.Node.Node, Tags: service.Tags, Meta: service.Meta}
	}
	return endpoint, true
}

// dialAddress prefers the WAN address of an instance in another datacenter, as Consul does.
func dialAddress(instance *api.ServiceEntry, remote bool) (host string, port int) {
	service, node := instance.Service, instance.Node
	if !remote {
		return cmp.Or(service.Address, node.Address), service.Port
	}
	wan := service.TaggedAddresses["wan"]
	return cmp.Or(wan.Address, service.Address, node.TaggedAddresses["wan"], node.Address), cmp.Or(wan.Port, service.Port)
}

// weigh applies Consul's meaning of health: the worst check of the node and the service counts, maintenance is a
// critical check, and a weight of zero takes an instance out.
func weigh(checks api.HealthChecks, weights api.AgentWeights, onlyPassing bool) (weight uint32, healthy bool) {
	if weights == (api.AgentWeights{}) {
		weights = api.AgentWeights{Passing: 1, Warning: 1}
	}
	n := weights.Passing
	for _, check := range checks {
		switch {
		case check.Status == api.HealthPassing, check.Status == state.StatusGrace:
		case check.Status == api.HealthWarning && !onlyPassing:
			n = weights.Warning
		default:
			return 1, false
		}
	}
	return uint32(min(max(n, 1), math.MaxUint16)), n > 0
}
