package translate

import (
	"strconv"
	"strings"
	"time"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	aggregatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	httpv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xds/xds/internal/mesh"
)

// clusters returns one cluster, or two for an override with a name of its own.
func (t translator) clusters(c mesh.Cluster) []proto.Message {
	if c.Override.IsZero() {
		return []proto.Message{patched(t.ourCluster(c), mesh.PatchedCluster, c.Patches, t.problems)}
	}
	if custom := t.customCluster(c); custom != nil {
		return underBothNames(patched(custom, mesh.PatchedCluster, c.Patches, t.problems), c)
	}
	return t.clusterSubstitutes(rejectedCluster{c})
}

// rejectedCluster is one whose override or TLS files cannot be used.
type rejectedCluster struct{ cluster mesh.Cluster }

func mustDeny(c mesh.Cluster) bool { return c.Override.Restricts || c.FileTLS != nil }

// clusterSubstitutes has no endpoints where calls would otherwise go out in the clear.
func (t translator) clusterSubstitutes(rejected rejectedCluster) []proto.Message {
	c := rejected.cluster
	if mustDeny(c) {
		return underBothNames(&clusterv3.Cluster{Name: c.Name}, c)
	}
	return underBothNames(t.ourCluster(c), c)
}

func (t translator) ourCluster(c mesh.Cluster) *clusterv3.Cluster {
	if len(c.Members) > 0 {
		return aggregateCluster(c)
	}
	cluster := &clusterv3.Cluster{
		Name:                      c.Name,
		ConnectTimeout:            positiveDuration(c.ConnectTimeout),
		CircuitBreakers:           circuitBreakers(c.Limits),
		UpstreamConnectionOptions: connectionOptions(c.Keepalive),
	}
	switch {
	case c.OriginalDestination:
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_ORIGINAL_DST}
		cluster.LbPolicy = clusterv3.Cluster_CLUSTER_PROVIDED
	case c.Static != nil:
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STATIC}
		cluster.LoadAssignment = singleEndpoint(c.Name, address(*c.Static))
	case c.DNS != nil:
		resolveInEnvoy(cluster, *c.DNS)
		cluster.OutlierDetection = outlierDetection(c)
		setLoadBalancer(cluster, c.LoadBalancer)
	default:
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_EDS}
		cluster.EdsClusterConfig = &clusterv3.Cluster_EdsClusterConfig{EdsConfig: t.timedSource()}
		// In its panic mode Envoy would call the instances that Consul calls critical.
		cluster.CommonLbConfig = &clusterv3.Cluster_CommonLbConfig{HealthyPanicThreshold: &typev3.Percent{}}
		if c.EjectedAsLastResort {
			cluster.CommonLbConfig.HealthyPanicThreshold.Value = 1
		}
		cluster.OutlierDetection = outlierDetection(c)
		setLoadBalancer(cluster, c.LoadBalancer)
		setHealthCheck(cluster, c)
	}
	if c.Protocol.IsHTTP2() {
		cluster.TypedExtensionProtocolOptions = http2Options(&corev3.Http2ProtocolOptions{AllowConnect: true})
	}
	if c.FileTLS != nil {
		cluster.TransportSocket = tlsSocket(fileTLS(*c.FileTLS))
	}
	setMutualTLS(cluster, c)
	return cluster
}

func aggregateCluster(c mesh.Cluster) *clusterv3.Cluster {
	return &clusterv3.Cluster{
		Name:           c.Name,
		ConnectTimeout: positiveDuration(c.ConnectTimeout),
		LbPolicy:       clusterv3.Cluster_CLUSTER_PROVIDED,
		ClusterDiscoveryType: &clusterv3.Cluster_ClusterType{ClusterType: &clusterv3.Cluster_CustomClusterType{
			Name:        "envoy.clusters.aggregate",
			TypedConfig: pack(&aggregatev3.ClusterConfig{Clusters: c.Members}),
		}},
	}
}

func resolveInEnvoy(cluster *clusterv3.Cluster, dns mesh.DNSEndpoints) {
	const consulsRefreshRate = 10 * time.Second
	cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STRICT_DNS}
	if dns.Logical {
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_LOGICAL_DNS}
	}
	cluster.DnsLookupFamily = clusterv3.Cluster_V4_PREFERRED
	cluster.DnsRefreshRate = positiveDuration(consulsRefreshRate) //nolint:staticcheck // classic Envoy has no other field
	group := &endpointv3.LocalityLbEndpoints{}
	for _, host := range dns.Hosts {
		endpoint := endpointAt(hostAddress(host.Host, host.Port))
		endpoint.HealthStatus = corev3.HealthStatus_HEALTHY
		endpoint.LoadBalancingWeight = positiveUint32(host.Weight)
		group.LbEndpoints = append(group.LbEndpoints, endpoint)
	}
	cluster.LoadAssignment = &endpointv3.ClusterLoadAssignment{
		ClusterName: cluster.GetName(),
		Endpoints:   []*endpointv3.LocalityLbEndpoints{group},
	}
}

