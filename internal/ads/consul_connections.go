package ads

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
)

const (
	// relayedHeader marks a stream of ours. It keeps an address that leads to an xds from making a loop.
	relayedHeader = "x-xds-relayed"
	// streamsPerConnection is well within what Consul takes. From 2.0.3 it allows 100 connections from one address.
	streamsPerConnection = 250
)

type consulStream = discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesClient

// consulConnections opens streams to Consul's own xDS, on connections that they share. Each stream has its own flow
// control, so a proxy that does not read holds up no other. The zero value is usable.
type consulConnections struct {
	mu   sync.Mutex
	open []*sharedConnection
}

type sharedConnection struct {
	*grpc.ClientConn
	target  string
	streams int
}

// stream starts one that lasts as long as ctx.
func (c *consulConnections) stream(
	ctx context.Context, target string, security credentials.TransportCredentials, token string,
) (consulStream, error) {
	conn, err := c.acquire(target, security)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { c.release(conn) })
	outgoing := metadata.AppendToOutgoingContext(ctx, tokenHeader, token, relayedHeader, "true")
	return discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(outgoing)
}

func (c *consulConnections) acquire(
	target string, security credentials.TransportCredentials,
) (*sharedConnection, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.open {
		if conn.target == target && conn.streams < streamsPerConnection {
			conn.streams++
			return conn, nil
		}
	}
	// While a connection waits to try again, every new stream on it fails. By default that is for up to two minutes.
	retry := backoff.DefaultConfig
	retry.MaxDelay = time.Second
	client, err := grpc.NewClient(target,
		grpc.WithTransportCredentials(security),
		grpc.WithNoProxy(),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: retry, MinConnectTimeout: 20 * time.Second}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		return nil, err
	}
	conn := &sharedConnection{ClientConn: client, target: target, streams: 1}
	c.open = append(c.open, conn)
	return conn, nil
}

func (c *consulConnections) release(conn *sharedConnection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	conn.streams--
	if conn.streams == 0 {
		c.open = slices.DeleteFunc(c.open, func(other *sharedConnection) bool { return other == conn })
		_ = conn.Close() // it fails only when closed already
	}
}
