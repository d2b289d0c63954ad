package translate

import (
	"cmp"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	grpcbridgev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_http1_bridge/v3"
	grpcstatsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_stats/v3"
	ondemandv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/on_demand/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	matcherv3 "github.com/envoyproxy/go-control-plane/envoy/type/matcher/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// configureManager always takes the routes over RDS, so that a change of routes cuts no connection.
func (t translator) configureManager(manager *hcmv3.HttpConnectionManager, router mesh.HTTPRouter) {
	manager.StatPrefix = router.StatPrefix
	manager.RouteSpecifier = t.rds(router.Routes)
	manager.AccessLog = append(manager.AccessLog, t.accessLog(router.AccessLog)...)
	manager.Tracing = t.tracing(router.Tracing)
	manager.MaxRequestHeadersKb = positiveUint32(router.MaxHeadersKB)
	manager.Http2ProtocolOptions = &corev3.Http2ProtocolOptions{AllowConnect: len(router.Upgrades) > 0}
	for _, upgrade := range router.Upgrades {
		manager.UpgradeConfigs = append(manager.UpgradeConfigs, &hcmv3.HttpConnectionManager_UpgradeConfig{
			UpgradeType: upgrade,
		})
	}
	normalize(manager, router.Normalization)
	manager.HttpProtocolOptions = t.lenientHTTP1()
	if front := router.Front; front != nil {
		manager.StripTrailingHostDot = true
		manager.ServerName = front.ServerName
		if front.HidesServer {
			// The route tables remove the one that comes from the mesh.
			manager.ServerHeaderTransformation = hcmv3.HttpConnectionManager_PASS_THROUGH
		}
		if front.Edge || front.TrustedHops > 0 {
			manager.UseRemoteAddress = wrapperspb.Bool(true)
			manager.XffNumTrustedHops = front.TrustedHops
			manager.PreserveExternalRequestId = !front.Edge
			manager.SkipXffAppend = !front.AppendsPeer
		}
	}
}

// lenientHTTP1 serves two kinds of request that Envoy would refuse: HTTP/1.0, which nginx sends, and the offer to
// switch to TLS, which Apache's Java client adds. The offer is removed, and never taken up.
func (t translator) lenientHTTP1() *corev3.Http1ProtocolOptions {
	options := &corev3.Http1ProtocolOptions{AcceptHttp_10: true, DefaultHostForHttp_10: "localhost"}
	if t.profile != mesh.ClassicEnvoy {
		options.IgnoreHttp_11Upgrade = []*matcherv3.StringMatcher{
			stringMatcher(mesh.ValueMatch{Prefix: "TLS/", IgnoreCase: true}),
		}
	}
	return options
}

func (t translator) rds(table string) *hcmv3.HttpConnectionManager_Rds {
	return &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: table, ConfigSource: t.timedSource()}}
}

// normalize only ever adds to what a manager does, which may be a user's.
func normalize(manager *hcmv3.HttpConnectionManager, n mesh.Normalization) {
	if n.Path {
		manager.NormalizePath = wrapperspb.Bool(true)
	}
	if n.MergeSlashes {
		manager.MergeSlashes = true
	}
	if action, ok := hcmv3.HttpConnectionManager_PathWithEscapedSlashesAction_value[n.EscapedSlashes]; ok {
		manager.PathWithEscapedSlashesAction = hcmv3.HttpConnectionManager_PathWithEscapedSlashesAction(action)
	}
	if action, ok := corev3.HttpProtocolOptions_HeadersWithUnderscoresAction_value[n.Underscores]; ok {
		options := cmp.Or(manager.GetCommonHttpProtocolOptions(), &corev3.HttpProtocolOptions{})
		options.HeadersWithUnderscoresAction = corev3.HttpProtocolOptions_HeadersWithUnderscoresAction(action)
		manager.CommonHttpProtocolOptions = options
	}
}

// tracing starts no traces by default, as in Consul: a sidecar only joins those that the app started.
func (t translator) tracing(override mesh.Override) *hcmv3.HttpConnectionManager_Tracing {
	custom := &hcmv3.HttpConnectionManager_Tracing{}
	if !override.IsZero() && t.decode(override, custom) {
		return custom
	}
	return &hcmv3.HttpConnectionManager_Tracing{RandomSampling: &typev3.Percent{}}
}

func forwardClientCert(manager *hcmv3.HttpConnectionManager, filter mesh.ForwardClientCert) {
	manager.ForwardClientCertDetails = hcmv3.HttpConnectionManager_APPEND_FORWARD
	if filter.Replace {
		manager.ForwardClientCertDetails = hcmv3.HttpConnectionManager_SANITIZE_SET
	}
	manager.SetCurrentClientCertDetails = &hcmv3.HttpConnectionManager_SetCurrentClientCertDetails{
		Subject: wrapperspb.Bool(true),
		Cert:    true,
		Chain:   true,
		Uri:     true,
		// Behind a mesh gateway, the rules need the URI to be the last field.
		Dns: !filter.Replace,
	}
}

func onDemandClusters() *hcmv3.HttpFilter {
	return httpFilter("envoy.filters.http.on_demand", &ondemandv3.OnDemand{
		Odcds: &ondemandv3.OnDemandCds{Source: adsSource(), Timeout: positiveDuration(onDemandTimeout)},
	})
}

func grpcStats() *hcmv3.HttpFilter {
	return httpFilter("envoy.filters.http.grpc_stats", &grpcstatsv3.FilterConfig{
		PerMethodStatSpecifier: &grpcstatsv3.FilterConfig_StatsForAllMethods{StatsForAllMethods: wrapperspb.Bool(true)},
	})
}

func grpcBridge() *hcmv3.HttpFilter {
	return httpFilter("envoy.filters.http.grpc_http1_bridge", &grpcbridgev3.Config{})
}

func httpRouter() *hcmv3.HttpFilter {
	return httpFilter(httpRouterName, &routerv3.Router{})
}

func httpFilter(name string, config proto.Message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: pack(config)}}
}
