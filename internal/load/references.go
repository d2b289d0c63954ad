package load

import (
	"cmp"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// reference names a resource that another needs.
type reference struct {
	typ  Type
	name string
}

// references returns what a cluster or listener needs over ADS.
func references(resource proto.Message) (found []reference) {
	if resource == nil {
		return nil
	}
	add := func(t Type, name string, source *corev3.ConfigSource) {
		if source.GetAds() != nil {
			found = append(found, reference{t, name})
		}
	}
	// Range also opens each Any of a known type. It fails only if the callback does.
	_ = protorange.Range(resource.ProtoReflect(), func(path protopath.Values) error {
		message, ok := path.Index(-1).Value.Interface().(protoreflect.Message)
		if !ok {
			return nil
		}
		switch m := message.Interface().(type) {
		case *clusterv3.Cluster:
			eds := m.GetEdsClusterConfig()
			add(Endpoint, cmp.Or(eds.GetServiceName(), m.GetName()), eds.GetEdsConfig())
		case *tlsv3.SdsSecretConfig:
			add(Secret, m.GetName(), m.GetSdsConfig())
		case *hcmv3.Rds:
			add(Route, m.GetRouteConfigName(), m.GetConfigSource())
		case *hcmv3.HttpFilter:
			add(Extension, m.GetName(), m.GetConfigDiscovery().GetConfigSource())
		case *listenerv3.Filter:
			add(Extension, m.GetName(), m.GetConfigDiscovery().GetConfigSource())
		}
		return nil
	})
	return found
}
