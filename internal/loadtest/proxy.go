package loadtest

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xds/xds/internal/load"
)

// upstream is what one proxy has seen of one service.
type upstream struct {
	version string
	// next is the number of the service's first change that has yet to arrive.
	next  int
	right bool
}

// simulate runs one proxy, and returns why it ended.
func (r *run) simulate(ctx context.Context, n int) error {
	config := r.Client
	config.Token = cmp.Or(r.tokens[r.caller(n)], config.Token)
	// Consul's own server needs node_name to find a proxy that its agent does not hold.
	config.Node = &corev3.Node{Id: r.proxyID(n), Cluster: r.caller(n), Metadata: &structpb.Struct{
		Fields: map[string]*structpb.Value{"node_name": structpb.NewStringValue(r.node(n))},
	}}
	proxy, err := load.Connect(ctx, config)
	if err != nil {
		return err
	}
	defer proxy.Close()
	upstreams := map[string]*upstream{}
	for _, service := range r.upstreamsOf(n) {
		upstreams[r.upstream(service)] = &upstream{next: service}
	}
	configured := false
	return proxy.Wait(ctx, func(state load.State) bool {
		now := time.Now()
		arrived := r.observe(state, upstreams)
		var wrong *string
		for service, u := range upstreams {
			if !u.right {
				wrong = &service
			}
		}
		// This comes before the arrivals, so that it is current once the last of those has been counted.
		r.wrong[n].Store(wrong)
		for _, change := range arrived {
			r.changes[change].add(now)
		}
		if !configured && state.Ready && wrong == nil {
			configured = true
			r.first.add(now)
		}
		return false
	})
}

// observe returns the changes that have arrived. A later change of a service stands for the earlier ones too.
func (r *run) observe(state load.State, upstreams map[string]*upstream) (arrived []int) {
	for name, resource := range state.Resources[load.Endpoint] {
		service, _, _ := strings.Cut(name, ".")
		u := upstreams[service]
		if u == nil || u.version == resource.Version {
			continue
		}
		ports := portsOf(resource)
		want := make([]int, r.Instances)
		for i := range want {
			want[i] = firstPort + i
		}
		if len(ports) > 0 {
			for ; u.next <= ports[len(ports)-1]-movedPorts && u.next < len(r.changes) && r.changes[u.next].since.Load() != nil; u.next += len(r.changed) {
				arrived = append(arrived, u.next)
			}
		}
		if last := u.next - len(r.changed); last >= 0 {
			want = append(want[1:], movedPorts+last)
		}
		u.version, u.right = resource.Version, slices.Equal(ports, want)
	}
	return arrived
}

func portsOf(resource load.Resource) (ports []int) {
	assignment, _ := resource.Message.(*endpointv3.ClusterLoadAssignment)
	for _, group := range assignment.GetEndpoints() {
		for _, e := range group.GetLbEndpoints() {
			if e.GetHealthStatus() != corev3.HealthStatus_UNHEALTHY {
				ports = append(ports, int(e.GetEndpoint().GetAddress().GetSocketAddress().GetPortValue()))
			}
		}
	}
	slices.Sort(ports)
	return ports
}
