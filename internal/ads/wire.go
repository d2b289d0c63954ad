package ads

import (
	"cmp"
	"strconv"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/translate"
)

// variant is the variant of the xDS protocol that a stream speaks.
type variant struct {
	// delta is clear for the state of the world.
	delta bool
	// onlyType is the type URL of a service that is not aggregated.
	onlyType string
}

func (v variant) isAggregated() bool { return v.onlyType == "" }

// carries reports whether a request of a type belongs on the stream.
func (v variant) carries(typeURL string) bool {
	return typeURL != "" && (v.isAggregated() || typeURL == v.onlyType)
}

// request is a discovery request of either variant.
type request struct {
	// node is set in a stream's first request only.
	node *corev3.Node
	// deltaMessage is a first delta request as it arrived, for a relay.
	deltaMessage *discoveryv3.DeltaDiscoveryRequest
	typeURL      string
	// nonce is that of the response which the request answers.
	nonce nonce
	// rejected tells a NACK from an ACK. Versions cannot: a client repeats the last one that it accepted.
	rejected bool
	reason   string
	// names is the whole subscription in the state of the world, and what to add to it in delta.
	names       []string
	unsubscribe []string
	// initialVersions is what a delta client has from an earlier stream.
	initialVersions map[string]string
	// version is the last one that a state-of-the-world client accepted, perhaps on an earlier stream.
	version string
}

// holdsNothing reports, of a first request, whether the client has nothing from an earlier stream.
func (r request) holdsNothing() bool { return len(r.initialVersions) == 0 && r.version == "" }

// response is a discovery response of either variant.
type response struct {
	typ   resource.Type
	nonce nonce
	// version is the digest of all that the client then holds of the type.
	version   uint64
	resources []*resource.Resource
	// changed is the same, except in a complete response, which also has what the client holds already.
	changed  []*resource.Resource
	complete bool
	removed  []string
	queuedAt time.Time
	// changedAt is when the mirror saw the change that this carries, if it carries one.
	changedAt time.Time
}

// wire is a client's gRPC stream. It turns the two variants' messages into one form, and back.
type wire struct {
	grpc.ServerStream
	variant variant
	// withoutADS is set, before the first response, for a client that fetches all from the separate services.
	withoutADS *mesh.ServerAccess
}

// stateOfTheWorldNodeField is the number of the node in a DiscoveryRequest.
const stateOfTheWorldNodeField protowire.Number = 2

// receiveFirst returns a stream's first request, the only one whose node is read.
func (w *wire) receiveFirst() (request, error) {
	if w.variant.delta {
		m := &discoveryv3.DeltaDiscoveryRequest{}
		err := w.RecvMsg(m)
		r := w.variant.deltaRequest(m)
		r.deltaMessage = m
		return r, err
	}
	m := &discoveryv3.DiscoveryRequest{}
	err := w.RecvMsg(m)
	return w.variant.stateOfTheWorldRequest(m), err
}

// laterRequest is what the codec decodes any other request into. A stream uses one for them all.
type laterRequest struct {
	variant variant
	request request
}

func (l *laterRequest) decode(data []byte) error {
	if !l.variant.delta {
		m := &discoveryv3.DiscoveryRequest{}
		err := (&withoutField{m, stateOfTheWorldNodeField}).decode(data)
		l.request = l.variant.stateOfTheWorldRequest(m)
		return err
	}
	if ack, isBare := decodeBareACK(data); isBare {
		l.request = ack
		return nil
	}
	m := &discoveryv3.DeltaDiscoveryRequest{}
	err := (&withoutField{m, deltaNodeField}).decode(data)
	l.request = l.variant.deltaRequest(m)
	return err
}

func (v variant) deltaRequest(m *discoveryv3.DeltaDiscoveryRequest) request {
	return request{
		node:            m.GetNode(),
		typeURL:         cmp.Or(m.GetTypeUrl(), v.onlyType),
		nonce:           parseNonce(m.GetResponseNonce()),
		rejected:        m.GetErrorDetail() != nil,
		reason:          m.GetErrorDetail().GetMessage(),
		names:           m.GetResourceNamesSubscribe(),
		unsubscribe:     m.GetResourceNamesUnsubscribe(),
		initialVersions: m.GetInitialResourceVersions(),
	}
}

func (v variant) stateOfTheWorldRequest(m *discoveryv3.DiscoveryRequest) request {
	return request{
		node:     m.GetNode(),
		typeURL:  cmp.Or(m.GetTypeUrl(), v.onlyType),
		nonce:    parseNonce(m.GetResponseNonce()),
		rejected: m.GetErrorDetail() != nil,
		reason:   m.GetErrorDetail().GetMessage(),
		names:    m.GetResourceNames(),
		version:  m.GetVersionInfo(),
	}
}

// sendable returns resources as this client must get them. Its token goes into no resource that is kept or shared.
func (w *wire) sendable(resources []*resource.Resource) ([]*resource.Resource, error) {
	if w.withoutADS == nil {
		return resources, nil
	}
	own := make([]*resource.Resource, len(resources))
	for i, shared := range resources {
		body, err := translate.WithoutADS(shared.Body, *w.withoutADS)
		if err != nil {
			return nil, err
		}
		own[i] = shared.WithBody(body)
	}
	return own, nil
}

func (w *wire) send(r response) (err error) {
	if r.resources, err = w.sendable(r.resources); err != nil {
		return err
	}
	if w.variant.delta {
		return w.SendMsg(encodeDelta(r))
	}
	m := &discoveryv3.DiscoveryResponse{
		TypeUrl:     r.typ.URL(),
		Nonce:       string(r.nonce.appendTo(nil)),
		VersionInfo: strconv.FormatUint(r.version, 16),
		Resources:   make([]*anypb.Any, len(r.resources)),
	}
	for i, resource := range r.resources {
		m.Resources[i] = resource.Body
	}
	return w.SendMsg(m)
}
