package ads

import (
	"net"
	"strings"
	"sync"
	"testing"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/xds/xds/internal/load"
	"github.com/xds/xds/internal/resource"
)

// consulXDS stands in for Consul's own xDS. It answers the root token's first request with the removal of a resource
// that has the name of the request's Consul node, and refuses other tokens.
type consulXDS struct {
	discoveryv3.UnimplementedAggregatedDiscoveryServiceServer
}

func (consulXDS) DeltaAggregatedResources(
	stream discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesServer,
) error {
	if metadata.ValueFromIncomingContext(stream.Context(), tokenHeader)[0] != rootToken {
		return status.Error(codes.PermissionDenied, "no")
	}
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	err = stream.Send(&discoveryv3.DeltaDiscoveryResponse{
		TypeUrl:          first.GetTypeUrl(),
		Nonce:            "1",
		RemovedResources: []string{first.GetNode().GetMetadata().GetFields()["node_name"].GetStringValue()},
	})
	for err == nil {
		_, err = stream.Recv()
	}
	return err
}

// relayingAllBut starts a consulXDS, to which a world relays every other service.
func relayingAllBut(t *testing.T, served string) func(*settings) {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	check(t, err)
	server := grpc.NewServer()
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(server, consulXDS{})
	var running sync.WaitGroup
	running.Go(func() { _ = server.Serve(listener) })
	t.Cleanup(func() {
		server.Stop()
		running.Wait()
	})
	canary := &Canary{Patterns: []string{served}, Match: strings.EqualFold}
	return func(s *settings) {
		s.fallback = &Fallback{
			Target:      "passthrough:///" + listener.Addr().String(),
			Credentials: insecure.NewCredentials(),
			Only:        func() *Canary { return canary },
		}
	}
}

func TestRelay(t *testing.T) {
	relayingWeb := relayingAllBut(t, "api")
	on(t, true, "Consul is told the node, and the client's answers show in its status", func(_ *testing.T, w *world) {
		s := w.asksForClusters()
		s.expect(load.Cluster, "-n1")
		s.nack(load.Cluster)
		w.awaitSync(resource.Cluster, Rejected)
		s.ack(load.Cluster)
		w.awaitSync(resource.Cluster, InSync)
		w.awaitStreams("relayed", 1)
		s.Close()
		w.awaitStreams("relayed", 0)
		w.awaitRefusals(0)
	}, relayingWeb)
	on(t, true, "Consul's refusal of the token keeps its code", func(t *testing.T, w *world) {
		w.grant("web", "web")
		w.asksForClusters(withToken("web")).expectEnd(codes.PermissionDenied, "Consul refused the relayed stream")
		streams := w.server.Streams()
		if len(streams) != 1 || streams[0].Cause != TokenRefused {
			t.Errorf("got %+v, want one stream whose token was refused", streams)
		}
	}, relayingWeb)
	on(t, false, "the state of the world is never relayed", func(_ *testing.T, w *world) {
		w.served()
	}, relayingWeb)
	on(t, true, "a stream that need not be relayed is served", func(_ *testing.T, w *world) {
		w.warm()
	}, relayingAllBut(t, "web"))
}
