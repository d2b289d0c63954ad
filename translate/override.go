package translate

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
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
	return override.JSON != "" && t.usable(override, decodeOverride(override, message))
}

func (t translator) usable(override mesh.Override, err error) bool {
	if err != nil {
		// The protobuf library varies its spaces on purpose.
		cause := strings.Join(strings.Fields(err.Error()), " ")
		t.report(mesh.Problem{
			Code: mesh.BadValue, Subject: override.Origin, Cause: fmt.Sprintf("it is ignored: %.300s", cause),
			Fix: "correct it to Envoy's v3 JSON form",
		})
	}
	return err == nil
}

func decodeOverride(override mesh.Override, message proto.Message) error {
	var fields map[string]json.RawMessage
	if err := json.Unmarshal([]byte(override.JSON), &fields); err != nil {
		return err
	}
	// Consul asks for the type, and the key already implies it.
	var stated string
	if json.Unmarshal(fields["@type"], &stated) == nil && !strings.HasSuffix(stated, "/"+string(proto.MessageName(message))) {
		return fmt.Errorf("its @type is %q, not %s", stated, proto.MessageName(message))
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
// may use the override's own name, so it is served under that too.
func (t translator) customClusters(c mesh.Cluster) []proto.Message {
	cluster := &clusterv3.Cluster{Name: c.Name}
	if !t.decode(c.Override, cluster) {
		return nil
	}
	if cluster.GetType() == clusterv3.Cluster_EDS {
		cluster.EdsClusterConfig = &clusterv3.Cluster_EdsClusterConfig{EdsConfig: t.source(), ServiceName: c.Name}
	}
	secure(cluster, c)
	if cluster.GetName() == c.Name {
		return []proto.Message{cluster}
	}
	ours := proto.CloneOf(cluster)
	ours.Name = c.Name
	return []proto.Message{ours, cluster}
}

func (t translator) customListener(l mesh.Listener) *listenerv3.Listener {
	listener := &listenerv3.Listener{}
	if !t.decode(l.Override, listener) {
		return nil
	}
	listener.Name, listener.Address = cmp.Or(listener.GetName(), l.Name), cmp.Or(listener.GetAddress(), address(l.Address))
	return listener
}

// customPublic returns the user's public listener with mTLS and intentions in every chain.
func (t translator) customPublic(p mesh.Public) *listenerv3.Listener {
	listener := t.customListener(p.Listener)
	if listener == nil {
		return nil
	}
	if _, err := t.guardChains(listener, p); !t.usable(p.Listener.Override, err) {
		return nil
	}
	if p.MaxConnections > 0 || p.PlainPort != 0 {
		t.report(mesh.Problem{
			Code: mesh.Conflict, Subject: p.Listener.Override.Origin,
			Cause: "it replaces the public listener, so max_inbound_connections and permissive mTLS do not apply",
			Fix:   "put a connection limit into the override, and remove those settings",
		})
	}
	return listener
}

// customPublicRoutes returns the route tables that customPublic moves out of the listener.
func customPublicRoutes(override mesh.Override) []*routev3.RouteConfiguration {
	listener := &listenerv3.Listener{}
	if override.JSON == "" || decodeOverride(override, listener) != nil {
		return nil
	}
	tables, _ := translator{}.guardChains(listener, mesh.Public{})
	return tables
}

// guardChains moves inline routes to RDS, where intentions can change without a drain, and returns them.
func (t translator) guardChains(listener *listenerv3.Listener, p mesh.Public) (tables []*routev3.RouteConfiguration, err error) {
	chains := listener.GetFilterChains()
	if listener.GetDefaultFilterChain() != nil {
		chains = append(chains[:len(chains):len(chains)], listener.GetDefaultFilterChain())
	}
	if len(chains) == 0 {
		return nil, errors.New("it has no filter chain")
	}
	for i, chain := range chains {
		chain.TransportSocket = meshServerTLS(p.TLS, mesh.LeafSecret, p.Listener.Handler.Protocol)
		manager, last := &hcmv3.HttpConnectionManager{}, len(chain.GetFilters())-1
		if last < 0 || chain.GetFilters()[last].GetTypedConfig().UnmarshalTo(manager) != nil {
			chain.Filters = append(t.connectionGuards(publicIntentions, p.Listener.Handler.Revoking), chain.GetFilters()...)
			continue
		}
		name := mesh.PublicRoutes
		if table := manager.GetRouteConfig(); table != nil {
			name = fmt.Sprintf("%s_%d", mesh.PublicRoutes, i+1)
			table.Name, tables = name, append(tables, table)
		}
		manager.RouteSpecifier = t.rds(name)
		manager.HttpFilters = append(requestGuards(), manager.GetHttpFilters()...)
		for _, upgrade := range manager.GetUpgradeConfigs() {
			// An upgrade with filters of its own skips the others.
			if len(upgrade.GetFilters()) > 0 {
				upgrade.Filters = append(requestGuards(), upgrade.GetFilters()...)
			}
		}
		normalise(manager, p.Listener.Handler.Paths)
		if manager.GetTracing() == nil && p.Listener.Handler.Tracing.JSON != "" {
			manager.Tracing = t.tracing(p.Listener.Handler.Tracing)
		}
		chain.Filters[last] = networkFilter(httpManagerName, manager)
	}
	return tables, nil
}
