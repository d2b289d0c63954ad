package translate

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// This file has the small values that all kinds of resource use.

// adsSource is the source of secrets and intentions. Envoy shares a secret only among users with an equal source.
func adsSource() *corev3.ConfigSource {
	return &corev3.ConfigSource{
		ResourceApiVersion:    corev3.ApiVersion_V3,
		ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}},
	}
}

// timedSource is the source of endpoints and routes, for which Envoy waits as long as the proxy's config says.
func (t translator) timedSource() *corev3.ConfigSource {
	source := adsSource()
	source.InitialFetchTimeout = optionalDuration(t.fetchTimeout)
	return source
}

func grpcService(cluster string) *corev3.GrpcService {
	return &corev3.GrpcService{
		TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: cluster}},
	}
}

func httpURI(download mesh.Download) *corev3.HttpUri {
	return &corev3.HttpUri{
		Uri:              download.URI,
		HttpUpstreamType: &corev3.HttpUri_Cluster{Cluster: download.Cluster},
		Timeout:          positiveDuration(download.Timeout),
	}
}

func retries(r *mesh.Retries) *corev3.RetryPolicy {
	if r == nil {
		return nil
	}
	policy := &corev3.RetryPolicy{NumRetries: optionalUint32(r.Count)}
	if r.BaseInterval > 0 || r.MaxInterval > 0 {
		// Envoy needs a base, and one that is not above the maximum.
		base := cmp.Or(max(r.BaseInterval, 0), time.Second)
		if r.MaxInterval > 0 {
			base = min(base, r.MaxInterval)
		}
		policy.RetryBackOff = &corev3.BackoffStrategy{
			BaseInterval: positiveDuration(base),
			MaxInterval:  positiveDuration(r.MaxInterval),
		}
	}
	return policy
}

// pack marshals deterministically, since a resource's version is the hash of its bytes. A message that does not
// marshal becomes an Any without a type, which resource.Validate refuses.
func pack(message proto.Message) *anypb.Any {
	packed := &anypb.Any{}
	if err := anypb.MarshalFrom(packed, message, proto.MarshalOptions{Deterministic: true}); err != nil {
		return &anypb.Any{}
	}
	return packed
}

func extension(name string, config proto.Message) *corev3.TypedExtensionConfig {
	return &corev3.TypedExtensionConfig{Name: name, TypedConfig: pack(config)}
}

func address(a mesh.Address) *corev3.Address {
	if a.Path != "" {
		return &corev3.Address{Address: &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: a.Path, Mode: a.Mode}}}
	}
	return hostAddress(a.IP.Addr().String(), a.IP.Port())
}

func hostAddress(host string, port uint16) *corev3.Address {
	return &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address:       host,
		PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(port)},
	}}}
}

func inlineText(text string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_InlineString{InlineString: text}}
}

func file(path string) *corev3.DataSource {
	return &corev3.DataSource{Specifier: &corev3.DataSource_Filename{Filename: path}}
}

func stringList(items []string) *structpb.Value {
	list := &structpb.ListValue{}
	for _, item := range items {
		list.Values = append(list.Values, structpb.NewStringValue(item))
	}
	return structpb.NewListValue(list)
}

func optionalDuration(d *time.Duration) *durationpb.Duration {
	if d == nil {
		return nil
	}
	return durationpb.New(*d)
}

// positiveDuration leaves zero to Envoy's default. Envoy refuses less than a millisecond in most places.
func positiveDuration(d time.Duration) *durationpb.Duration {
	if d <= 0 {
		return nil
	}
	return durationpb.New(max(d, time.Millisecond))
}

func optionalUint32(n *uint32) *wrapperspb.UInt32Value {
	if n == nil {
		return nil
	}
	return wrapperspb.UInt32(*n)
}

// positiveUint32 leaves zero to Envoy's default.
func positiveUint32(n uint32) *wrapperspb.UInt32Value {
	if n == 0 {
		return nil
	}
	return wrapperspb.UInt32(n)
}

func positiveUint64(n uint64) *wrapperspb.UInt64Value {
	if n == 0 {
		return nil
	}
	return wrapperspb.UInt64(n)
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
