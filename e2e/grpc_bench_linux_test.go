package e2e

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	xdscredentials "google.golang.org/grpc/credentials/xds"
	"google.golang.org/grpc/xds"
	"google.golang.org/protobuf/types/known/emptypb"

	h "github.com/xds/xds/e2e/harness"
)

// cpuOf sums the CPU time that some processes have had.
func cpuOf(b *testing.B, pids []int) (sum time.Duration) {
	for _, pid := range pids {
		process, err := procfs.NewProc(pid)
		h.Check(b, err)
		stat, err := process.Stat()
		h.Check(b, err)
		sum += time.Duration(stat.CPUTime() * float64(time.Second))
	}
	return sum
}

func median[T cmp.Ordered](values []T) T { return slices.Sorted(slices.Values(values))[len(values)/2] }

// One empty call at a time takes each of three ways in turn, for several rounds. The CPU is that of the client, the
// server and the Envoys between them.
func BenchmarkGRPCCall(b *testing.B) {
	need(b)
	const rounds, calls = 7, 10_000
	m := h.StartMesh(b, binary, h.ConsulOptions{ACL: true})
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: grpc}}`)
	m.Intend("*", "web allow")
	app := grpcGo.run(b, "", "-serve", "api")
	callee := m.Sidecar(h.Service{Name: "api", App: &h.App{Port: app.port}})
	upstream := h.FreePort(b)
	sidecar := m.Sidecar(h.Service{Name: "web", Upstreams: map[string]int{"api": upstream}})
	bootstrap, _ := grpcBootstrap(b, m, "native")
	native := grpcGo.run(b, bootstrap, "-native", "native")
	m.Register(`{Name: native, Port: %d, Connect: {Native: true}}`, native.port)

	bootstrap, _ = grpcBootstrap(b, m, "web")
	resolver, err := xds.NewXDSResolverWithConfigForTesting([]byte(bootstrap))
	h.Check(b, err)
	security, err := xdscredentials.NewClientCredentials(xdscredentials.ClientOptions{FallbackCreds: insecure.NewCredentials()})
	h.Check(b, err)
	ways := []struct {
		name, target string
		pids         []int
		call         func() error
		latencies    []time.Duration
		cpu          []time.Duration
	}{
		{name: "two-sidecars", target: h.Local(upstream), pids: []int{sidecar.PID(), callee.PID(), app.PID()}},
		{name: "one-sidecar", target: "xds:///api.virtual.consul", pids: []int{callee.PID(), app.PID()}},
		{name: "no-proxy", target: "xds:///native.virtual.consul", pids: []int{native.PID()}},
	}
	for i, way := range ways {
		conn, err := grpc.NewClient(way.target, grpc.WithResolvers(resolver), grpc.WithTransportCredentials(security))
		h.Check(b, err)
		defer conn.Close()
		ways[i].call = func() error { return conn.Invoke(b.Context(), "/demo.App/Who", &emptypb.Empty{}, &emptypb.Empty{}) }
		h.Eventually(b, "a call by "+way.name, ways[i].call)
	}
	for range rounds {
		for i, way := range ways {
			pids := append(way.pids, os.Getpid())
			before := cpuOf(b, pids)
			for range calls {
				started := time.Now()
				h.Check(b, way.call())
				ways[i].latencies = append(ways[i].latencies, time.Since(started))
			}
			ways[i].cpu = append(ways[i].cpu, (cpuOf(b, pids)-before)/calls)
		}
	}
	for _, way := range ways {
		slices.Sort(way.latencies)
		for name, value := range map[string]time.Duration{
			"median": median(way.latencies), "p99": way.latencies[len(way.latencies)*99/100], "cpu": median(way.cpu),
		} {
			b.ReportMetric(float64(value.Microseconds()), fmt.Sprintf("µs-%s/%s", name, way.name))
		}
	}
	b.ReportMetric(0, "ns/op")
}
