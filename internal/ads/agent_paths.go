package ads

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/xds/xds/internal/await"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// An agent shows the local port of an exposed check in one place only: the listeners that its own xDS would give the
// proxy. Reading those takes the proxy's token, so it is the proxy's stream that follows them.

const (
	// agentPatience is how long a snapshot waits for the agent. Without its answer, a check on another port would fail.
	agentPatience   = 2 * time.Second
	agentRetryEvery = 2 * time.Second
)

// agentAsker asks agents on behalf of one proxy.
type agentAsker struct {
	connections *consulConnections
	// security is for a port with TLS.
	security credentials.TransportCredentials
	proxyID  string
	token    string
	log      *slog.Logger
	notify   func()
}

// agentWatch follows what the agent at an address exposes.
type agentWatch struct {
	address string
	stop    context.CancelFunc
	// paths is nil until the agent has answered or failed, or has been silent for too long. It then keeps the last answer.
	paths atomic.Pointer[[]mesh.AgentPath]
}

// watch returns nil for no address.
func (a agentAsker) watch(address string) *agentWatch {
	if address == "" {
		return nil
	}
	ctx, stop := context.WithCancel(context.Background())
	w := &agentWatch{address: address, stop: stop}
	giveUp := func() {
		w.paths.CompareAndSwap(nil, new([]mesh.AgentPath))
		a.notify()
	}
	patience := time.AfterFunc(agentPatience, giveUp)
	go func() {
		defer patience.Stop()
		for warned := false; ; {
			err := a.follow(ctx, w)
			if ctx.Err() == nil && w.paths.Load() == nil && !warned {
				warned = true
				a.log.Warn("cannot ask the agent for the ports of exposed checks, so they go to the service's port",
					"address", address, "cause", err,
					"fix", "open the agent's gRPC port to xds, with agent:read if it is not the usual one, or set xds_check_ports")
			}
			giveUp()
			if !await.Sleep(ctx, agentRetryEvery) {
				return
			}
		}
	}()
	return w
}

func (w *agentWatch) close() {
	if w != nil {
		w.stop()
	}
}

// follow subscribes to the proxy's listeners, until the stream fails.
func (a agentAsker) follow(ctx context.Context, w *agentWatch) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	address, secure := strings.CutPrefix(w.address, "https://")
	security := a.security
	if !secure {
		security = insecure.NewCredentials()
	}
	agent, err := a.connections.stream(ctx, "passthrough:///"+address, security, a.token)
	if err != nil {
		return err
	}
	request := &discoveryv3.DeltaDiscoveryRequest{Node: &corev3.Node{Id: a.proxyID}, TypeUrl: resource.Listener.URL()}
	byListener := map[string]mesh.AgentPath{}
	for {
		_ = agent.Send(request) // Recv gives the reason of a failure
		response, err := agent.Recv()
		if err != nil {
			return err
		}
		for _, name := range response.GetRemovedResources() {
			delete(byListener, name)
		}
		for _, listener := range response.GetResources() {
			if path, ok := exposedBy(listener); ok {
				byListener[listener.GetName()] = path
			}
		}
		byPort := func(a, b mesh.AgentPath) int { return a.ListenerPort - b.ListenerPort }
		w.paths.Store(new(slices.SortedFunc(maps.Values(byListener), byPort)))
		a.notify()
		request = &discoveryv3.DeltaDiscoveryRequest{TypeUrl: response.GetTypeUrl(), ResponseNonce: response.GetNonce()}
	}
}

// exposedBy reads one of Consul's listeners for an exposed path.
func exposedBy(sent *discoveryv3.Resource) (mesh.AgentPath, bool) {
	listener := &listenerv3.Listener{}
	if !strings.HasPrefix(sent.GetName(), "exposed_path_") || sent.GetResource().UnmarshalTo(listener) != nil {
		return mesh.AgentPath{}, false
	}
	for _, chain := range listener.GetFilterChains() {
		for _, filter := range chain.GetFilters() {
			manager := &hcmv3.HttpConnectionManager{}
			_ = filter.GetTypedConfig().UnmarshalTo(manager) // another filter has no routes
			for _, host := range manager.GetRouteConfig().GetVirtualHosts() {
				for _, route := range host.GetRoutes() {
					// The app's own cluster has no number.
					port, _ := strconv.Atoi(strings.TrimPrefix(route.GetRoute().GetCluster(), "exposed_cluster_"))
					return mesh.AgentPath{
						ListenerPort: int(listener.GetAddress().GetSocketAddress().GetPortValue()),
						LocalPort:    port,
						Path:         route.GetMatch().GetPath(),
					}, true
				}
			}
		}
	}
	return mesh.AgentPath{}, false
}

// followAgent keeps what the agent exposes in the key of the snapshot. It reports whether the latest snapshot must wait
// for a first answer.
func (s *source) followAgent() (waits bool) {
	if address := s.latest.AgentXDS; s.agent == nil || s.agent.address != address {
		s.agent.close()
		s.agent = s.agents.watch(address)
	}
	if s.agent == nil {
		return false
	}
	paths := s.agent.paths.Load()
	if paths != nil && !slices.Equal(*paths, s.node.AgentPaths) {
		s.node.AgentPaths = *paths
		s.loadNextAndWake()
	}
	return paths == nil
}
