// Package load simulates xDS clients, for tests and load tests. A Stream sends exactly what its caller dictates, and a
// Proxy behaves as Envoy does. Both fail on any response that breaks the protocol.
//
// It imports nothing of the server, so that it cannot share the server's mistakes.
package load

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	endpointservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/endpoint/v3"
	secretservicev3 "github.com/envoyproxy/go-control-plane/envoy/service/secret/v3"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// window is the size of the HTTP/2 flow-control windows.
const window = 16 << 20

// Config says where a client connects, and as whom.
type Config struct {
	// Address is a gRPC target.
	Address string
	// Token is sent in x-consul-token, unless it is empty.
	Token string
	Node  *corev3.Node
	// Delta chooses the incremental variant over the state of the world.
	Delta bool
	// LargeNode pads the node to the size of Envoy's, about 60 KB, and repeats it in every request as Envoy does.
	LargeNode bool
	// Only makes a Stream use the service for Endpoint or for Secret, instead of ADS.
	Only Type
	// OnDemand names clusters that the app of a delta Proxy calls as soon as that is ready. It asks for those it lacks.
	OnDemand []string
	// Decoder, if set, is shared with other clients.
	Decoder *Decoder
	// Observe, if set, is called by a Proxy after it has taken in each response. It must not call the Proxy.
	Observe func(*Response, State)
	// DialOptions follow the defaults, which are plain text and no limit on a response's size.
	DialOptions []grpc.DialOption
}

// Stream is one xDS stream on a connection of its own. One goroutine may Send while another calls Recv.
type Stream struct {
	conn   *grpc.ClientConn
	stream grpc.ClientStream
	config Config
	// node goes into the next request.
	node    *corev3.Node
	checker checker
}

// Open starts a stream that lasts until ctx ends or Close is called. It sends no request.
func Open(ctx context.Context, config Config) (*Stream, error) {
	method, err := config.method()
	if err != nil {
		return nil, err
	}
	defaults := []grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		// Like Envoy's, the windows are large and fixed, so no pings probe the bandwidth.
		grpc.WithStaticStreamWindowSize(window),
		grpc.WithStaticConnWindowSize(window),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
	}
	conn, err := grpc.NewClient(config.Address, append(defaults, config.DialOptions...)...)
	if err != nil {
		return nil, fmt.Errorf("cannot use the address %q: %w", config.Address, err)
	}
	if config.Token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "x-consul-token", config.Token)
	}
	s := &Stream{
		conn:    conn,
		config:  config,
		node:    config.Node,
		checker: checker{decoder: config.Decoder},
	}
	if config.LargeNode {
		s.node = largeNode(config.Node)
	}
	s.stream, err = conn.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("opening a stream to %s: %w", config.Address, err)
	}
	return s, nil
}

// method returns the full name of the gRPC method to call.
func (c Config) method() (string, error) {
	var world, delta string
	switch c.Only {
	case "":
		world = discoveryv3.AggregatedDiscoveryService_StreamAggregatedResources_FullMethodName
		delta = discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResources_FullMethodName
	case Endpoint:
		world = endpointservicev3.EndpointDiscoveryService_StreamEndpoints_FullMethodName
		delta = endpointservicev3.EndpointDiscoveryService_DeltaEndpoints_FullMethodName
	case Secret:
		world = secretservicev3.SecretDiscoveryService_StreamSecrets_FullMethodName
		delta = secretservicev3.SecretDiscoveryService_DeltaSecrets_FullMethodName
	default:
		return "", fmt.Errorf("no service is known for %s alone", c.Only)
	}
	if c.Delta {
		return delta, nil
	}
	return world, nil
}

// Send sends one request. If the server has ended the stream, it is Recv that says why.
func (s *Stream) Send(r Request) error {
	message, err := s.encode(r)
	if err != nil {
		return err
	}
	if !s.config.LargeNode {
		s.node = nil
	}
	if r.Type == "" {
		r.Type = s.config.Only
	}
	s.checker.sent(r)
	err = s.stream.SendMsg(message)
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// encode returns a request as the message of the stream's variant.
func (s *Stream) encode(r Request) (proto.Message, error) {
	hasDeltaFields := len(r.Unsubscribe) > 0 || len(r.Held) > 0
	hasWorldFields := r.Version != ""
	if s.config.Delta && hasWorldFields || !s.config.Delta && hasDeltaFields {
		return nil, errors.New("the request has fields of the other variant")
	}
	var detail *statuspb.Status
	if r.Reject != "" {
		detail = status.New(codes.Internal, r.Reject).Proto()
	}
	if s.config.Delta {
		return &discoveryv3.DeltaDiscoveryRequest{
			Node:                     s.node,
			TypeUrl:                  string(r.Type),
			ResponseNonce:            r.Nonce,
			ErrorDetail:              detail,
			ResourceNamesSubscribe:   r.Names,
			ResourceNamesUnsubscribe: r.Unsubscribe,
			InitialResourceVersions:  r.Held,
		}, nil
	}
	return &discoveryv3.DiscoveryRequest{
		Node:          s.node,
		TypeUrl:       string(r.Type),
		ResponseNonce: r.Nonce,
		ErrorDetail:   detail,
		ResourceNames: r.Names,
		VersionInfo:   r.Version,
	}, nil
}

// Recv returns the next response. Its error is the stream's gRPC status, io.EOF, or wraps ErrProtocol.
func (s *Stream) Recv() (*Response, error) {
	if s.config.Delta {
		m := &discoveryv3.DeltaDiscoveryResponse{}
		if err := s.stream.RecvMsg(m); err != nil {
			return nil, err
		}
		return s.checker.delta(m)
	}
	m := &discoveryv3.DiscoveryResponse{}
	if err := s.stream.RecvMsg(m); err != nil {
		return nil, err
	}
	return s.checker.stateOfTheWorld(m)
}

// Close drops the connection.
func (s *Stream) Close() {
	_ = s.conn.Close() // it fails only when closed already
}
