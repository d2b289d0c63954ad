package translate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
)

// usable reports an override that cannot be used, if there is an error.
func (t translator) usable(override mesh.Override, err error) bool {
	if err == nil {
		return true
	}
	cause := asCause(err)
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

// asCause returns the start of an error, for a Problem. The protobuf library varies its spaces on purpose.
func asCause(err error) string {
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(err.Error()), " "))
}

// decode reads an override into a message, and reports whether it can be used.
func (t translator) decode(override mesh.Override, message proto.Message) bool {
	if !t.usable(override, decodeOverride(override, message)) {
		return false
	}
	if err := checkNothingIsLost(message); err != nil {
		t.problems.Report(mesh.OverrideFieldIgnored, override.Origin,
			err.Error()+", so that field is left out",
			"correct it to Envoy's v3 JSON form")
		// It was decoded from these very bytes.
		encoded, _ := proto.Marshal(message)
		_ = proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(encoded, message)
	}
	return true
}

// customCluster returns a user's cluster with our mTLS, or nil if the override cannot be used.
func (t translator) customCluster(c mesh.Cluster) *clusterv3.Cluster {
	cluster := &clusterv3.Cluster{Name: c.Name}
	if !t.decode(c.Override, cluster) {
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
	if named.Name == "" || named.Name == c.Name || c.Override.Refusal != "" || c.Alias {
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
	if !hasOverride(l) || !t.decode(l.Override, listener) {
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
