package translate

import (
	"net/netip"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// built returns a proxy's resources of one type by name, and all of its Problems.
func built[R interface{ GetName() string }](t *testing.T, p mesh.Proxy) (map[string]R, []mesh.Problem) {
	t.Helper()
	byName := map[string]R{}
	var problems []mesh.Problem
	parts := Parts(p, mesh.CurrentEnvoy)
	for _, inbound := range p.Inbounds {
		parts = append(parts, Intentions(inbound, mesh.Access{TrustDomain: "td.consul"}, mesh.CurrentEnvoy))
	}
	for _, part := range parts {
		resources, found := part.Build()
		problems = append(problems, found...)
		for _, message := range resources {
			if err := resource.Validate(message); err != nil {
				t.Fatal(err)
			}
			if r, ok := message.(R); ok {
				byName[r.GetName()] = r
			}
		}
	}
	return byName, problems
}

const publicIntentions = "xds:intentions"

func overriddenSidecar(listener string) mesh.Proxy {
	return mesh.Proxy{
		Inbounds: []mesh.Inbound{{
			Name:     publicIntentions,
			Override: mesh.Override{JSON: listener},
			Routes:   map[string]mesh.Route{mesh.PublicRoutes: mesh.RouteTo(mesh.AppCluster)},
		}},
		Listeners: []mesh.Listener{{
			Name:    "public",
			Address: mesh.Address{IP: netip.MustParseAddrPort("127.0.0.1:21000")},
			Chains: []mesh.Chain{{
				Match:    mesh.ChainMatch{Default: true},
				TLS:      &mesh.ServerTLS{Secret: mesh.LeafSecret, Clients: mesh.RootsSecret},
				Protocol: mesh.TCP,
				Filters: []mesh.Filter{
					mesh.Intentions{Name: publicIntentions, Cluster: &mesh.Cluster{Name: mesh.AppCluster}},
					mesh.TCPProxy{StatPrefix: "public", Cluster: mesh.AppCluster},
				},
			}},
			Override: mesh.Override{JSON: listener, Restricts: true},
		}},
	}
}

func TestAPublicListenerWhoseOverrideCannotBeUsedDenies(t *testing.T) {
	const discovered = `"config_discovery": {"config_source": {"ads": {}}, "type_urls": ["x"]}`
	for _, override := range []string{
		`{}`,
		`{"filter_chainz": []}`,
		`{"@type": "type.googleapis.com/envoy.config.cluster.v3.Cluster"}`,
		`{"filter_chains": [{"filters": [{"name": "never-served", ` + discovered + `}]}]}`,
	} {
		listeners, problems := built[*listenerv3.Listener](t, overriddenSidecar(override))
		chains := allChains(listeners["public"])
		if len(chains) != 1 || len(chains[0].GetFilters()) > 0 || len(problems) != 1 || problems[0].Reason != mesh.OverrideDenies {
			t.Errorf("%s: got %v and %v", override, chains, problems)
		}
	}
}

func TestEveryChainOfAPublicListenerKeepsMTLSAndIntentions(t *testing.T) {
	const chain = `{"transport_socket": {"name": "raw_buffer"}, "filters": [{"name": "mine"}]}`
	for override, c := range map[string]struct{ chains, problems int }{
		`{"filter_chains": [` + chain + `]}`:                                        {1, 0},
		`{"filter_chains": [` + chain + `], "default_filter_chain": ` + chain + `}`: {2, 0},
	} {
		listeners, problems := built[*listenerv3.Listener](t, overriddenSidecar(override))
		chains := listeners["public"].GetFilterChains()
		if last := listeners["public"].GetDefaultFilterChain(); last != nil {
			chains = append(chains, last)
		}
		if len(chains) != c.chains || len(problems) != c.problems {
			t.Errorf("%s: got %d chains and %v", override, len(chains), problems)
		}
		for _, chain := range chains {
			tls := &tlsv3.DownstreamTlsContext{}
			if err := chain.GetTransportSocket().GetTypedConfig().UnmarshalTo(tls); err != nil || !tls.GetRequireClientCertificate().GetValue() {
				t.Errorf("%s: a chain demands no certificate: %v", override, err)
			}
			if first := chain.GetFilters()[0].GetName(); first != publicIntentions {
				t.Errorf("%s: a chain starts with %s", override, first)
			}
		}
	}
}

func TestAUsersRBACOfAnyNameNeverGetsOurRules(t *testing.T) {
	tables, problems := built[*routev3.RouteConfiguration](t, overriddenSidecar(`{"filter_chains": [{"filters": [{
		"name": "http", "typed_config": {
			"@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
			"stat_prefix": "mine", "route_config": {}, "http_filters": [
				{"name": "mine", "typed_config": {"@type": "type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBAC"}},
				{"name": "router"}]}}]}]}`))
	rules := tables[inlineTableName(0)].GetVirtualHosts()[0].GetTypedPerFilterConfig()
	if len(problems) > 0 || rules[intentionsFilter] != nil || rules[spareIntentionsFilter] == nil {
		t.Errorf("got %v and %v", rules, problems)
	}
}

func TestAnHTTPOverrideCannotTurnIntentionsOff(t *testing.T) {
	const noRules = `{"@type": "type.googleapis.com/envoy.extensions.filters.http.rbac.v3.RBACPerRoute"}`
	const off = `"typed_per_filter_config": {"envoy.filters.http.rbac": ` + noRules + `, "xds:callers": ` + noRules + `, "xds:permissions": ` + noRules + `}`
	proxy := overriddenSidecar(`{"filter_chains": [{"filters": [{"name": "http", "typed_config": {
		"@type": "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
		"stat_prefix": "mine", "http_filters": [{"name": "router"}],
		"upgrade_configs": [{"upgrade_type": "websocket", "filters": [{"name": "router"}]}],
		"route_config": {` + off + `, "virtual_hosts": [{"name": "mine", "domains": ["*"], ` + off + `,
			"routes": [{"match": {"prefix": "/"}, ` + off + `,
				"route": {"weighted_clusters": {"clusters": [{"name": "local_app", "weight": 1, ` + off + `}]}}}]}]}}}]}]}`)
	listeners, problems := built[*listenerv3.Listener](t, proxy)
	manager := &hcmv3.HttpConnectionManager{}
	if err := listeners["public"].GetFilterChains()[0].GetFilters()[0].GetTypedConfig().UnmarshalTo(manager); err != nil {
		t.Fatal(err, problems)
	}
	for _, filters := range [][]*hcmv3.HttpFilter{manager.GetHttpFilters(), manager.GetUpgradeConfigs()[0].GetFilters()} {
		if len(filters) != 2 || filters[0].GetName() != intentionsFilter {
			t.Errorf("the guards do not come first in %v", filters)
		}
	}
	tables, _ := built[*routev3.RouteConfiguration](t, proxy)
	ours := tables[mesh.PublicRoutes].GetVirtualHosts()[0].GetTypedPerFilterConfig()[intentionsFilter]
	table := tables[manager.GetRds().GetRouteConfigName()]
	if kept := table.GetTypedPerFilterConfig(); len(kept) > 0 {
		t.Errorf("the table kept %v", kept)
	}
	host := table.GetVirtualHosts()[0]
	if host.GetName() != "mine" || ours == nil || !proto.Equal(host.GetTypedPerFilterConfig()[intentionsFilter], ours) {
		t.Errorf("the user's host lacks the intentions: %v", host)
	}
	if kept := host.GetRoutes()[0].GetTypedPerFilterConfig(); len(kept) > 0 {
		t.Errorf("the route kept %v", kept)
	}
	if kept := host.GetRoutes()[0].GetRoute().GetWeightedClusters().GetClusters()[0].GetTypedPerFilterConfig(); len(kept) > 0 {
		t.Errorf("the split kept %v", kept)
	}
}

func TestAClusterOverrideKeepsMTLSUnderBothNames(t *testing.T) {
	clusters, problems := built[*clusterv3.Cluster](t, mesh.Proxy{Clusters: []mesh.Cluster{{
		Name: "api", Servers: []mesh.ServerIdentity{{SNI: "api.sni", SPIFFEIDs: []string{"spiffe://api"}}},
		Override: mesh.Override{JSON: `{"name": "mine", "type": "EDS", "connect_timeout": "7s", "transport_socket": {"name": "raw_buffer"},
			"transport_socket_matcher": {}, "transport_socket_matches": [{"name": "all", "transport_socket": {"name": "raw_buffer"}}]}`},
	}}})
	for _, name := range []string{"api", "mine"} {
		cluster, tls := clusters[name], &tlsv3.UpstreamTlsContext{}
		if err := cluster.GetTransportSocket().GetTypedConfig().UnmarshalTo(tls); err != nil {
			t.Fatal(name, err, problems)
		}
		if tls.GetSni() != "api.sni" || len(cluster.GetTransportSocketMatches()) > 0 || cluster.GetTransportSocketMatcher() != nil {
			t.Errorf("%s can be dialled without our mTLS: %v", name, cluster)
		}
		if cluster.GetConnectTimeout().GetSeconds() != 7 || cluster.GetEdsClusterConfig().GetServiceName() != "api" {
			t.Errorf("%s lacks the user's timeout or our endpoints: %v", name, cluster)
		}
	}
}

func TestTheSubstituteOfAClusterOverrideIsThePlainCluster(t *testing.T) {
	cluster := mesh.Cluster{Name: "db", Servers: []mesh.ServerIdentity{{SNI: "db", SPIFFEIDs: []string{"spiffe://td.consul/db"}}}}
	plain, _ := built[*clusterv3.Cluster](t, mesh.Proxy{Clusters: []mesh.Cluster{cluster}})

	cluster.Override = mesh.Override{JSON: `{"connect_timeout": "1s"}`}
	substitute, _ := Parts(mesh.Proxy{Clusters: []mesh.Cluster{cluster}}, mesh.CurrentEnvoy)[0].Substitute().Build()
	if plain["db"].GetTransportSocket() == nil || !proto.Equal(substitute[0], plain["db"]) {
		t.Errorf("the substitute is %v, and the plain cluster %v", substitute, plain)
	}
}
