package translate

import (
	"net/netip"
	"strconv"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xds/xds/internal/mesh"
)

// serverCluster is the bootstrap's one static cluster, which leads to xds.
const serverCluster = "xds"

// Bootstrap returns the file that starts an Envoy. It has no stats_config: the tag expressions in Consul's make each
// cluster cost a hundred times the CPU.
func Bootstrap(b mesh.Bootstrap) *bootstrapv3.Bootstrap {
	// By default Envoy gives up after 15 s and reports itself ready, with nothing to serve.
	t := translator{fetchTimeout: new(time.Duration(0))}
	ads := serverAPI(mesh.ServerAccess{Cluster: serverCluster, Token: b.Token, StateOfTheWorld: b.StateOfTheWorld})
	bootstrap := &bootstrapv3.Bootstrap{
		Node:             &corev3.Node{Id: b.NodeID, Cluster: b.Cluster, Metadata: nodeMetadata(b)},
		DynamicResources: &bootstrapv3.Bootstrap_DynamicResources{AdsConfig: ads, CdsConfig: t.timedSource()},
		StaticResources:  &bootstrapv3.Bootstrap_StaticResources{Clusters: []*clusterv3.Cluster{clusterToServer(b)}},
		LayeredRuntime:   largeExpressions(),
	}
	if b.Own == nil {
		bootstrap.DynamicResources.LdsConfig = t.timedSource()
	}
	if b.Admin.IsValid() {
		bootstrap.Admin = &bootstrapv3.Admin{Address: address(mesh.Address{IP: b.Admin})}
	}
	for i, listener := range b.Listeners {
		built := t.ownListener(listener, b.Certificates)
		if i > 0 || listener.Cluster != "" {
			built.Name += ":" + listener.Address.String()
		}
		bootstrap.StaticResources.Listeners = append(bootstrap.StaticResources.Listeners, built)
	}
	return bootstrap
}

// largeExpressions raises the size of a regular expression to what Consul's bootstrap allows. At Envoy's default of
// 100, it rejects an intention on a path of a dozen letters.
func largeExpressions() *bootstrapv3.LayeredRuntime {
	limit := &structpb.Struct{Fields: map[string]*structpb.Value{
		"re2.max_program_size.error_level": structpb.NewNumberValue(1 << 20),
	}}
	// Without layers Envoy has this one by itself.
	admin := &bootstrapv3.RuntimeLayer_AdminLayer_{AdminLayer: &bootstrapv3.RuntimeLayer_AdminLayer{}}
	return &bootstrapv3.LayeredRuntime{Layers: []*bootstrapv3.RuntimeLayer{
		{Name: "base", LayerSpecifier: &bootstrapv3.RuntimeLayer_StaticLayer{StaticLayer: limit}},
		{Name: "admin", LayerSpecifier: admin},
	}}
}

// ownListener is a static listener of a user-run Envoy. Its certificates come over ADS, since Envoy watches files only
// for a secret that it has fetched.
func (t translator) ownListener(l mesh.OwnListener, certificates int) *listenerv3.Listener {
	name := "gateway"
	chain := mesh.Chain{Protocol: mesh.HTTP2, Filters: []mesh.Filter{mesh.HTTPRouter{
		StatPrefix:    name,
		Routes:        mesh.OwnRoutes,
		Normalization: mesh.Normalization{Path: true},
		Upgrades:      []string{"websocket"},
		Front:         &mesh.Front{Edge: true, AppendsPeer: true},
	}}}
	if l.Cluster != "" {
		const attempts = 3
		name = "forward"
		chain = mesh.Chain{Protocol: mesh.TCP, Filters: []mesh.Filter{mesh.TCPProxy{
			StatPrefix:      name + "_" + strconv.Itoa(int(l.Address.Port())),
			Cluster:         l.Cluster,
			ConnectAttempts: attempts,
		}}}
	}
	if l.TLS {
		chain.TLS = &mesh.ServerTLS{Secret: mesh.FileSecretPrefix + "1"}
		for n := 2; n <= certificates; n++ {
			chain.TLS.MoreSecrets = append(chain.TLS.MoreSecrets, mesh.FileSecretPrefix+strconv.Itoa(n))
		}
	}
	return &listenerv3.Listener{
		Name:         name,
		Address:      address(mesh.Address{IP: l.Address}),
		FilterChains: []*listenerv3.FilterChain{t.filterChain(chain)},
	}
}

func nodeMetadata(b mesh.Bootstrap) *structpb.Struct {
	values := map[string]any{"xds": b.Own}
	switch {
	case b.Own != nil:
	case b.ConsulNode != "":
		values = map[string]any{"node_name": b.ConsulNode}
	default:
		return nil
	}
	metadata, _ := structpb.NewStruct(values) // it fails only for text that is not UTF-8, which no caller passes
	return metadata
}

// clusterToServer takes its certificates from files: a static cluster with secrets over ADS crashes Envoy at start.
func clusterToServer(b mesh.Bootstrap) *clusterv3.Cluster {
	keepalive := &corev3.KeepaliveSettings{
		Interval: durationpb.New(30 * time.Second),
		Timeout:  durationpb.New(10 * time.Second),
	}
	cluster := &clusterv3.Cluster{
		Name:                          serverCluster,
		LoadAssignment:                singleEndpoint(serverCluster, hostAddress(b.ServerHost, b.ServerPort)),
		TypedExtensionProtocolOptions: http2Options(&corev3.Http2ProtocolOptions{ConnectionKeepalive: keepalive}),
	}
	if b.ServerPath != "" {
		cluster.LoadAssignment = singleEndpoint(serverCluster, address(mesh.Address{Path: b.ServerPath}))
	} else if _, err := netip.ParseAddr(b.ServerHost); err != nil {
		cluster.ClusterDiscoveryType = &clusterv3.Cluster_Type{Type: clusterv3.Cluster_STRICT_DNS}
		cluster.DnsLookupFamily = clusterv3.Cluster_V4_PREFERRED
	}
	if b.CAFile != "" {
		context := fileTLS(mesh.FileTLS{
			CAFile:   b.CAFile,
			CertFile: b.CertFile,
			KeyFile:  b.KeyFile,
			SNI:      b.ServerName,
		})
		context.CommonTlsContext.AlpnProtocols = []string{"h2"}
		cluster.TransportSocket = tlsSocket(context)
	}
	return cluster
}
