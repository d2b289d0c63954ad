package ads

import (
	"reflect"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	statusv3 "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/resource"
)

// FuzzBareACK demands that a delta request means the same, whichever decoder reads it.
func FuzzBareACK(f *testing.F) {
	url := resource.Endpoint.URL()
	for _, message := range []*discoveryv3.DeltaDiscoveryRequest{
		{TypeUrl: url, ResponseNonce: "abc"},
		{TypeUrl: url, ResponseNonce: "abc", Node: &corev3.Node{Id: "web"}},
		{TypeUrl: url, ResponseNonce: "not ours"},
		{TypeUrl: url, ResponseNonce: "abc", ErrorDetail: &statusv3.Status{}},
		{TypeUrl: url, ResponseNonce: "abc", ResourceNamesSubscribe: []string{"a"}},
		{TypeUrl: url, ResourceNamesUnsubscribe: []string{"a"}},
		{TypeUrl: "another", ResponseNonce: "abc"},
		{ResponseNonce: "abc"},
	} {
		encoded, err := proto.Marshal(message)
		check(f, err)
		f.Add(encoded)
		f.Add(append(encoded, encoded...))
		f.Add(encoded[:len(encoded)-1])
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		got := laterRequest{variant: variant{delta: true, onlyType: resource.Cluster.URL()}}
		err := got.decode(data)
		message := &discoveryv3.DeltaDiscoveryRequest{}
		if proto.Unmarshal(data, message) != nil {
			// The fault may be inside the node, which is never read.
			return
		}
		check(t, err)
		message.Node = nil
		if want := got.variant.deltaRequest(message); !reflect.DeepEqual(got.request, want) {
			t.Fatalf("got %+v, want %+v", got.request, want)
		}
	})
}