// setMutualTLS replaces all transport sockets of a mesh cluster. Each failover priority has its own SNI and SPIFFE ID,
// chosen by the priority in an endpoint's metadata.
func setMutualTLS(cluster *clusterv3.Cluster, c mesh.Cluster) {
	if len(c.Servers) == 0 {
		return
	}
	cluster.TransportSocket = clientTLS(c, c.Servers[0])
	cluster.TransportSocketMatcher = nil
	cluster.TransportSocketMatches = nil
	for priority := 1; priority < len(c.Servers); priority++ {
		cluster.TransportSocketMatches = append(cluster.TransportSocketMatches, &clusterv3.Cluster_TransportSocketMatch{
			Name:            "failover_" + strconv.Itoa(priority),
			Match:           priorityMatch(priority),
			TransportSocket: clientTLS(c, c.Servers[priority]),
		})
	}
}

func priorityMatch(priority int) *structpb.Struct {
	return &structpb.Struct{
		Fields: map[string]*structpb.Value{"failover": structpb.NewStringValue(strconv.Itoa(priority))},
	}
}

func http2Options(options *corev3.Http2ProtocolOptions) map[string]*anypb.Any {
	explicit := &httpv3.HttpProtocolOptions_ExplicitHttpConfig{
		ProtocolConfig: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_Http2ProtocolOptions{
			Http2ProtocolOptions: options,
		},
	}
	return map[string]*anypb.Any{
		"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": pack(&httpv3.HttpProtocolOptions{
			UpstreamProtocolOptions: &httpv3.HttpProtocolOptions_ExplicitHttpConfig_{ExplicitHttpConfig: explicit},
		}),
	}
}

func connectionOptions(k *mesh.Keepalive) *clusterv3.UpstreamConnectionOptions {
	if k == nil {
		return nil
	}
	return &clusterv3.UpstreamConnectionOptions{TcpKeepalive: &corev3.TcpKeepalive{
		KeepaliveTime:     positiveUint32(k.IdleSeconds),
		KeepaliveInterval: positiveUint32(k.IntervalSeconds),
		KeepaliveProbes:   positiveUint32(k.Probes),
	}}
}

func circuitBreakers(limits mesh.Limits) *clusterv3.CircuitBreakers {
	if limits == (mesh.Limits{}) {
		return nil
	}
	return &clusterv3.CircuitBreakers{Thresholds: []*clusterv3.CircuitBreakers_Thresholds{{
		MaxConnections:     positiveUint32(limits.Connections),
		MaxPendingRequests: positiveUint32(limits.PendingRequests),
		MaxRequests:        positiveUint32(limits.Requests),
		MaxRetries:         positiveUint32(limits.Retries),
	}}}
}

// outlierDetection is on for a mesh cluster even when nothing is set, with Envoy's defaults, as in Consul.
func outlierDetection(c mesh.Cluster) *clusterv3.OutlierDetection {
	o := c.OutlierDetection
	switch {
	case o == nil && len(c.Servers) == 0:
		return nil
	case o == nil:
		return &clusterv3.OutlierDetection{}
	}
	return &clusterv3.OutlierDetection{
		Interval:                           positiveDuration(o.Interval),
		BaseEjectionTime:                   positiveDuration(o.BaseEjection),
		Consecutive_5Xx:                    positiveUint32(o.Failures),
		EnforcingConsecutive_5Xx:           optionalUint32(o.Enforcing),
		ConsecutiveGatewayFailure:          positiveUint32(o.GatewayFailures),
		EnforcingConsecutiveGatewayFailure: optionalUint32(o.EnforcingGateway),
		MaxEjectionPercent:                 optionalUint32(o.MaxEjectionPercent),
	}
}

func setLoadBalancer(cluster *clusterv3.Cluster, lb mesh.LoadBalancer) {
	cluster.LbPolicy = clusterv3.Cluster_LbPolicy(clusterv3.Cluster_LbPolicy_value[strings.ToUpper(lb.Policy)])
	if cluster.LbPolicy == clusterv3.Cluster_LEAST_REQUEST && lb.Choices > 0 {
		cluster.LbConfig = &clusterv3.Cluster_LeastRequestLbConfig_{
			LeastRequestLbConfig: &clusterv3.Cluster_LeastRequestLbConfig{ChoiceCount: positiveUint32(lb.Choices)},
		}
	}
	if cluster.LbPolicy == clusterv3.Cluster_RING_HASH && lb.MinRing+lb.MaxRing > 0 {
		cluster.LbConfig = &clusterv3.Cluster_RingHashLbConfig_{RingHashLbConfig: &clusterv3.Cluster_RingHashLbConfig{
			MinimumRingSize: positiveUint64(lb.MinRing),
			MaximumRingSize: positiveUint64(lb.MaxRing),
		}}
	}
}
