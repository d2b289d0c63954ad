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

// Endpoints returns the instances behind an assignment.
func Endpoints(r *state.Reader, assignment mesh.Assignment) mesh.Endpoints {
	b := endpointsBuilder{state: r, forOwnEnvoy: assignment.ForOwnEnvoy}
	return b.build(assignment)
}

// Instances is Endpoints with the unhealthy ones always among them, and with the instance behind each address.
func Instances(r *state.Reader, assignment mesh.Assignment) (mesh.Endpoints, map[mesh.Address]*api.ServiceEntry) {
	b := endpointsBuilder{state: r, origins: map[mesh.Address]*api.ServiceEntry{}}
	return b.build(assignment), b.origins
}

// endpointsBuilder makes the endpoints of one assignment.
type endpointsBuilder struct {
	state       *state.Reader
	forOwnEnvoy bool
	// origins, if not nil, collects the instance behind each address.
	origins map[mesh.Address]*api.ServiceEntry

	result mesh.Endpoints
}

func (b *endpointsBuilder) build(assignment mesh.Assignment) mesh.Endpoints {
	b.result = mesh.Endpoints{
		Name:        assignment.Name,
		Partial:     assignment.Undecided,
		HasFailover: assignment.InAggregate || len(assignment.Targets) > 1,
		Hashed:      assignment.Hashed,
		Patches:     assignment.Patches,
		ByDistance:  len(assignment.Targets) == 1 && assignment.Targets[0].Near != mesh.Locality{},
	}
	if assignment.Revoke != nil {
		// The Problems belong to the service's Inbound, which has the same Access.
		access, _ := Access(b.state, *assignment.Revoke)
		b.result.Revoke = &access
	}
	failedLookups := 0
	for _, target := range assignment.Targets {
		found := findInstances(b.state, target, &b.result.Problems)
		if !found.Answered && found.Err != "" {
			failedLookups++
		} else if !found.Answered {
			b.result.Partial = true
		}
		endpointsOf := b.endpoints
		if target.Via != mesh.Directly {
			endpointsOf = b.throughGateways
		}
		b.result.Priorities = append(b.result.Priorities, endpointsOf(found.Value, target))
	}
	keepEachAddressOnce(b.result.Priorities)
	// A lookup can fail for ever, so it holds back a cluster only when there is nothing else to keep current.
	if failedLookups > 0 && failedLookups == len(assignment.Targets) {
		b.result.Partial = true
	}
	return b.result
}

// keepEachAddressOnce does what Envoy would, but keeps the first endpoint that is healthy. Several targets can share
// one mesh gateway, and a later one must get it when an earlier one is down.
func keepEachAddressOnce(priorities [][]mesh.Endpoint) {
	// Within one priority the healthy come first.
	healthyInFailover := map[mesh.Address]bool{}
	for _, endpoints := range priorities[min(1, len(priorities)):] {
		for _, endpoint := range endpoints {
			healthyInFailover[endpoint.Address] = healthyInFailover[endpoint.Address] || endpoint.Healthy
		}
	}
	kept := map[mesh.Address]bool{}
	for i, endpoints := range priorities {
		priorities[i] = slices.DeleteFunc(endpoints, func(endpoint mesh.Endpoint) bool {
			if kept[endpoint.Address] || !endpoint.Healthy && healthyInFailover[endpoint.Address] {
				return true
			}
			kept[endpoint.Address] = true
			return false
		})
	}
}

// endpoints returns those of the instances that a target's filter and tag select. The healthy go first, so that a dead
// instance which was never deregistered cannot hide its successor.
func (b *endpointsBuilder) endpoints(instances []*api.ServiceEntry, target mesh.Target) []mesh.Endpoint {
	// The proxy's build has reported an invalid filter, and left its target empty.
	filter, _ := parseFilter(target.Filter)
	var healthy, failing, inGrace []mesh.Endpoint
	for _, instance := range instances {
		app := appOf(b.state, instance, target)
		// A terminating gateway applies the subset itself, which it learns from the SNI.
		inSubset := filter(instance) || target.Mesh && isTerminating(instance)
		tagged := target.Tag == "" || hasTag(instance.Service, target.Tag) || hasTag(app, target.Tag)
		if !inSubset || !tagged {
			continue
		}
		endpoint, ok := b.endpoint(instance, app, target)
		if !ok {
			continue
		}
		if b.origins != nil && (endpoint.Healthy || b.origins[endpoint.Address] == nil) {
			b.origins[endpoint.Address] = instance
		}
		switch {
		case !endpoint.Healthy:
			failing = append(failing, endpoint)
		case isInGrace(instance):
			inGrace = append(inGrace, endpoint)
		default:
			healthy = append(healthy, endpoint)
		}
	}
	// An instance whose agent is away counts only while the service has no other.
	if len(healthy) == 0 {
		healthy = inGrace
	} else {
		for _, endpoint := range inGrace {
			endpoint.Healthy = false
			failing = append(failing, endpoint)
		}
	}
	if b.forOwnEnvoy {
		return healthy
	}
	return append(healthy, failing...)
}

