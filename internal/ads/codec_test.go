package ads

import (
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// FuzzCodec demands that the codec reads whatever the stock decoder reads, with the same result apart from the node.
func FuzzCodec(f *testing.F) {
	node := &corev3.Node{Id: "web", Extensions: []*corev3.Extension{{Name: "one"}}}
	for _, message := range []proto.Message{
		&discoveryv3.DiscoveryRequest{
			VersionInfo:   "1",
			Node:          node,
			ResourceNames: []string{"a", "b"},
			TypeUrl:       "t",
			ResponseNonce: "n",
		},
		&discoveryv3.DeltaDiscoveryRequest{
			Node:                    node,
			ResourceNamesSubscribe:  []string{"a"},
			InitialResourceVersions: map[string]string{"a": "1"},
		},
		&discoveryv3.DeltaDiscoveryRequest{ResponseNonce: "n"},
	} {
		encoded, err := proto.Marshal(message)
		check(f, err)
		f.Add(encoded, uint(3))
		f.Add(append(encoded, encoded...), uint(0))
		f.Add(encoded[:len(encoded)-1], uint(1))
	}
	f.Fuzz(func(t *testing.T, data []byte, cut uint) {
		// gRPC hands over a message in as many pieces as it had frames.
		cut %= uint(len(data) + 1)
		pieces := mem.BufferSlice{mem.SliceBuffer(data[:cut]), mem.SliceBuffer(data[cut:])}
		for field, want := range map[protowire.Number]proto.Message{
			deltaNodeField:           &discoveryv3.DeltaDiscoveryRequest{},
			stateOfTheWorldNodeField: &discoveryv3.DiscoveryRequest{},
		} {
			got := proto.Clone(want)
			err := newCodec().Unmarshal(pieces, &withoutField{got, field})
			if (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, want) != nil {
				// The fault may be inside the node, which the codec never sees.
				continue
			}
			check(t, err)
			want.ProtoReflect().Clear(want.ProtoReflect().Descriptor().Fields().ByName("node"))
			if !proto.Equal(got, want) {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
	})
}

func TestCodecRefusesATruncatedNode(t *testing.T) {
	encoded, err := proto.Marshal(&discoveryv3.DeltaDiscoveryRequest{Node: &corev3.Node{Id: "web"}})
	check(t, err)
	data := mem.BufferSlice{mem.SliceBuffer(encoded[:len(encoded)-1])}
	if newCodec().Unmarshal(data, &withoutField{&discoveryv3.DeltaDiscoveryRequest{}, deltaNodeField}) == nil {
		t.Error("it was accepted")
	}
}
