package translate

import (
	"strconv"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// failoverWhenNone is an overprovisioning factor so large that a priority keeps all its traffic while it has any
// healthy endpoint. Envoy's default spills over as soon as 29% are down.
const failoverWhenNone = 1_000_000

// Endpoints returns the EDS resource of a cluster, for clients of one Profile.
func Endpoints(e mesh.Endpoints, profile mesh.Profile) *endpointv3.ClusterLoadAssignment {
	if profile == mesh.Proxyless {
		return grpcEndpoints(e)
	}
	assignment := &endpointv3.ClusterLoadAssignment{ClusterName: e.Name}
	priorities := e.Priorities
	if e.ByDistance {
		priorities = byDistance(priorities[0])
	}
	for priority, endpoints := range priorities {
		// Only a failover has other servers, and so TLS of its own.
		target := priority
		if e.ByDistance {
			target = 0
		}
		group := &endpointv3.LocalityLbEndpoints{
			Priority:    uint32(priority),
			LbEndpoints: make([]*endpointv3.LbEndpoint, len(endpoints)),
		}
		if priority > 0 {
			// A gateway can move from one priority to another. In the same locality it would keep its connections, which
			// lead to the old target.
			group.Locality = &corev3.Locality{SubZone: "failover-" + strconv.Itoa(priority)}
		}
		for i, endpoint := range endpoints {
			if profile == mesh.ClassicEnvoy {
				endpoint.AdditionalAddresses = nil
			}
			group.LbEndpoints[i] = lbEndpoint(endpoint, target)
		}
		assignment.Endpoints = append(assignment.Endpoints, group)
	}
	if e.Revoke != nil {
		// These are a terminating gateway's endpoints: one priority, and no other metadata.
		addRevocation(assignment, *e.Revoke)
	}
	if e.HasFailover || e.ByDistance {
		assignment.Policy = &endpointv3.ClusterLoadAssignment_Policy{
			OverprovisioningFactor: wrapperspb.UInt32(failoverWhenNone),
		}
	}
	// The cluster reports what is wrong with them.
	return patched(assignment, mesh.PatchedEndpoints, e.Patches, new(mesh.Problems))
}

// byDistance returns a list for each Distance, also an empty one, so that no endpoint changes its priority.
func byDistance(endpoints []mesh.Endpoint) [][]mesh.Endpoint {
	lists := make([][]mesh.Endpoint, mesh.Elsewhere+1)
	for _, endpoint := range endpoints {
		lists[endpoint.Distance] = append(lists[endpoint.Distance], endpoint)
	}
	return lists
}

func lbEndpoint(e mesh.Endpoint, priority int) *endpointv3.LbEndpoint {
	lb := endpointAt(address(e.Address))
	lb.LoadBalancingWeight = wrapperspb.UInt32(e.Weight)
	lb.Metadata = endpointMetadata(e.Labels, priority)
	lb.HealthStatus = corev3.HealthStatus_UNHEALTHY
	if e.Healthy {
		lb.HealthStatus = corev3.HealthStatus_HEALTHY
	}
	endpoint := lb.GetEndpoint()
	endpoint.Hostname = e.Hostname
	for _, ip := range e.AdditionalAddresses {
		additional := &endpointv3.Endpoint_AdditionalAddress{Address: address(mesh.Address{IP: ip})}
		endpoint.AdditionalAddresses = append(endpoint.AdditionalAddresses, additional)
	}
	return lb
}

func endpointMetadata(labels *mesh.Labels, priority int) *corev3.Metadata {
	if priority == 0 && labels == nil {
		return nil
	}
	byFilter := map[string]*structpb.Struct{}
	if priority > 0 {
		byFilter["envoy.transport_socket_match"] = priorityMatch(priority)
	}
	if labels != nil {
		byFilter["envoy.lb"] = subsetKeys(*labels)
	}
	return &corev3.Metadata{FilterMetadata: byFilter}
}

// subsetKeys is flat because Envoy's subset balancer reads only top-level keys.
func subsetKeys(labels mesh.Labels) *structpb.Struct {
	fields := map[string]*structpb.Value{
		"node": structpb.NewStringValue(labels.Node),
		"tags": stringList(labels.Tags),
	}
	for key, value := range labels.Meta {
		fields["meta."+key] = structpb.NewStringValue(value)
	}
	return &structpb.Struct{Fields: fields}
}

func singleEndpoint(cluster string, at *corev3.Address) *endpointv3.ClusterLoadAssignment {
	return &endpointv3.ClusterLoadAssignment{
		ClusterName: cluster,
		Endpoints:   []*endpointv3.LocalityLbEndpoints{{LbEndpoints: []*endpointv3.LbEndpoint{endpointAt(at)}}},
	}
}

func endpointAt(at *corev3.Address) *endpointv3.LbEndpoint {
	return &endpointv3.LbEndpoint{
		HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: &endpointv3.Endpoint{Address: at}},
	}
}
