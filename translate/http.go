package translate

import (
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	grpcbridgev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_http1_bridge/v3"
	grpcstatsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/grpc_stats/v3"
	ondemandv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/on_demand/v3"
	routerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

const (
	httpManagerName = "envoy.filters.network.http_connection_manager"
	// onDemandTimeout is how long a call waits for its cluster when the server is away.
	onDemandTimeout = 5 * time.Second
)

// httpManager always takes its routes over RDS, so that a change of routes cuts no connection.
func (t translator) httpManager(h mesh.Handler) *hcmv3.HttpConnectionManager {
	manager := &hcmv3.HttpConnectionManager{
		StatPrefix: h.StatPrefix, RouteSpecifier: t.rds(h.Routes), HttpFilters: httpFilters(h),
		AccessLog: t.accessLog(h.AccessLog), Tracing: t.tracing(h.Tracing), MaxRequestHeadersKb: positiveUint32(h.MaxHeadersKB),
		Http2ProtocolOptions: &corev3.Http2ProtocolOptions{AllowConnect: len(h.Upgrades) > 0},
	}
	normalise(manager, h.Paths)
	for _, upgrade := range h.Upgrades {
		manager.UpgradeConfigs = append(manager.UpgradeConfigs, &hcmv3.HttpConnectionManager_UpgradeConfig{UpgradeType: upgrade})
	}
	if h.Edge {
		manager.UseRemoteAddress, manager.XffNumTrustedHops, manager.StripTrailingHostDot = wrapperspb.Bool(true), h.TrustedHops, true
	}
	return manager
}

func (t translator) rds(name string) *hcmv3.HttpConnectionManager_Rds {
	return &hcmv3.HttpConnectionManager_Rds{Rds: &hcmv3.Rds{RouteConfigName: name, ConfigSource: t.source()}}
}

func normalise(manager *hcmv3.HttpConnectionManager, rules mesh.PathRules) {
	if rules.Normalize {
		manager.NormalizePath = wrapperspb.Bool(true)
	}
	manager.MergeSlashes = manager.MergeSlashes || rules.MergeSlashes
	if action, ok := hcmv3.HttpConnectionManager_PathWithEscapedSlashesAction_value[rules.EscapedSlashes]; ok {
		manager.PathWithEscapedSlashesAction = hcmv3.HttpConnectionManager_PathWithEscapedSlashesAction(action)
	}
	if action, ok := corev3.HttpProtocolOptions_HeadersWithUnderscoresAction_value[rules.Underscores]; ok {
		if manager.CommonHttpProtocolOptions == nil {
			manager.CommonHttpProtocolOptions = &corev3.HttpProtocolOptions{}
		}
		manager.CommonHttpProtocolOptions.HeadersWithUnderscoresAction = corev3.HttpProtocolOptions_HeadersWithUnderscoresAction(action)
	}
}

func httpFilters(h mesh.Handler) (filters []*hcmv3.HttpFilter) {
	if h.OnDemand {
		filters = append(filters, httpFilter("envoy.filters.http.on_demand", &ondemandv3.OnDemand{
			Odcds: &ondemandv3.OnDemandCds{Source: ads(), Timeout: positiveDuration(onDemandTimeout)},
		}))
	}
	if h.Protocol == mesh.GRPC {
		filters = append(filters,
			httpFilter("envoy.filters.http.grpc_stats", &grpcstatsv3.FilterConfig{
				PerMethodStatSpecifier: &grpcstatsv3.FilterConfig_StatsForAllMethods{StatsForAllMethods: wrapperspb.Bool(true)},
			}),
			httpFilter("envoy.filters.http.grpc_http1_bridge", &grpcbridgev3.Config{}))
	}
	return append(filters, httpFilter("envoy.filters.http.router", &routerv3.Router{}))
}

func httpFilter(name string, config proto.Message) *hcmv3.HttpFilter {
	return &hcmv3.HttpFilter{Name: name, ConfigType: &hcmv3.HttpFilter_TypedConfig{TypedConfig: pack(config)}}
}

// tracing starts no traces by default, as in Consul: a sidecar only joins those that the app started.
func (t translator) tracing(override mesh.Override) *hcmv3.HttpConnectionManager_Tracing {
	if custom := (&hcmv3.HttpConnectionManager_Tracing{}); t.decode(override, custom) {
		return custom
	}
	return &hcmv3.HttpConnectionManager_Tracing{RandomSampling: &typev3.Percent{}}
}
