package load

import (
	"fmt"
	"sync"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
)

// extensions stands for the list in Envoy 1.40's node. All clients share it, already marshalled, so that simulating
// the large node costs little more than sending it.
var extensions = sync.OnceValue(func() []byte {
	node := &corev3.Node{}
	for i := range 516 {
		node.Extensions = append(node.Extensions, &corev3.Extension{
			Name:     fmt.Sprintf("envoy.filters.http.simulated_%03d", i),
			Category: "envoy.filters.http",
			TypeUrls: []string{fmt.Sprintf("envoy.extensions.filters.http.simulated_%03d.v3.Configuration", i)},
		})
	}
	encoded, _ := proto.Marshal(node) // ASCII strings always marshal
	return encoded
})

// largeNode returns a copy of a node, padded to the size of Envoy's.
func largeNode(node *corev3.Node) *corev3.Node {
	large := &corev3.Node{}
	proto.Merge(large, node)
	large.ProtoReflect().SetUnknown(extensions())
	return large
}
