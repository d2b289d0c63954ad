package load

import (
	"errors"
	"strings"
	"testing"

	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	discoveryv3 "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

func pack(message proto.Message) *anypb.Any {
	packed, err := anypb.New(message)
	if err != nil {
		panic(err)
	}
	return packed
}

func TestViolations(t *testing.T) {
	type response = discoveryv3.DeltaDiscoveryResponse
	cluster := func(name string) *discoveryv3.Resource {
		return &discoveryv3.Resource{Name: name, Version: "1", Resource: pack(&clusterv3.Cluster{Name: name})}
	}
	holding := func(message proto.Message) func(*response) {
		return func(r *response) { r.Resources[0].Resource = pack(message) }
	}
	for want, test := range map[string]struct {
		spoil     func(*response)
		deltaOnly bool
	}{
		"has no nonce":      {spoil: func(r *response) { r.Nonce = "" }},
		"is repeated":       {spoil: func(r *response) { r.Nonce = "first" }},
		"is sent twice":     {spoil: func(r *response) { r.Resources = append(r.Resources, cluster("a")) }},
		"nobody subscribed": {spoil: func(r *response) { r.Resources[0] = cluster("b") }},
		"nobody asked":      {spoil: func(r *response) { r.TypeUrl, r.Resources = string(Route), nil }},
		"of the type":       {spoil: holding(&listenerv3.Listener{Name: "a"})},
		"does not decode":   {spoil: func(r *response) { r.Resources[0].Resource.Value = []byte{0xff} }},
		"is invalid":        {spoil: holding(&clusterv3.Cluster{Name: "a", LbPolicy: 99})},
		"has no version":    {spoil: func(r *response) { r.SystemVersionInfo, r.Resources[0].Version = "", "" }},
		"is removed and":    {spoil: func(r *response) { r.RemovedResources = []string{"a"} }, deltaOnly: true},
		"under the name":    {spoil: func(r *response) { r.Resources[0].Name = "b" }, deltaOnly: true},
	} {
		t.Run(want, func(t *testing.T) {
			for _, delta := range []bool{true, test.deltaOnly} {
				c := &checker{}
				c.sent(Request{Type: Cluster, Names: []string{"a"}})
				r := &response{
					TypeUrl:           string(Cluster),
					Nonce:             "first",
					SystemVersionInfo: "1",
					Resources:         []*discoveryv3.Resource{cluster("a")},
				}
				if err := judge(c, delta, r); err != nil {
					t.Fatalf("delta %t: a good response gave %v", delta, err)
				}
				r.Nonce = "second"
				test.spoil(r)
				err := judge(c, delta, r)
				if !errors.Is(err, ErrProtocol) || !strings.Contains(err.Error(), want) {
					t.Errorf("delta %t: got %v", delta, err)
				}
			}
		})
	}
}

func judge(c *checker, delta bool, r *discoveryv3.DeltaDiscoveryResponse) (err error) {
	if delta {
		_, err = c.delta(r)
		return err
	}
	world := &discoveryv3.DiscoveryResponse{
		TypeUrl:     r.GetTypeUrl(),
		Nonce:       r.GetNonce(),
		VersionInfo: r.GetSystemVersionInfo(),
	}
	for _, resource := range r.GetResources() {
		world.Resources = append(world.Resources, resource.GetResource())
	}
	_, err = c.stateOfTheWorld(world)
	return err
}

func TestLargeNodeIsAsLargeAsEnvoys(t *testing.T) {
	encoded, err := proto.Marshal(largeNode(&corev3.Node{Id: "web"}))
	node := &corev3.Node{}
	if err := errors.Join(err, proto.Unmarshal(encoded, node)); err != nil {
		t.Fatal(err)
	}
	if len(encoded) < 55_000 || len(encoded) > 65_000 || node.GetId() != "web" || len(node.GetExtensions()) != 516 {
		t.Errorf("got %d bytes, the ID %q and %d extensions", len(encoded), node.GetId(), len(node.GetExtensions()))
	}
}
