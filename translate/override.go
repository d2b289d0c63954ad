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

// usable reports an override that cannot be used, if there is an error.
func (t translator) usable(override mesh.Override, err error) bool {
	if err == nil {
		return true
	}
	// The protobuf library varies its spaces on purpose.
	cause := fmt.Sprintf("%.300s", strings.Join(strings.Fields(err.Error()), " "))
	fix := "correct it to Envoy's v3 JSON form"
	if override.Refusal != "" {
		fix = "correct that, or remove it"
	}
	if override.Restricts {
		t.problems.Report(mesh.OverrideDenies, override.Origin,
			"it may restrict access and cannot be applied, so all calls through it are denied: "+cause, fix)
	} else {
		t.problems.Report(mesh.InvalidOverride, override.Origin, "it is ignored: "+cause, fix)
	}
	return false
}

func decodeOverride(override mesh.Override, message proto.Message) error {
	if override.Refusal != "" {
		return errors.New(override.Refusal)
	}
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

// customCluster returns a user's cluster with our mTLS, or nil if the override cannot be used.
func (t translator) customCluster(c mesh.Cluster) *clusterv3.Cluster {
	cluster := &clusterv3.Cluster{Name: c.Name}
	if !t.usable(c.Override, decodeOverride(c.Override, cluster)) {
		return nil
	}
	if cluster.GetType() == clusterv3.Cluster_EDS {
		cluster.EdsClusterConfig = &clusterv3.Cluster_EdsClusterConfig{EdsConfig: t.timedSource(), ServiceName: c.Name}
	}
	setMutualTLS(cluster, c)
	if !t.usable(c.Override, checkReferences(cluster, nil)) {
		return nil
	}
	return cluster
}

// underBothNames serves a cluster under our name, since our routes use that. A user's listener may use the name in the
// override, so it is served under that too.
func underBothNames(cluster *clusterv3.Cluster, c mesh.Cluster) []proto.Message {
	cluster.Name = c.Name
	var named struct{ Name string }
	_ = json.Unmarshal([]byte(c.Override.JSON), &named) // what does not parse has no name
	if named.Name == "" || named.Name == c.Name || c.Override.Refusal != "" {
		return []proto.Message{cluster}
	}
	theirs := proto.CloneOf(cluster)
	theirs.Name = named.Name
	if eds := theirs.GetEdsClusterConfig(); eds != nil {
		eds.ServiceName = c.Name
	}
	return []proto.Message{cluster, theirs}
}

// customListener returns a user's listener, or nil if there is no usable override.
func (t translator) customListener(l mesh.Listener, around surroundings) *listenerv3.Listener {
	listener := &listenerv3.Listener{}
	if !hasOverride(l) || !t.usable(l.Override, decodeOverride(l.Override, listener)) {
		return nil
	}
	listener.Name = cmp.Or(listener.GetName(), l.Name)
	listener.Address = cmp.Or(listener.GetAddress(), address(l.Address))
	tables, err := t.guard(listener, l)
	served := slices.Concat(around.served, tables)
	if !t.usable(l.Override, cmp.Or(err, around.checkRoomFor(listener), checkReferences(listener, served))) {
		return nil
	}
	return listener
}

// guard makes every chain of a user's listener check callers, if ours would. It returns the route tables that then come
// with the intentions.
func (t translator) guard(listener *listenerv3.Listener, l mesh.Listener) (tables []resource.ID, err error) {
	ours := l.Chains[0]
	if _, checksCallers := mesh.FilterOf[mesh.Intentions](ours); !checksCallers {
		return nil, nil
	}
	if len(allChains(listener)) == 0 {
		return nil, errors.New("it has no filter chain")
	}
	for i, chain := range allChains(listener) {
		t.checkCallers(chain, i, ours)
		tables = append(tables, resource.ID{Type: resource.Route, Name: inlineTableName(i)})
	}
	if _, limited := mesh.FilterOf[mesh.ConnectionLimit](ours); limited || len(l.Chains) > 1 {
		t.problems.Report(mesh.OverrideHidesSettings, l.Override.Origin,
			"it replaces the public listener, so max_inbound_connections and permissive mTLS do not apply",
			"put a connection limit into the override, and remove those settings")
	}
	return tables, nil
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
	if manager.GetTracing() == nil && !router.Tracing.IsZero() {
		manager.Tracing = t.tracing(router.Tracing)
	}
	chain.Filters[len(chain.Filters)-1] = networkFilter(httpManagerName, manager)
}

// inlineRouteTables returns the route tables that checkCallers moves out of a user's listener.
func inlineRouteTables(override mesh.Override) (tables []*routev3.RouteConfiguration) {
	listener := &listenerv3.Listener{}
	if override.IsZero() || decodeOverride(override, listener) != nil {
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
