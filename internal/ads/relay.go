package ads

import (
	"errors"
	"io"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xds/xds/internal/resource"
)

// relay copies messages between a client and Consul's own xDS. Each direction runs on a goroutine of its own.
type relay struct {
	client *wire
	consul consulStream
	// record is told the client's answers.
	record  *statusRecord
	metrics *metrics
}

// forwardRequests sends Consul a request and all that follow it. It returns nil when a send fails, since it is
// forwardResponses that learns why.
func (r relay) forwardRequests(request *discoveryv3.DeltaDiscoveryRequest) error {
	for r.consul.Send(request) == nil {
		request = &discoveryv3.DeltaDiscoveryRequest{}
		if err := r.client.RecvMsg(&withoutField{request, deltaNodeField}); err != nil {
			return newReceiveError(err)
		}
		r.noteAnswer(request)
	}
	return nil
}

// noteAnswer records an ACK or a NACK. Consul repeats what was rejected, so an ACK clears a NACK.
func (r relay) noteAnswer(request *discoveryv3.DeltaDiscoveryRequest) {
	t, known := resource.TypeOf(request.GetTypeUrl())
	if !known || request.GetResponseNonce() == "" {
		return
	}
	answer := Sync{State: InSync}
	if request.GetErrorDetail() != nil {
		answer = Sync{State: Rejected, Message: shortReason(request.GetErrorDetail().GetMessage())}
		r.metrics.rejections[t].Inc()
	}
	r.record.relayedResources.answered(request.GetResponseNonce(), answer)
	r.record.relayedAnswer(t, answer)
}

// forwardResponses sends the client all that Consul sends, and returns why it cannot go on. It calls accepted at
// Consul's first response.
func (r relay) forwardResponses(accepted func()) error {
	for first := true; ; first = false {
		response, err := r.consul.Recv()
		if err != nil {
			return relayError(err)
		}
		if first {
			accepted()
		}
		r.record.relayedResources.sent(response)
		if err := r.client.SendMsg(response); err != nil {
			return transportError(err)
		}
	}
}

// setNodeName tells Consul where a proxy is registered. Without it Consul holds a proxy of another node in silence.
func setNodeName(node *corev3.Node, name string) {
	if node.GetMetadata().GetFields() == nil {
		node.Metadata = &structpb.Struct{Fields: map[string]*structpb.Value{}}
	}
	node.Metadata.Fields["node_name"] = structpb.NewStringValue(name)
}

// relayError turns an error of the stream to Consul into one for the client. Consul's verdicts on a token keep their
// code. Anything else must not pass for a routine reconnect, which is not logged.
func relayError(err error) error {
	code := status.Code(err)
	switch {
	case code == codes.Canceled:
		return errClientGone
	case errors.Is(err, io.EOF):
		return status.Error(codes.Unavailable, "Consul ended the relayed stream")
	case isTokenRefusal(code):
		return status.Errorf(code, "Consul refused the relayed stream: %s", status.Convert(err).Message())
	}
	return status.Errorf(codes.Aborted, "the relay to --fallback failed: %s", status.Convert(err).Message())
}
