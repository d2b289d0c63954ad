// Command stock-cache serves Consul's services as plain clusters, with go-control-plane's own cache and server.
// It finds Consul through CONSUL_HTTP_ADDR, and checks no tokens.
//
//	go run ./examples/stock-cache &
//	xds bootstrap --services shop.service.consul --gateway 127.0.0.1:8080 > envoy.yaml
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"sync"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"github.com/hashicorp/consul/api"
	"google.golang.org/grpc"

	"github.com/xds/xds/catalog"
	"github.com/xds/xds/snapshot"
)

func main() {
	address := flag.String("listen", "127.0.0.1:18000", "address for xDS")
	flag.Parse()
	ctx := context.Background()

	store := catalog.NewStore()
	mirror, err := catalog.NewMirror(api.DefaultConfig(), store, catalog.Options{})
	check(err)
	go func() { check(mirror.Run(ctx)) }()
	snapshots := snapshot.New(store, snapshot.Options{})
	go snapshots.Run(ctx)

	// The stock cache knows a node by its ID alone, so the first Envoy with an ID decides what that ID gets.
	stock := cache.NewSnapshotCache(false, cache.IDHash{}, nil)
	var followed sync.Map
	follow := func(node *corev3.Node) error {
		_, known := followed.LoadOrStore(node.GetId(), true)
		if node == nil || known {
			return nil
		}
		publish := func(s cache.ResourceSnapshot) { check(stock.SetSnapshot(ctx, node.GetId(), s)) }
		go func() { log.Print(snapshots.Follow(ctx, node, publish)) }()
		return nil
	}
	callbacks := server.CallbackFuncs{
		StreamRequestFunc: func(_ int64, request *discoveryv3.DiscoveryRequest) error {
			return follow(request.GetNode())
		},
		StreamDeltaRequestFunc: func(_ int64, request *discoveryv3.DeltaDiscoveryRequest) error {
			return follow(request.GetNode())
		},
	}

	rpc := grpc.NewServer()
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(rpc, server.NewServer(ctx, stock, callbacks))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", *address)
	check(err)
	check(rpc.Serve(listener))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
