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

	"github.com/xds/xds/internal/resource"
)

// relayedHeader keeps a fallback that leads to an xds from making a loop.
const relayedHeader = "x-xds-relayed"

// relay passes a stream on to Consul's own xDS, until either side ends it or ctx does.
func (st *stream) relay(ctx context.Context, first *discoveryv3.DeltaDiscoveryRequest, token, consulNode string) error {
	// A connection of its own gives each proxy its own flow control and backoff, as it would have had.
	consul, err := st.server.options.Fallback.open(ctx, token)
	if err != nil {
		return relayError(err)
	}
	setNodeName(first.GetNode(), consulNode)
	go st.relayRequests(consul, first)
	go st.relayResponses(consul)
	<-ctx.Done()
	return context.Cause(ctx)
}

// open starts a stream on a new connection, which lasts as long as ctx.
func (f *Fallback) open(ctx context.Context, token string) (consulStream, error) {
	conn, err := grpc.NewClient(f.Target, grpc.WithTransportCredentials(f.Credentials), grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	return discoveryv3.NewAggregatedDiscoveryServiceClient(conn).DeltaAggregatedResources(
		metadata.AppendToOutgoingContext(ctx, "x-consul-token", token, relayedHeader, "true"))
}

// Check opens a stream that asks for nothing, which Consul ends without complaint.
func (f *Fallback) Check(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	consul, err := f.open(ctx, "")
	if err == nil {
		_ = consul.CloseSend() // it never fails
		_, err = consul.Recv()
	}
	if err == nil || errors.Is(err, io.EOF) {
		return nil
	}
	return errors.New(status.Convert(err).Message())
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
		st.noteRelayed(request)
	}
}

// noteRelayed keeps the client's last answer of each type. Consul repeats what was rejected, so an ACK clears a NACK.
func (st *stream) noteRelayed(m *discoveryv3.DeltaDiscoveryRequest) {
	t, known := resource.TypeOf(m.GetTypeUrl())
	if !known || m.GetResponseNonce() == "" {
		return
	}
	answer := Sync{State: InSync}
	if m.GetErrorDetail() != nil {
		answer = Sync{Rejected, request{reason: m.GetErrorDetail().GetMessage()}.shortReason()}
		st.server.metrics.rejections[t].Inc()
	}
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.relayedAnswers == nil {
		st.relayedAnswers = map[string]Sync{}
	}
	st.relayedAnswers[t.String()] = answer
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
