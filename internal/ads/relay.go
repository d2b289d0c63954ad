package ads

import (
	"context"
	"errors"
	"io"
	"math"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"
)

// relayedHeader keeps a fallback that leads to an xds from making a loop.
const relayedHeader = "x-xds-relayed"

// relay passes a stream on to Consul's own xDS, until either side ends it or ctx does.
func (st *stream) relay(ctx context.Context, first *discoveryv3.DeltaDiscoveryRequest, token, consulNode string) error {
	fallback := st.server.options.Fallback
	// A connection of its own gives each proxy its own flow control and backoff, as it would have had.
	conn, err := grpc.NewClient(fallback.Target, grpc.WithTransportCredentials(fallback.Credentials), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		return relayError(err)
	}
	defer conn.Close()
	consul, err := discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(
		metadata.AppendToOutgoingContext(ctx, "x-consul-token", token, relayedHeader, "true"))
	if err != nil {
		return relayError(err)
	}
	setNodeName(first.GetNode(), consulNode)
	go st.relayRequests(consul, first)
	go st.relayResponses(consul)
	<-ctx.Done()
	return context.Cause(ctx)
}

// setNodeName tells Consul where a proxy is registered. Without it Consul holds a proxy of another node in silence.
func setNodeName(node *corev3.Node, name string) {
	if node.GetMetadata().GetFields() == nil {
		node.Metadata = &structpb.Struct{Fields: map[string]*structpb.Value{}}
	}
	node.Metadata.Fields["node_name"] = structpb.NewStringValue(name)
}

type consulStream = discoveryv3.AggregatedDiscoveryService_DeltaAggregatedResourcesClient

func (st *stream) relayRequests(consul consulStream, request *discoveryv3.DeltaDiscoveryRequest) {
	// When a send fails, it is the receiving side that learns why.
	for consul.Send(request) == nil {
		request = &discoveryv3.DeltaDiscoveryRequest{}
		if err := st.wire.RecvMsg(&withoutField{request, deltaNodeField}); err != nil {
			st.receiveFailed(err)
			return
		}
	}
}

func (st *stream) relayResponses(consul consulStream) {
	for answered := false; ; answered = true {
		response, err := consul.Recv()
		if err != nil {
			st.end(relayError(err))
			return
		}
		if !answered {
			st.accepted()
		}
		if err := st.wire.SendMsg(response); err != nil {
			st.end(transportError(err))
			return
		}
	}
}

// relayError keeps Consul's verdicts on a token. Anything else must not pass for a routine reconnect, which is not logged.
func relayError(err error) error {
	switch code := status.Code(err); {
	case code == codes.Canceled:
		return errGone
	case errors.Is(err, io.EOF):
		return status.Error(codes.Unavailable, "Consul ended the relayed stream")
	case code == codes.Unauthenticated, code == codes.PermissionDenied:
		return status.Errorf(code, "Consul refused the relayed stream: %s", status.Convert(err).Message())
	}
	return status.Errorf(codes.Aborted, "the relay to --fallback failed: %s", status.Convert(err).Message())
}
