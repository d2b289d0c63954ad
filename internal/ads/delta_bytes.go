package ads

import (
	"strconv"

	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/xds/xds/internal/resource"
)

// A delta push and its ACK are nearly all messages. They bypass protobuf's runtime, whose garbage would decide how
// often the collector must go through all streams.

// The numbers of a DeltaDiscoveryResponse's fields, besides the resources.
const (
	versionField protowire.Number = 1
	typeField    protowire.Number = 4
	nonceField   protowire.Number = 5
	removedField protowire.Number = 6
)

// The numbers of the fields of a DeltaDiscoveryRequest that an ACK has.
const (
	deltaNodeField  protowire.Number = 1
	deltaTypeField  protowire.Number = 2
	deltaNonceField protowire.Number = 6
)

// encodedDelta is a DeltaDiscoveryResponse that shares the bytes of its resources with all other streams.
type encodedDelta struct {
	parts mem.BufferSlice
	// rest is the last of the parts, with all fields but the resources.
	rest mem.SliceBuffer
	// With this much room, a push of one endpoints resource takes one allocation.
	partsRoom [2]mem.Buffer
	restRoom  [112]byte
}

func encodeDelta(r response) *encodedDelta {
	e := &encodedDelta{}
	b := e.restRoom[:0]
	for _, name := range r.removed {
		b = resource.AppendField(b, removedField, name)
	}
	var digits [16]byte
	b = resource.AppendField(b, versionField, strconv.AppendUint(digits[:0], r.version, 16))
	b = resource.AppendField(b, typeField, r.typ.URL())
	// The nonce is last, so that a client cannot answer before it has read the rest.
	e.rest = resource.AppendField(b, nonceField, r.nonce.appendTo(digits[:0]))

	e.parts = e.partsRoom[:0]
	for _, shared := range r.resources {
		e.parts = append(e.parts, &shared.Delta)
	}
	e.parts = append(e.parts, &e.rest)
	return e
}

// decodeBareACK reads a DeltaDiscoveryRequest that has nothing but a type that we serve, a nonce and perhaps a node.
func decodeBareACK(data []byte) (ack request, isBare bool) {
	for len(data) > 0 {
		number, kind, tagSize := protowire.ConsumeTag(data)
		if tagSize < 0 || kind != protowire.BytesType {
			return request{}, false
		}
		value, valueSize := protowire.ConsumeBytes(data[tagSize:])
		if valueSize < 0 {
			return request{}, false
		}
		data = data[tagSize+valueSize:]
		switch number {
		case deltaNodeField:
		case deltaTypeField:
			t, served := resource.TypeOf(value)
			if !served {
				return request{}, false
			}
			ack.typeURL = t.URL()
		case deltaNonceField:
			ack.nonce = parseNonce(string(value))
		default:
			return request{}, false
		}
	}
	return ack, ack.typeURL != ""
}
