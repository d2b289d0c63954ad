package main

import (
	"context"
	"sync"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"

	"github.com/xds/xds/internal/nodes"
	"github.com/xds/xds/internal/resource"
)

// newStock serves with go-control-plane's SnapshotCache and server, used as their documentation shows: each change
// sets a new cache.Snapshot for each node that it concerns.
func newStock(s source, options []grpc.ServerOption) *grpc.Server {
	ctx := context.Background()
	stock := cache.NewSnapshotCache(false, cache.IDHash{}, nil)
	var followed sync.Map
	follow := func(id string) {
		s.FollowNode(ctx, s.nodeOf(id), func(ours *nodes.Snapshot) {
			theirs := &cache.Snapshot{}
			for t := range resource.Type(resource.NumTypes) {
				items := ours.GetResourcesAndTTL(t.URL())
				if t == resource.Secret {
					items[s.leaf.Name] = types.ResourceWithTTL{Resource: s.leaf.Message()}
				}
				resources := cache.Resources{Version: ours.GetVersion(t.URL()), Items: items}
				theirs.Resources[cache.GetResponseType(t.URL())] = resources
			}
			must(0, stock.SetSnapshot(ctx, id, theirs))
		})
	}
	onRequest := func(_ int64, r *discoveryv3.DeltaDiscoveryRequest) error {
		id := r.GetNode().GetId()
		if r.GetResponseNonce() != "" || id == "" {
			return nil
		}
		if _, known := followed.LoadOrStore(id, true); !known {
			go follow(id)
		}
		return nil
	}
	callbacks := server.CallbackFuncs{StreamDeltaRequestFunc: onRequest}
	grpcServer := grpc.NewServer(options...)
	discoveryv3.RegisterAggregatedDiscoveryServiceServer(grpcServer, server.NewServer(ctx, stock, callbacks))
	return grpcServer
}
