package ads

import (
	"slices"
	"sync"

	"google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// codec is gRPC's protobuf codec, but passes on what is encoded already, and can step over the node in a request. Envoy
// repeats its node, some 60 KB of extension names, in every ACK, and decoding that costs thirty times the rest.
type codec struct{ encoding.CodecV2 }

func newCodec() codec { return codec{encoding.GetCodecV2(grpcproto.Name)} }

// decoder is a target that decodes a message itself. It must not keep the bytes.
type decoder interface{ decode(data []byte) error }

// withoutField asks the codec to decode a message except for one top-level field.
type withoutField struct {
	message proto.Message
	field   protowire.Number
}

// joinBuffers holds the buffers in which a message's frames are joined. gRPC's own pool would clear a megabyte for each
// message with a node.
var joinBuffers = sync.Pool{New: func() any { return new([]byte) }}

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	if encoded, ok := v.(*encodedDelta); ok {
		return encoded.parts, nil
	}
	return c.CodecV2.Marshal(v)
}

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	joined := joinBuffers.Get().(*[]byte)
	defer joinBuffers.Put(joined)
	*joined = slices.Grow((*joined)[:0], data.Len())[:data.Len()]
	data.CopyTo(*joined)
	if target, ok := v.(decoder); ok {
		return target.decode(*joined)
	}
	return c.CodecV2.Unmarshal(mem.BufferSlice{mem.SliceBuffer(*joined)}, v)
}

// decode merges the stretches of data before, between and after the occurrences of the field.
func (w *withoutField) decode(data []byte) error {
	merge := proto.UnmarshalOptions{Merge: true, DiscardUnknown: true}
	start := 0
	for at := 0; at < len(data); {
		number, _, size := protowire.ConsumeField(data[at:])
		if size < 0 {
			return protowire.ParseError(size)
		}
		if number == w.field {
			if err := merge.Unmarshal(data[start:at], w.message); err != nil {
				return err
			}
			start = at + size
		}
		at += size
	}
	return merge.Unmarshal(data[start:], w.message)
}
