package translate

import (
	"net/http"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"

	"github.com/xds/xds/internal/mesh"
)

// setHealthCheck has Envoy probe a cluster's endpoints, if the cluster asks for that.
func setHealthCheck(cluster *clusterv3.Cluster, c mesh.Cluster) {
	if c.HealthCheck == nil {
		return
	}
	check := &corev3.HealthCheck{
		Interval: positiveDuration(c.HealthCheck.Interval),
		// By default a cluster that has had no call yet is checked once a minute.
		NoTrafficInterval:  positiveDuration(c.HealthCheck.Interval),
		Timeout:            positiveDuration(c.HealthCheck.Timeout),
		UnhealthyThreshold: positiveUint32(c.HealthCheck.Failures),
		HealthyThreshold:   positiveUint32(c.HealthCheck.Successes),
	}
	switch {
	case c.HealthCheck.GRPC:
		check.HealthChecker = &corev3.HealthCheck_GrpcHealthCheck_{GrpcHealthCheck: &corev3.HealthCheck_GrpcHealthCheck{}}
	case c.HealthCheck.Path != "":
		check.HealthChecker = &corev3.HealthCheck_HttpHealthCheck_{HttpHealthCheck: httpHealthCheck(c)}
	default:
		check.HealthChecker = &corev3.HealthCheck_TcpHealthCheck_{TcpHealthCheck: &corev3.HealthCheck_TcpHealthCheck{}}
	}
	cluster.HealthChecks = []*corev3.HealthCheck{check}
	// Otherwise an instance that Consul has dropped would get calls for as long as it passes.
	cluster.IgnoreHealthOnHostRemoval = true
}

// httpHealthCheck passes on any 2xx, as Consul's checks do.
func httpHealthCheck(c mesh.Cluster) *corev3.HealthCheck_HttpHealthCheck {
	check := &corev3.HealthCheck_HttpHealthCheck{
		Path:             c.HealthCheck.Path,
		Host:             c.HealthCheck.Host,
		ExpectedStatuses: []*typev3.Int64Range{{Start: http.StatusOK, End: http.StatusMultipleChoices}},
	}
	if c.Protocol.IsHTTP2() {
		check.CodecClientType = typev3.CodecClientType_HTTP2
	}
	return check
}
