package translate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// decode reads an override into message. It reports one that cannot be used, and the caller then builds the default.
func (t translator) decode(override mesh.Override, message proto.Message) bool {
	if override.JSON == "" {
		return false
	}
	err := decodeOverride(override, message)
	if err != nil {
		t.reportUnusable(override, err)
	}
	return err == nil
}

func (t translator) reportUnusable(override mesh.Override, err error) {
	// The protobuf library varies its spaces on purpose.
	cause := strings.Join(strings.Fields(err.Error()), " ")
	t.problems.Report(mesh.InvalidOverride, override.Origin,
		fmt.Sprintf("it is ignored: %.300s", cause),
		"correct it to Envoy's v3 JSON form")
}

func decodeOverride(override mesh.Override, message proto.Message) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(override.JSON), &fields); err != nil {
		return err
	}
	// Consul asks for the type, and the key already implies it.
	var stated string
	expected := string(proto.MessageName(message))
	if json.Unmarshal(fields["@type"], &stated) == nil && !strings.HasSuffix(stated, "/"+expected) {
		return fmt.Errorf("its @type is %q, not %s", stated, expected)
	}
	delete(fields, "@type")
	text, _ := json.Marshal(fields) // it was just decoded
	decoded := message.ProtoReflect().New().Interface()
	if err := protojson.Unmarshal(text, decoded); err != nil {
		return err
	}
	// What the caller has already set counts where the override is silent.
	proto.Merge(message, decoded)
	return resource.Validate(message)
}

// customClusters serves an override under our name, since our routes use that, and with our mTLS. A user's listener
// may use the override's own name, so it is served under that too. It returns nil if there is no usable override.
func (t translator) customClusters(c mesh.Cluster) []proto.Message {
	cluster := &clusterv3.Cluster{Name: c.Name}
	if !t.decode(c.Override, cluster) {
		return nil
	}
	if cluster.GetType() == clusterv3.Cluster_EDS {
		cluster.EdsClusterConfig = &clusterv3.Cluster_EdsClusterConfig{EdsConfig: t.timedSource(), ServiceName: c.Name}
	}
	setMutualTLS(cluster, c)
	if cluster.GetName() == c.Name {
		return []proto.Message{cluster}
	}
	ours := proto.CloneOf(cluster)
	ours.Name = c.Name
	return []proto.Message{ours, cluster}
}

// customListener returns a user's listener, or nil if there is no usable override. Where ours would check callers,
// every chain of the user's does.
func (t translator) customListener(l mesh.Listener) *listenerv3.Listener {
	listener := &listenerv3.Listener{}
	if !t.decode(l.Override, listener) {
		return nil
	}
	listener.Name = cmp.Or(listener.GetName(), l.Name)
	listener.Address = cmp.Or(listener.GetAddress(), address(l.Address))
	ours := l.Chains[0]
	if _, checksCallers := mesh.FilterOf[mesh.Intentions](ours); !checksCallers {
		return listener
	}
	chains := allChains(listener)
	if len(chains) == 0 {
		t.reportUnusable(l.Override, errors.New("it has no filter chain"))
		return nil
	}
	for i, chain := range chains {
		t.checkCallers(chain, i, ours)
	}
	if _, limited := mesh.FilterOf[mesh.ConnectionLimit](ours); limited || len(l.Chains) > 1 {
		t.problems.Report(mesh.OverrideHidesSettings, l.Override.Origin,
			"it replaces the public listener, so max_inbound_connections and permissive mTLS do not apply",
			"put a connection limit into the override, and remove those settings")
	}
	return listener
}

// checkCallers gives the chain at an index of a user's listener the mTLS and intentions of ours. It moves inline routes
// to RDS, where intentions can change without a drain.
func (t translator) checkCallers(chain *listenerv3.FilterChain, index int, ours mesh.Chain) {
	chain.TransportSocket = serverTLS(ours.TLS, ours.Protocol)
	manager := httpManagerOf(chain)
	if manager == nil {
		intentions, _ := mesh.FilterOf[mesh.Intentions](ours)
		chain.Filters = append(t.connectionIntentions(intentions), chain.GetFilters()...)
		return
	}
	table := mesh.PublicRoutes
	if manager.GetRouteConfig() != nil {
		table = inlineTableName(index)
	}
	manager.RouteSpecifier = t.rds(table)
	manager.HttpFilters = append(requestIntentions(), manager.GetHttpFilters()...)
	for _, upgrade := range manager.GetUpgradeConfigs() {
		// An upgrade with filters of its own skips the others.
		if len(upgrade.GetFilters()) > 0 {
			upgrade.Filters = append(requestIntentions(), upgrade.GetFilters()...)
		}
	}
	router, _ := mesh.FilterOf[mesh.HTTPRouter](ours)
	normalize(manager, router.Normalization)
	if manager.GetTracing() == nil && router.Tracing.JSON != "" {
		manager.Tracing = t.tracing(router.Tracing)
	}
	chain.Filters[len(chain.Filters)-1] = networkFilter(httpManagerName, manager)
}

// inlineRouteTables returns the route tables that checkCallers moves out of a user's listener.
func inlineRouteTables(override mesh.Override) (tables []*routev3.RouteConfiguration) {
	listener := &listenerv3.Listener{}
	if override.JSON == "" || decodeOverride(override, listener) != nil {
		return nil
	}
	for i, chain := range allChains(listener) {
		if table := httpManagerOf(chain).GetRouteConfig(); table != nil {
			table.Name = inlineTableName(i)
			tables = append(tables, table)
		}
	}
	return tables
}

func inlineTableName(chainIndex int) string {
	return fmt.Sprintf("%s_%d", mesh.PublicRoutes, chainIndex+1)
}

// allChains includes the default chain, last.
func allChains(listener *listenerv3.Listener) []*listenerv3.FilterChain {
	if listener.GetDefaultFilterChain() == nil {
		return listener.GetFilterChains()
	}
	return append(slices.Clip(listener.GetFilterChains()), listener.GetDefaultFilterChain())
}

// httpManagerOf returns a copy of a chain's last filter if that is an HTTP connection manager, or nil.
func httpManagerOf(chain *listenerv3.FilterChain) *hcmv3.HttpConnectionManager {
	filters := chain.GetFilters()
	manager := &hcmv3.HttpConnectionManager{}
	if len(filters) == 0 || filters[len(filters)-1].GetTypedConfig().UnmarshalTo(manager) != nil {
		return nil
	}
	return manager
}
