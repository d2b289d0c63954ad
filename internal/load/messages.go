package load

import "google.golang.org/protobuf/proto"

// Type is the URL of a resource type.
type Type string

// The types that a sidecar uses.
const (
	Cluster   Type = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	Endpoint  Type = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"
	Secret    Type = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret"
	Listener  Type = "type.googleapis.com/envoy.config.listener.v3.Listener"
	Route     Type = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"
	Extension Type = "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig"
)

// Request is a request of either variant.
type Request struct {
	Type Type
	// Names is the whole subscription in the state of the world, and what to add to it in delta.
	Names []string
	Nonce string
	// Reject makes the request a NACK, with this reason.
	Reject string
	// Version is for the state of the world only.
	Version string
	// Unsubscribe and Held, the initial versions, are for delta only.
	Unsubscribe []string
	Held        map[string]string
}

// Response is a response of either variant.
type Response struct {
	Type      Type
	Nonce     string
	Version   string
	Resources []Resource
	Removed   []string
}

// Resource is a decoded and validated resource.
type Resource struct {
	Name string
	// Version is the server's in delta. The state of the world has none, so there it is a hash of the bytes.
	Version string
	Message proto.Message
	// needs holds what a cluster or listener refers to.
	needs []reference
}
