package snapshot_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/snapshot"
)

// This serves a node's snapshots with go-control-plane's own cache and server, which check no tokens.
func ExampleCache_Follow() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()

	// A real program would let a catalog.Mirror fill the store.
	store := catalog.NewStore()
	runAPI := func(address string) {
		store.SetInstances("api", []*api.ServiceEntry{{
			Node:    &api.Node{Node: "node", Address: address},
			Service: &api.AgentService{ID: "api", Service: "api", Port: 8080},
		}})
	}
	store.SetCluster(catalog.Cluster{Datacenter: "dc1"})
	runAPI("10.0.0.1")
	store.MarkSynced()
	snapshots := snapshot.New(store, snapshot.Options{})
	go snapshots.Run(ctx)

	stock := cache.NewSnapshotCache(true, cache.IDHash{}, nil)
	node := snapshot.OwnEnvoy(map[string]any{"services": []any{"api.service.consul"}})
	go snapshots.Follow(ctx, node, func(s *snapshot.Snapshot) {
		if err := stock.SetSnapshot(ctx, "edge", s); err != nil {
			log.Print(err)
		}
	})

	grpcServer := grpc.NewServer()
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(grpcServer, server.NewServer(ctx, stock, nil))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	must(err)
	go func() { _ = grpcServer.Serve(listener) }()
	defer grpcServer.Stop()

	// The rest is what an Envoy with the node ID "edge" would do.
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()))
	must(err)
	defer func() { _ = conn.Close() }()
	stream, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).StreamAggregatedResources(ctx)
	must(err)
	request := &discoveryv3.DiscoveryRequest{
		Node: &corev3.Node{Id: "edge"}, TypeUrl: snapshot.Endpoint.URL(), ResourceNames: []string{"api.service.consul"},
	}
	printNext := func() {
		must(stream.Send(request))
		response, err := stream.Recv()
		must(err)
		request.VersionInfo, request.ResponseNonce = response.GetVersionInfo(), response.GetNonce()
		var endpoints endpointv3.ClusterLoadAssignment
		must(response.GetResources()[0].UnmarshalTo(&endpoints))
		address := endpoints.GetEndpoints()[0].GetLbEndpoints()[0].GetEndpoint().GetAddress()
		fmt.Println(endpoints.GetClusterName(), address.GetSocketAddress().GetAddress())
	}
	printNext()
	runAPI("10.0.0.2")
	printNext()

	// Output:
	// api.service.consul 10.0.0.1
	// api.service.consul 10.0.0.2
}

func must(err error) {
	if err != nil {
		panic(err)
	}
}
