// Package resource holds Envoy's resources in the form in which they are sent. A protobuf message goes in; it comes out
// validated, marshalled and versioned, so that any number of streams can send it with no further work.
package resource

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/cespare/xxhash/v2"
	clusterv3 "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	routev3 "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	aggregatev3 "github.com/envoyproxy/go-control-plane/envoy/extensions/clusters/aggregate/v3"
	hcmv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// Resource is one xDS resource. It is shared, and must not be changed.
type Resource struct {
	Type Type
	Name string
	// Hash is the hash of Body, and Version is that as text. So every replica gives a resource the same Version.
	Hash    uint64
	Version string
	Body    *anypb.Any
	// Delta is the resource as it stands in an encoded DeltaDiscoveryResponse. It ends with the bytes of Body.
	Delta mem.SliceBuffer
	// Needs names the endpoints of a cluster, or the route tables of a listener.
	Needs []string
	// Members names the clusters to which an aggregate cluster leads.
	Members []string
	// Roots is the PEM of the mesh's CAs that a secret trusts, and Chain that of the certificate that it presents.
	Roots string
	Chain string

	// Lazy resources are sent only when asked for by name.
	Lazy bool
	// Urgent resources enforce intentions. They wait for nothing, and share no response with others.
	Urgent bool
	// Partial endpoints may still grow by a slow lookup. They must not replace what a proxy holds.
	Partial bool
	// HasSubstitute is set when a safer resource stands in for this one if Envoy rejects it.
	HasSubstitute bool
	// Overridden is set when a user's override made it. Its substitute may then listen on another address.
	Overridden bool

	decode  sync.Once
	message proto.Message
}

// ID tells a resource from all others of one client.
type ID struct {
	Type Type
	Name string
}

// ID returns the resource's ID.
func (r *Resource) ID() ID { return ID{Type: r.Type, Name: r.Name} }

// New validates and marshals a message.
func New(message proto.Message) (*Resource, error) {
	r, err := Unchecked(message)
	if err != nil {
		return nil, err
	}
	if r.Type == Endpoint {
		// Endpoints are the hot path, and they hold no Any to open.
		err = validateOne(message)
	} else {
		err = Validate(message)
	}
	if err != nil {
		return nil, fmt.Errorf("%s %q: %w", r.Type, r.Name, err)
	}
	return r, nil
}

// Unchecked is New without the validation, which is half of its cost. It is for a resource that is never sent.
func Unchecked(message proto.Message) (*Resource, error) {
	r, err := describe(message)
	if err != nil {
		return nil, err
	}
	body := &anypb.Any{}
	if err := anypb.MarshalFrom(body, message, proto.MarshalOptions{Deterministic: true}); err != nil {
		return nil, fmt.Errorf("%s %q: %w", r.Type, r.Name, err)
	}
	r.Hash = xxhash.Sum64(body.GetValue())
	r.Version = strconv.FormatUint(r.Hash, 16)
	r.setBody(body)
	return r, nil
}

// WithBody returns a resource that is sent under the same name and version, with another body.
func (r *Resource) WithBody(body *anypb.Any) *Resource {
	other := &Resource{Name: r.Name, Version: r.Version}
	other.setBody(body)
	return other
}

func (r *Resource) setBody(body *anypb.Any) {
	// The numbers of the fields on the way from a DeltaDiscoveryResponse to the body.
	const (
		resourcesField = 2
		versionField   = 1
		bodyField      = 2
		nameField      = 3
		typeField      = 1
		valueField     = 2
	)
	packed := AppendField(nil, typeField, body.GetTypeUrl())
	packed = AppendField(packed, valueField, body.GetValue())
	wrapped := AppendField(nil, nameField, r.Name)
	wrapped = AppendField(wrapped, versionField, r.Version)
	wrapped = AppendField(wrapped, bodyField, packed)
	r.Delta = AppendField(nil, resourcesField, wrapped)
	r.Body = &anypb.Any{TypeUrl: body.GetTypeUrl(), Value: r.Delta[len(r.Delta)-len(body.GetValue()):]}
}

