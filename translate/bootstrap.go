package translate

import (
	"net/netip"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xds/xds/internal/mesh"
)

const serverCluster = "xds"

// Bootstrap returns the file that starts an Envoy. It has no stats_config: the tag expressions in Consul's make each
// cluster cost a hundred times the CPU.
func Bootstrap(b mesh.Bootstrap) *bootstrapv3.Bootstrap {
	// By default Envoy gives up after 15 s and reports itself ready, with nothing to serve.
	t := translator{FetchTimeout: new(time.Duration(0))}
	bootstrap := &bootstrapv3.Bootstrap{
		Node:             &corev3.Node{Id: b.NodeID, Cluster: b.Cluster, Metadata: nodeMetadata(b)},
		DynamicResources: &bootstrapv3.Bootstrap_DynamicResources{AdsConfig: adsConfig(b), CdsConfig: t.source()},
		StaticResources:  &bootstrapv3.Bootstrap_StaticResources{Clusters: []*clusterv3.Cluster{server(b)}},
	}
	if !b.Own {
		bootstrap.DynamicResources.LdsConfig = t.source()
	}
	if b.Admin.IsValid() {
		bootstrap.Admin = &bootstrapv3.Admin{Address: address(mesh.Address{IP: b.Admin})}
	}
	if b.GatewayAddress.IsValid() {
		gateway := mesh.Handler{
			StatPrefix: "gateway", Protocol: mesh.HTTP, Routes: mesh.OwnRoutes, Edge: true,
			Paths: mesh.PathRules{Normalize: true}, Upgrades: []string{"websocket"},
		}
		bootstrap.StaticResources.Listeners = []*listenerv3.Listener{{
			Name: "gateway", Address: address(mesh.Address{IP: b.GatewayAddress}),
			FilterChains: []*listenerv3.FilterChain{{Filters: []*listenerv3.Filter{t.handler(gateway)}}},
		}}
	}
	return bootstrap
}

func nodeMetadata(b mesh.Bootstrap) *structpb.Struct {
	if !b.Own {
		if b.ConsulNode == "" {
			return nil
		}
		return &structpb.Struct{Fields: map[string]*structpb.Value{"node_name": structpb.NewStringValue(b.ConsulNode)}}
	}
	own := map[string]*structpb.Value{}
	if b.Identity != "" {
		own["identity"] = structpb.NewStringValue(b.Identity)
	}
	if len(b.Services) > 0 {
		own["services"] = stringList(b.Services)
	}
	return &structpb.Struct{Fields: map[string]*structpb.Value{"xds": structpb.NewStructValue(&structpb.Struct{Fields: own})}}
}

func adsConfig(b mesh.Bootstrap) *corev3.ApiConfigSource {
	service := &corev3.GrpcService{
		TargetSpecifier: &corev3.GrpcService_EnvoyGrpc_{EnvoyGrpc: &corev3.GrpcService_EnvoyGrpc{ClusterName: serverCluster}},
	}
	if b.Token != "" {
		service.InitialMetadata = []*corev3.HeaderValue{{Key: "x-consul-token", Value: string(b.Token)}}
	}
	config := &corev3.ApiConfigSource{
		ApiType: corev3.ApiConfigSource_DELTA_GRPC, TransportApiVersion: corev3.ApiVersion_V3,
		GrpcServices: []*corev3.GrpcService{service}, SetNodeOnFirstMessageOnly: true,
	}
	if b.StateOfTheWorld {
		config.ApiType = corev3.ApiConfigSource_GRPC
	}
	return config
}

// server takes its certificates from files: a static cluster with secrets over ADS crashes Envoy at start.
func server(b mesh.Bootstrap) *clusterv3.Cluster {
	cluster := &clusterv3.Cluster{
		Name: serverCluster, LoadAssignment: singleEndpoint(serverCluster, hostAddress(b.ServerHost, b.ServerPort)),
		TypedExtensionProtocolOptions: http2Options(&corev3.Http2ProtocolOptions{ConnectionKeepalive: &corev3.KeepaliveSettings{
			Interval: durationpb.New(30 * time.Second), Timeout: durationpb.New(10 * time.Second),
		}}),
	}
	if b.ServerPath != "" {
		cluster.LoadAssignment = singleEndpoint(serverCluster, address(mesh.Address{Path: b.ServerPath}))
	} else if _, err := netip.ParseAddr(b.ServerHost); err != nil {
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STRICT_DNS}
		cluster.DnsLookupFamily = clusterv3.Cluster_V4_PREFERRED
	}
	if b.CAFile != "" {
		context := fileTLS(mesh.Origin{CAFile: b.CAFile, CertFile: b.CertFile, KeyFile: b.KeyFile, SNI: b.ServerName})
		context.CommonTlsContext.AlpnProtocols = []string{"h2"}
		cluster.TransportSocket = tlsSocket(context)
	}
	return cluster
}
