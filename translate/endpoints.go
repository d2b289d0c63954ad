package translate

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// failoverWhenNone is an overprovisioning factor so large that a level keeps all its traffic while it has any healthy
// endpoint. Envoy's default spills over as soon as 29% are down.
const failoverWhenNone = 1_000_000

// Endpoints returns the EDS resource of a cluster.
func Endpoints(e mesh.Endpoints) *endpointv3.ClusterLoadAssignment {
	assignment := &endpointv3.ClusterLoadAssignment{ClusterName: e.Name}
	for level, endpoints := range e.Levels {
		group := &endpointv3.LocalityLbEndpoints{Priority: uint32(level), LbEndpoints: make([]*endpointv3.LbEndpoint, len(endpoints))}
		for i, endpoint := range endpoints {
			group.LbEndpoints[i] = lbEndpoint(endpoint, level)
		}
		assignment.Endpoints = append(assignment.Endpoints, group)
	}
	if e.Revoke != nil {
		// These are a terminating gateway's endpoints: one level, and no other metadata.
		addRevocation(assignment, *e.Revoke)
	}
	if len(e.Levels) > 1 {
		assignment.Policy = &endpointv3.ClusterLoadAssignment_Policy{OverprovisioningFactor: wrapperspb.UInt32(failoverWhenNone)}
	}
	return assignment
}

func lbEndpoint(e mesh.Endpoint, level int) *endpointv3.LbEndpoint {
	endpoint := &endpointv3.Endpoint{Address: address(e.Address), Hostname: e.Hostname}
	for _, fallback := range e.Fallbacks {
		endpoint.AdditionalAddresses = append(endpoint.AdditionalAddresses,
			&endpointv3.Endpoint_AdditionalAddress{Address: address(mesh.Address{IP: fallback})})
	}
	lb := &endpointv3.LbEndpoint{
		HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: endpoint},
		HealthStatus:   corev3.HealthStatus_UNHEALTHY, LoadBalancingWeight: wrapperspb.UInt32(e.Weight),
	}
	if e.Healthy {
		lb.HealthStatus = corev3.HealthStatus_HEALTHY
	}
	if level > 0 || e.Labels != nil {
		lb.Metadata = &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{}}
	}
	if level > 0 {
		lb.Metadata.FilterMetadata["envoy.transport_socket_match"] = levelMatch(level)
	}
	if e.Labels != nil {
		lb.Metadata.FilterMetadata["envoy.lb"] = labels(*e.Labels)
	}
	return lb
}

// labels is flat because Envoy's subset balancer reads only top-level keys.
func labels(l mesh.Labels) *structpb.Struct {
	fields := map[string]*structpb.Value{"node": structpb.NewStringValue(l.Node), "tags": stringList(l.Tags)}
	for key, value := range l.Meta {
		fields["meta."+key] = structpb.NewStringValue(value)
	}
	return &structpb.Struct{Fields: fields}
}

func stringList(items []string) *structpb.Value {
	list := &structpb.ListValue{}
	for _, item := range items {
		list.Values = append(list.Values, structpb.NewStringValue(item))
	}
	return structpb.NewListValue(list)
}
