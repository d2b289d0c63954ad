package translate

import (
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xds/xds/internal/mesh"
)

// WithoutADS returns a copy of a resource that fetches from the separate services all that it would fetch over ADS.
func WithoutADS(resource *anypb.Any, server mesh.ServerAccess) (*anypb.Any, error) {
	message, err := resource.UnmarshalNew()
	if err != nil {
		return nil, err
	}
	err = eachMessage(message, func(inner proto.Message) error {
		if source, ok := inner.(*corev3.ConfigSource); ok && source.GetAds() != nil {
			source.ConfigSourceSpecifier = &corev3.ConfigSource_ApiConfigSource{ApiConfigSource: serverAPI(server)}
		}
		return nil
	})
	return pack(message), err
}

func serverAPI(server mesh.ServerAccess) *corev3.ApiConfigSource {
	service := grpcService(server.Cluster)
	if server.Token != "" {
		service.InitialMetadata = []*corev3.HeaderValue{{Key: "x-consul-token", Value: string(server.Token)}}
	}
	config := &corev3.ApiConfigSource{
		ApiType:                   corev3.ApiConfigSource_DELTA_GRPC,
		TransportApiVersion:       corev3.ApiVersion_V3,
		GrpcServices:              []*corev3.GrpcService{service},
		SetNodeOnFirstMessageOnly: true,
	}
	if server.StateOfTheWorld {
		config.ApiType = corev3.ApiConfigSource_GRPC
	}
	return config
}
