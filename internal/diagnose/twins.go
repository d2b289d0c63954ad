package diagnose

import (
	"reflect"
	"slices"

	"github.com/hashicorp/consul/api"
)

// twinGroup is some proxies whose calls fare alike. First is an index of the view's proxies.
type twinGroup struct{ first, count int }

// groupTwins saves the map and a plan from resolving each instance of a job. A view that is not narrowed groups none.
func (v meshView) groupTwins(indexes []int) (groups []twinGroup) {
	limit := maxUnlikeProxies
	if v.narrowing == nil {
		limit = maxProxiesChecked
	}
	for _, i := range indexes {
		isTwin := func(g twinGroup) bool { return v.narrowing != nil && v.areTwins(v.proxies[g.first], v.proxies[i]) }
		if k := slices.IndexFunc(groups, isTwin); k >= 0 {
			groups[k].count++
		} else if len(groups) < limit {
			groups = append(groups, twinGroup{first: i, count: 1})
		}
	}
	return groups
}

// sampleOf returns as many callers as explain looks at. If there are more, it passes over twins.
func (v meshView) sampleOf(indexes []int) (sample []int) {
	if len(indexes) <= maxProxiesChecked {
		return indexes
	}
	for _, i := range indexes {
		isTwin := func(k int) bool { return v.areTwins(v.proxies[k], v.proxies[i]) }
		if len(sample) < maxProxiesChecked && !slices.ContainsFunc(sample, isTwin) {
			sample = append(sample, i)
		}
	}
	return sample
}

// maxUnlikeProxies bounds the proxies of one service, twins aside, that the map and a plan look at.
const maxUnlikeProxies = 64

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