// AppendField appends a protobuf field that holds text, bytes or a message.
func AppendField[T string | []byte](b []byte, field protowire.Number, value T) []byte {
	b = protowire.AppendTag(b, field, protowire.BytesType)
	b = protowire.AppendVarint(b, uint64(len(value)))
	return append(b, value...)
}

// describe returns a Resource with what the fields of a message say about it.
func describe(message proto.Message) (*Resource, error) {
	switch m := message.(type) {
	case *clusterv3.Cluster:
		return &Resource{Type: Cluster, Name: m.GetName(), Needs: endpointNames(m), Members: memberNames(m)}, nil
	case *endpointv3.ClusterLoadAssignment:
		return &Resource{Type: Endpoint, Name: m.GetClusterName()}, nil
	case *tlsv3.Secret:
		return &Resource{
			Type:  Secret,
			Name:  m.GetName(),
			Roots: meshRoots(m.GetValidationContext()),
			Chain: m.GetTlsCertificate().GetCertificateChain().GetInlineString(),
		}, nil
	case *listenerv3.Listener:
		return &Resource{Type: Listener, Name: m.GetName(), Needs: routeNames(m)}, nil
	case *corev3.TypedExtensionConfig:
		return &Resource{Type: Extension, Name: m.GetName()}, nil
	case *routev3.RouteConfiguration:
		return &Resource{Type: Route, Name: m.GetName()}, nil
	}
	return nil, fmt.Errorf("%T is not an xDS resource", message)
}

// meshRoots leaves out the roots of peers. A context with a bundle for each trust domain has either one peer's alone,
// or the mesh's first.
func meshRoots(context *tlsv3.CertificateValidationContext) string {
	var bundles tlsv3.SPIFFECertValidatorConfig
	if custom := context.GetCustomValidatorConfig(); custom != nil {
		_ = custom.GetTypedConfig().UnmarshalTo(&bundles) // any other kind has no bundles
	}
	if domains := bundles.GetTrustDomains(); len(domains) > 1 {
		return domains[0].GetTrustBundle().GetInlineString()
	}
	return context.GetTrustedCa().GetInlineString()
}

// Mentions reports whether a text is anywhere in the resource, as the name of a secret that it asks for is.
func (r *Resource) Mentions(text string) bool { return bytes.Contains(r.Body.GetValue(), []byte(text)) }

// Message returns the resource as a protobuf message, which is shared too.
func (r *Resource) Message() proto.Message {
	r.decode.Do(func() { r.message, _ = r.Body.UnmarshalNew() }) // New marshalled it
	return r.message
}

func endpointNames(cluster *clusterv3.Cluster) []string {
	eds := cluster.GetEdsClusterConfig()
	if eds == nil {
		return nil
	}
	return []string{cmp.Or(eds.GetServiceName(), cluster.GetName())}
}

func memberNames(cluster *clusterv3.Cluster) []string {
	aggregate := &aggregatev3.ClusterConfig{}
	if config := cluster.GetClusterType().GetTypedConfig(); config == nil || config.UnmarshalTo(aggregate) != nil {
		return nil
	}
	return aggregate.GetClusters()
}

// routeNames returns the route tables that a listener fetches over ADS.
func routeNames(listener *listenerv3.Listener) (names []string) {
	for _, chain := range append(slices.Clip(listener.GetFilterChains()), listener.GetDefaultFilterChain()) {
		for _, filter := range chain.GetFilters() {
			if !filter.GetTypedConfig().MessageIs((*hcmv3.HttpConnectionManager)(nil)) {
				continue
			}
			manager := &hcmv3.HttpConnectionManager{}
			err := filter.GetTypedConfig().UnmarshalTo(manager)
			if err == nil && manager.GetRds().GetConfigSource().GetAds() != nil {
				names = append(names, manager.GetRds().GetRouteConfigName())
			}
		}
	}
	return names
}
