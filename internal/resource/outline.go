package resource

import (
	"net"
	"slices"
	"strconv"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"
)

// Outline is what an operator sees at a glance of a listener, a cluster or its endpoints.
type Outline struct {
	ID
	// Address is a listener's.
	Address string
	// EndpointsName is set for a cluster whose endpoints are a resource of their own.
	EndpointsName string
	Endpoints     []EndpointOutline
}

// EndpointOutline is an address that a cluster dials.
type EndpointOutline struct {
	Address string `json:"address"`
	Healthy bool   `json:"healthy"`
}

// HasOutline reports whether OutlineOf knows the type.
func (t Type) HasOutline() bool { return t == Listener || t == Cluster || t == Endpoint }

// OutlineOf returns the zero Outline for any other message.
func OutlineOf(message proto.Message) Outline {
	switch m := message.(type) {
	case *listenerv3.Listener:
		return Outline{ID: ID{Listener, m.GetName()}, Address: addressText(m.GetAddress())}
	case *clusterv3.Cluster:
		outline := Outline{ID: ID{Cluster, m.GetName()}, Endpoints: endpointOutlines(m.GetLoadAssignment())}
		if names := endpointNames(m); len(names) > 0 {
			outline.EndpointsName = names[0]
		}
		return outline
	case *endpointv3.ClusterLoadAssignment:
		return Outline{ID: ID{Endpoint, m.GetClusterName()}, Endpoints: endpointOutlines(m)}
	}
	return Outline{}
}

func endpointOutlines(assignment *endpointv3.ClusterLoadAssignment) (outlines []EndpointOutline) {
	usable := []corev3.HealthStatus{corev3.HealthStatus_UNKNOWN, corev3.HealthStatus_HEALTHY}
	for _, group := range assignment.GetEndpoints() {
		for _, endpoint := range group.GetLbEndpoints() {
			outlines = append(outlines, EndpointOutline{
				Address: addressText(endpoint.GetEndpoint().GetAddress()),
				Healthy: slices.Contains(usable, endpoint.GetHealthStatus()),
			})
		}
	}
	return outlines
}

func addressText(address *corev3.Address) string {
	socket := address.GetSocketAddress()
	if socket == nil {
		return address.GetPipe().GetPath()
	}
	return net.JoinHostPort(socket.GetAddress(), strconv.Itoa(int(socket.GetPortValue())))
}
