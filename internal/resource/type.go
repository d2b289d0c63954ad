package resource

import resourcev3 "github.com/envoyproxy/go-control-plane/pkg/resource/v3"

// Type is a kind of xDS resource.
type Type int

// The types, in the order in which a change must reach Envoy.
const (
	Cluster Type = iota
	Endpoint
	Secret
	Listener
	Extension
	Route
	NumTypes = iota
)

// URL returns the type's URL in the xDS protocol.
func (t Type) URL() string {
	return [NumTypes]string{
		Cluster:   resourcev3.ClusterType,
		Endpoint:  resourcev3.EndpointType,
		Secret:    resourcev3.SecretType,
		Listener:  resourcev3.ListenerType,
		Extension: resourcev3.ExtensionConfigType,
		Route:     resourcev3.RouteType,
	}[t]
}

// String returns the type's name in metrics and JSON.
func (t Type) String() string {
	return [NumTypes]string{
		Cluster:   "cluster",
		Endpoint:  "endpoint",
		Secret:    "secret",
		Listener:  "listener",
		Extension: "extension",
		Route:     "route",
	}[t]
}

// TypeOf returns the Type with a URL.
func TypeOf[T string | []byte](url T) (Type, bool) {
	for t := range Type(NumTypes) {
		if t.URL() == string(url) {
			return t, true
		}
	}
	return 0, false
}
