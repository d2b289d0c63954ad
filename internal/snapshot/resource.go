package snapshot

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/cespare/xxhash/v2"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xds/xds/internal/translate"
)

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
		resource.ClusterType, resource.EndpointType, resource.SecretType,
		resource.ListenerType, resource.ExtensionConfigType, resource.RouteType,
	}[t]
}

func (t Type) String() string {
	return [NumTypes]string{"cluster", "endpoint", "secret", "listener", "extension", "route"}[t]
}

// TypeOf returns the Type with a URL.
func TypeOf(url string) (Type, bool) {
	for t := range Type(NumTypes) {
		if t.URL() == url {
			return t, true
		}
	}
	return 0, false
}

// Resource is an xDS resource, validated and marshalled once. It is shared, and must not be changed.
type Resource struct {
	Type Type
	Name string
	// Hash is of the content alone, so every replica gives a resource the same Version.
	Hash    uint64
	Version string
	Body    *anypb.Any
	// Delta is the resource as the delta variant sends it.
	Delta *discoveryv3.Resource
	// Needs names the endpoints of a cluster, or the route tables of a listener.
	Needs []string
	// Lazy and Urgent are those of its translate.Part, and Partial that of its mesh.Endpoints.
	Lazy, Urgent, Partial bool
	// HasFallback is set when Node.Rejected can replace the resource.
	HasFallback bool

	decode  sync.Once
	message proto.Message
}

// NewResource validates and marshals a message.
func NewResource(message proto.Message) (*Resource, error) {
	r := &Resource{Body: &anypb.Any{}}
	validate := translate.Validate
	switch m := message.(type) {
	case *clusterv3.Cluster:
		r.Type, r.Name = Cluster, m.GetName()
		if eds := m.GetEdsClusterConfig(); eds != nil {
			r.Needs = []string{cmp.Or(eds.GetServiceName(), r.Name)}
		}
	case *endpointv3.ClusterLoadAssignment:
		// This is the hot path, and it holds no Any to open.
		r.Type, r.Name, validate = Endpoint, m.GetClusterName(), func(proto.Message) error { return m.Validate() }
	case *tlsv3.Secret:
		r.Type, r.Name = Secret, m.GetName()
	case *listenerv3.Listener:
		r.Type, r.Name, r.Needs = Listener, m.GetName(), routeNames(m)
	case *corev3.TypedExtensionConfig:
		r.Type, r.Name = Extension, m.GetName()
	case *routev3.RouteConfiguration:
		r.Type, r.Name = Route, m.GetName()
	default:
		return nil, fmt.Errorf("%T is not an xDS resource", message)
	}
	err := validate(message)
	if err == nil {
		err = anypb.MarshalFrom(r.Body, message, proto.MarshalOptions{Deterministic: true})
	}
	if err != nil {
		return nil, fmt.Errorf("%s %q: %w", r.Type, r.Name, err)
	}
	r.Hash = xxhash.Sum64(r.Body.GetValue())
	r.Version = strconv.FormatUint(r.Hash, 16)
	r.Delta = &discoveryv3.Resource{Name: r.Name, Version: r.Version, Resource: r.Body}
	return r, nil
}

// Message returns the resource as a protobuf message, which is shared too.
func (r *Resource) Message() proto.Message {
	r.decode.Do(func() { r.message, _ = r.Body.UnmarshalNew() }) // NewResource marshalled it
	return r.message
}

func routeNames(listener *listenerv3.Listener) (names []string) {
	for _, chain := range append(slices.Clip(listener.GetFilterChains()), listener.GetDefaultFilterChain()) {
		for _, filter := range chain.GetFilters() {
			if manager := (&hcmv3.HttpConnectionManager{}); filter.GetTypedConfig().MessageIs(manager) {
				if filter.GetTypedConfig().UnmarshalTo(manager) == nil && manager.GetRds().GetConfigSource().GetAds() != nil {
					names = append(names, manager.GetRds().GetRouteConfigName())
				}
			}
		}
	}
	return names
}
