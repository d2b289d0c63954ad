package diagnose

import (
	"reflect"
	"slices"

	"github.com/hashicorp/consul/api"
)

// withoutTwins keeps one of each set of a service's proxies whose calls fare alike, in a question about the whole mesh.
func (v meshView) withoutTwins(indexes []int) (kept []int) {
	if v.narrowing == nil {
		return indexes
	}
	for _, i := range indexes {
		if !slices.ContainsFunc(kept, func(k int) bool { return v.areTwins(v.proxies[k], v.proxies[i]) }) {
			kept = append(kept, i)
		}
	}
	return kept
}

func (v meshView) areTwins(a, b Proxy) bool {
	switch {
	case a.Kind != b.Kind || a.State != b.State || a.Wrong || b.Wrong:
		return false
	case a.isOwn():
		return reflect.DeepEqual(a.stream.Node, b.stream.Node)
	case a.registered == nil || b.registered == nil:
		return false
	}
	listensA, _ := v.tcpCheckOf(a)
	listensB, _ := v.tcpCheckOf(b)
	return (listensA == listensB || a.State != Absent) &&
		a.stream.Node.Profile == b.stream.Node.Profile &&
		a.stream.Node.Scope == b.stream.Node.Scope &&
		slices.Equal(a.stream.Problems(), b.stream.Problems()) &&
		callAlike(a.registered.Proxy, b.registered.Proxy)
}

// callAlike compares two registrations, less what tells the instances of one job apart.
func callAlike(a, b *api.AgentServiceConnectProxyConfig) bool {
	if a == nil || b == nil {
		return a == b
	}
	sameUpstreams := len(a.Upstreams) == len(b.Upstreams) &&
		(len(a.Upstreams) == 0 || &a.Upstreams[0] == &b.Upstreams[0] || reflect.DeepEqual(a.Upstreams, b.Upstreams))
	if !sameUpstreams || a.Mode != b.Mode || a.MeshGateway != b.MeshGateway || len(a.Config) != len(b.Config) {
		return false
	}
	for key, value := range a.Config {
		isOwn := key == "envoy_stats_tags" || key == "bind_port" || key == "bind_address"
		if !isOwn && !reflect.DeepEqual(value, b.Config[key]) {
			return false
		}
	}
	return (a.LocalServicePort == 0) == (b.LocalServicePort == 0)
}