// endpoint returns false for an instance with no usable address.
func (b *endpointsBuilder) endpoint(
	instance *api.ServiceEntry, app *api.AgentService, target mesh.Target,
) (mesh.Endpoint, bool) {
	service := instance.Service
	subject := mesh.Subject{
		Kind: mesh.AboutInstance,
		Name: service.ID,
		Text: fmt.Sprintf("instance %q on node %q", service.ID, instance.Node.Node),
	}
	registered := dialAddress(instance, !target.Service.IsLocal())
	if registered.port == 0 && service.SocketPath != "" {
		b.result.Problems.Report(mesh.OnlySocket, subject,
			"it listens on a unix socket, which other nodes cannot reach",
			"call it through its sidecar")
		return mesh.Endpoint{}, false
	}
	addresses, pending := registered.lookUp(b.state, subject, &b.result.Problems)
	if pending {
		b.result.Partial = true
	}
	if len(addresses) == 0 {
		return mesh.Endpoint{}, false
	}
	endpoint := mesh.Endpoint{Address: mesh.Address{IP: addresses[0]}, AdditionalAddresses: addresses[1:]}
	if _, literal := parseIP(registered.host); !literal {
		endpoint.Hostname = cleanHostname(registered.host)
	}
	weights := service.Weights
	if weights == defaultWeights() {
		// Neither Consul nor Nomad passes a service's weights on to its sidecar.
		weights = app.Weights
	}
	endpoint.Weight, endpoint.Healthy = weigh(instance.Checks, weights, target.OnlyPassing)
	if b.result.ByDistance {
		endpoint.Distance = distance(target.Near, instance, app)
	}
	if b.forOwnEnvoy {
		endpoint.Labels = &mesh.Labels{Node: instance.Node.Node, Tags: service.Tags, Meta: service.Meta}
	}
	return endpoint, true
}

// dialAddress prefers the WAN address of an instance in another datacenter, as Consul does.
func dialAddress(instance *api.ServiceEntry, remote bool) hostPort {
	service, node := instance.Service, instance.Node
	if !remote {
		return hostPort{host: cmp.Or(service.Address, node.Address), port: service.DefaultPort()}
	}
	wan := service.TaggedAddresses["wan"]
	return hostPort{
		host: cmp.Or(wan.Address, service.Address, node.TaggedAddresses["wan"], node.Address),
		port: cmp.Or(wan.Port, service.DefaultPort()),
	}
}

func defaultWeights() api.AgentWeights { return api.AgentWeights{Passing: 1, Warning: 1} }

// weigh applies Consul's meaning of health: the worst check of the node and the service counts, maintenance is a
// critical check, and a weight of zero takes an instance out.
func weigh(checks api.HealthChecks, weights api.AgentWeights, onlyPassing bool) (weight uint32, healthy bool) {
	weights = cmp.Or(weights, defaultWeights())
	n, healthy := weights.Passing, true
	for _, check := range checks {
		switch check.Status {
		case api.HealthPassing, state.StatusGrace:
		case api.HealthWarning:
			n = weights.Warning
			healthy = healthy && !onlyPassing
		default:
			healthy = false
		}
	}
	return uint32(min(max(n, 1), math.MaxUint16)), healthy && n > 0
}

func isInGrace(instance *api.ServiceEntry) bool {
	return slices.ContainsFunc(instance.Checks, func(check *api.HealthCheck) bool {
		return check.Status == state.StatusGrace
	})
}

func hasTag(service *api.AgentService, tag string) bool {
	return slices.ContainsFunc(service.Tags, func(t string) bool { return strings.EqualFold(t, tag) })
}
