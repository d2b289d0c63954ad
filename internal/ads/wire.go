package ads

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xds/xds/internal/resource"
)

// wire turns the two variants' messages into one form, and back.
type wire struct {
	grpc.ServerStream
	delta bool
	// only is the type URL of a service that is not aggregated.
	only string
}

type request struct {
	// node is set in a stream's first request only.
	node *corev3.Node
	// delta is the message itself, for a relay.
	delta          *discoveryv3.DeltaDiscoveryRequest
	typeURL, nonce string
	// rejected tells a NACK from an ACK. Versions cannot: a client repeats the last one that it accepted.
	rejected bool
	reason   string
	// names is the whole subscription in the state of the world, and what to add to it in delta.
	names       []string
	unsubscribe []string
	// held is what a delta client has from an earlier stream, and version its like in the state of the world.
	held    map[string]string
	version string
}

func (r request) holdsNothing() bool { return len(r.held) == 0 && r.version == "" }

func (r request) shortReason() string { return fmt.Sprintf("%.2000s", strings.TrimSpace(r.reason)) }

type response struct {
	typ            resource.Type
	nonce, version string
	resources      []*resource.Resource
	removed        []string
	// changed is when the mirror saw the change that this carries, if it carries one.
	queued, changed time.Time
}

// The numbers of the node field.
const (
	deltaNodeField protowire.Number = 1
	worldNodeField protowire.Number = 2
)

func (w wire) receive(first bool) (request, error) {
	read := func(message proto.Message, node protowire.Number) error {
		if first {
			return w.RecvMsg(message)
		}
		return w.RecvMsg(&withoutField{message, node})
	}
	if w.delta {
		m := &discoveryv3.DeltaDiscoveryRequest{}
		err := read(m, deltaNodeField)
		return request{
			node: m.GetNode(), delta: m, typeURL: cmp.Or(m.GetTypeUrl(), w.only), nonce: m.GetResponseNonce(),
			rejected: m.GetErrorDetail() != nil, reason: m.GetErrorDetail().GetMessage(),
			names: m.GetResourceNamesSubscribe(), unsubscribe: m.GetResourceNamesUnsubscribe(), held: m.GetInitialResourceVersions(),
		}, err
	}
	m := &discoveryv3.DiscoveryRequest{}
	err := read(m, worldNodeField)
	return request{
		node: m.GetNode(), typeURL: cmp.Or(m.GetTypeUrl(), w.only), nonce: m.GetResponseNonce(),
		rejected: m.GetErrorDetail() != nil, reason: m.GetErrorDetail().GetMessage(), names: m.GetResourceNames(), version: m.GetVersionInfo(),
	}, err
}

func (w wire) send(r response) error {
	if w.delta {
		m := &discoveryv3.DeltaDiscoveryResponse{
			TypeUrl: r.typ.URL(), Nonce: r.nonce, SystemVersionInfo: r.version, RemovedResources: r.removed,
			Resources: make([]*discoveryv3.Resource, len(r.resources)),
		}
		for i, resource := range r.resources {
			m.Resources[i] = resource.Delta
		}
		return w.SendMsg(m)
	}
	m := &discoveryv3.DiscoveryResponse{TypeUrl: r.typ.URL(), Nonce: r.nonce, VersionInfo: r.version, Resources: make([]*anypb.Any, len(r.resources))}
	for i, resource := range r.resources {
		m.Resources[i] = resource.Body
	}
	return w.SendMsg(m)
}
