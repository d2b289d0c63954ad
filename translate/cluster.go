package translate

import (
	"strconv"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xds/xds/internal/mesh"
)

func (t translator) clusters(c mesh.Cluster) []proto.Message {
	if custom := t.customClusters(c); custom != nil {
		return custom
	}
	cluster := &clusterv3.Cluster{
		Name: c.Name, ConnectTimeout: positiveDuration(c.ConnectTimeout), CircuitBreakers: circuitBreakers(c.Limits),
	}
	switch {
	case c.OriginalDestination:
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_ORIGINAL_DST}
		cluster.LbPolicy = clusterv3.Cluster_CLUSTER_PROVIDED
	case c.Static != nil:
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STATIC}
		cluster.LoadAssignment = singleEndpoint(c.Name, address(*c.Static))
	default:
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS}
		cluster.EdsClusterConfig = &clusterv3.Cluster_EdsClusterConfig{EdsConfig: t.source()}
		// In its panic mode Envoy would call the instances that Consul calls critical.
		cluster.CommonLbConfig = &clusterv3.Cluster_CommonLbConfig{HealthyPanicThreshold: &typev3.Percent{}}
		balance(cluster, c.Balancer)
		if len(c.Peers) > 0 || c.Outliers != nil {
			cluster.OutlierDetection = outlierDetection(c.Outliers)
		}
	}
	if c.Protocol.IsHTTP2() {
		cluster.TypedExtensionProtocolOptions = http2Options(&corev3.Http2ProtocolOptions{AllowConnect: true})
	}
	if k := c.Keepalive; k != nil {
		cluster.UpstreamConnectionOptions = &clusterv3.UpstreamConnectionOptions{TcpKeepalive: &corev3.TcpKeepalive{
			KeepaliveTime: positiveUint32(k.IdleSeconds), KeepaliveInterval: positiveUint32(k.IntervalSeconds),
			KeepaliveProbes: positiveUint32(k.Probes),
		}}
	}
	if c.Origin != nil {
		cluster.TransportSocket = tlsSocket(fileTLS(*c.Origin))
	}
	secure(cluster, c)
	return []proto.Message{cluster}
}

// secure gives each failover level its own SNI and SPIFFE ID, chosen by the level in an endpoint's metadata.
func secure(cluster *clusterv3.Cluster, c mesh.Cluster) {
	if len(c.Peers) == 0 {
		return
	}
	cluster.TransportSocket, cluster.TransportSocketMatches, cluster.TransportSocketMatcher = clientTLS(c.TLS, c.Peers[0]), nil, nil
	for level := 1; level < len(c.Peers); level++ {
		cluster.TransportSocketMatches = append(cluster.TransportSocketMatches, &clusterv3.Cluster_TransportSocketMatch{
			Name: "failover_" + strconv.Itoa(level), Match: levelMatch(level), TransportSocket: clientTLS(c.TLS, c.Peers[level]),
		})
	}
}

func levelMatch(level int) *structpb.Struct {
	return &structpb.Struct{Fields: map[string]*structpb.Value{"failover": structpb.NewStringValue(strconv.Itoa(level))}}
}

func http2Options(options *corev3.Http2ProtocolOptions) map[string]*anypb.Any {
	return map[string]*anypb.Any{"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": pack(&httpv3.HttpProtocolOptions{
		UpstreamProtocolOptions: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_{
			ExplicitHttpConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig{
				ProtocolConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{Http2ProtocolOptions: options},
			},
		},
	})}
}

func singleEndpoint(cluster string, at *corev3.Address) *endpointv3.ClusterLoadAssignment {
	return &endpointv3.ClusterLoadAssignment{ClusterName: cluster, Endpoints: []*endpointv3.LocalityLbEndpoints{{
		LbEndpoints: []*endpointv3.LbEndpoint{{
			HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: &endpointv3.Endpoint{Address: at}},
		}},
	}}}
}

func circuitBreakers(l mesh.Limits) *clusterv3.CircuitBreakers {
	if l == (mesh.Limits{}) {
		return nil
	}
	return &clusterv3.CircuitBreakers{Thresholds: []*clusterv3.CircuitBreakers_Thresholds{{
		MaxConnections: positiveUint32(l.Connections), MaxPendingRequests: positiveUint32(l.PendingRequests),
		MaxRequests: positiveUint32(l.Requests),
	}}}
}

// outlierDetection is on with Envoy's defaults when nothing is set, as in Consul.
func outlierDetection(o *mesh.Outliers) *clusterv3.OutlierDetection {
	if o == nil {
		return &clusterv3.OutlierDetection{}
	}
	return &clusterv3.OutlierDetection{
		Interval: positiveDuration(o.Interval), BaseEjectionTime: positiveDuration(o.BaseEjection),
		Consecutive_5Xx: positiveUint32(o.Failures), EnforcingConsecutive_5Xx: optionalUint32(o.Enforcing),
		ConsecutiveGatewayFailure:          positiveUint32(o.GatewayFailures),
		EnforcingConsecutiveGatewayFailure: optionalUint32(o.EnforcingGateway),
		MaxEjectionPercent:                 optionalUint32(o.MaxEjectionPercent),
	}
}

func balance(cluster *clusterv3.Cluster, b mesh.Balancer) {
	cluster.LbPolicy = clusterv3.Cluster_LbPolicy(clusterv3.Cluster_LbPolicy_value[strings.ToUpper(b.Policy)])
	if cluster.LbPolicy == clusterv3.Cluster_LEAST_REQUEST && b.Choices > 0 {
		cluster.LbConfig = &clusterv3.Cluster_LeastRequestLbConfig_{
			LeastRequestLbConfig: &clusterv3.Cluster_LeastRequestLbConfig{ChoiceCount: positiveUint32(b.Choices)},
		}
	}
	if cluster.LbPolicy == clusterv3.Cluster_RING_HASH && b.MinRing+b.MaxRing > 0 {
		cluster.LbConfig = &clusterv3.Cluster_RingHashLbConfig_{RingHashLbConfig: &clusterv3.Cluster_RingHashLbConfig{
			MinimumRingSize: positiveUint64(b.MinRing), MaximumRingSize: positiveUint64(b.MaxRing),
		}}
	}
}
