// Package translate builds Envoy's protobufs from plain values. A mesh.Proxy, mesh.Endpoints or mesh.Leaf goes in;
// xDS resources come out. It is pure, and never sees Consul.
package translate

import (
	"reflect"
	"slices"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/xds/xds/internal/mesh"
)

// Part is a piece of a proxy that becomes resources on its own. Many proxies have equal parts, so a caller can build
// each once.
type Part struct {
	// Input is all that Build depends on. It is plain data.
	Input any
	Build func() ([]proto.Message, []mesh.Problem)
	// Lazy resources are sent only when asked for by name.
	Lazy bool
	// Urgent resources enforce intentions. They must wait for nothing, and share no response with others.
	Urgent bool
	// Fallback, if set, stands in for a part that is invalid or that Envoy rejects: intentions that deny everyone, or
	// the same thing without what the user wrote in Envoy's own terms.
	Fallback *Part
}

// Parts splits a proxy into its parts. The endpoints of its Assignments and its leaf are not among them.
func Parts(p mesh.Proxy, profile mesh.Profile) []Part {
	t := translator{Profile: profile, FetchTimeout: p.FetchTimeout}
	parts := make([]Part, 0, len(p.Listeners)+len(p.Routes)+len(p.Clusters)+4)
	if p.Inbound != nil {
		in := inboundInput{Inbound: *p.Inbound}
		if p.Public != nil {
			in.Override = p.Public.Listener.Override
		}
		closed := in
		closed.Inbound.Access = mesh.Access{}
		parts = append(parts, urgentPart(t, "inbound", in, closed, translator.inbound))
	}
	for _, g := range p.Guards {
		parts = append(parts, urgentPart(t, "guard", g, mesh.Guard{Name: g.Name, Routes: g.Routes}, translator.serviceGuard))
	}
	if p.Public != nil {
		plain := *p.Public
		plain.Listener = withoutOverrides(plain.Listener)
		parts = append(parts, partOr(t, "public", *p.Public, plain, translator.public))
	}
	if p.Transparent != nil {
		parts = append(parts, newPart(t, "transparent", *p.Transparent, translator.transparent))
	}
	for _, l := range p.Listeners {
		parts = append(parts, partOr(t, "listener", l, withoutOverrides(l), translator.plainListener))
	}
	for _, table := range p.Routes {
		parts = append(parts, newPart(t, "routes", table, translator.routes))
	}
	for _, v := range p.Validators {
		parts = append(parts, newPart(t, "validator", v, translator.validator))
	}
	for _, c := range p.Clusters {
		part := newPart(t, "cluster", c, translator.clusters)
		if c.Override.JSON != "" {
			c.Override = mesh.Override{}
			part.Fallback = new(newPart(t, "cluster", c, translator.clusters))
			part.Fallback.Lazy = c.Lazy
		}
		part.Lazy = c.Lazy
		parts = append(parts, part)
	}
	return parts
}

// translator holds what applies to a whole proxy, and collects the Problems of one part.
type translator struct {
	Profile      mesh.Profile
	FetchTimeout *time.Duration
	problems     *[]mesh.Problem
}

func newPart[T any](t translator, kind string, input T, build func(translator, T) []proto.Message) Part {
	return Part{Input: []any{kind, t, input}, Build: func() ([]proto.Message, []mesh.Problem) {
		t := t
		t.problems = new([]mesh.Problem)
		messages := build(t, input)
		return messages, *t.problems
	}}
}

// partOr gives a listener a fallback if it has anything to leave out.
func partOr[T any](t translator, kind string, input, plain T, build func(translator, T) []proto.Message) Part {
	part := newPart(t, kind, input, build)
	if !reflect.DeepEqual(input, plain) {
		part.Fallback = new(newPart(t, kind, plain, build))
	}
	return part
}

func withoutOverrides(l mesh.Listener) mesh.Listener {
	l.Override, l.Handler.Tracing, l.Handler.AccessLog = mesh.Override{}, mesh.Override{}, nil
	l.Doors = slices.Clone(l.Doors)
	for i := range l.Doors {
		l.Doors[i].Handler.Tracing, l.Doors[i].Handler.AccessLog = mesh.Override{}, nil
	}
	return l
}

func urgentPart[T any](t translator, kind string, input, closed T, build func(translator, T) []proto.Message) Part {
	part, denyAll := newPart(t, kind, input, build), newPart(t, kind, closed, build)
	part.Urgent, denyAll.Urgent, part.Fallback = true, true, &denyAll
	return part
}

func (t translator) report(problem mesh.Problem) { *t.problems = append(*t.problems, problem) }

// ads is the source of secrets and intentions. Envoy shares a secret only among users with an equal source.
func ads() *corev3.ConfigSource {
	return &corev3.ConfigSource{
		ResourceApiVersion:    corev3.ApiVersion_V3,
		ConfigSourceSpecifier: &corev3.ConfigSource_Ads{Ads: &corev3.AggregatedConfigSource{}},
	}
}

// source is the source of endpoints and routes.
func (t translator) source() *corev3.ConfigSource {
	source := ads()
	source.InitialFetchTimeout = optionalDuration(t.FetchTimeout)
	return source
}

// pack marshals deterministically, since a resource's version is the hash of its bytes. A message that does not
// marshal becomes an Any without a type, which Validate refuses.
func pack(message proto.Message) *anypb.Any {
	packed := &anypb.Any{}
	if err := anypb.MarshalFrom(packed, message, proto.MarshalOptions{Deterministic: true}); err != nil {
		return &anypb.Any{}
	}
	return packed
}

func extension(name string, config proto.Message) *corev3.TypedExtensionConfig {
	return &corev3.TypedExtensionConfig{Name: name, TypedConfig: pack(config)}
}

func address(a mesh.Address) *corev3.Address {
	if a.Path != "" {
		return &corev3.Address{Address: &corev3.Address_Pipe{Pipe: &corev3.Pipe{Path: a.Path, Mode: a.Mode}}}
	}
	return hostAddress(a.IP.Addr().String(), a.IP.Port())
}

func hostAddress(host string, port uint16) *corev3.Address {
	return &corev3.Address{Address: &corev3.Address_SocketAddress{SocketAddress: &corev3.SocketAddress{
		Address: host, PortSpecifier: &corev3.SocketAddress_PortValue{PortValue: uint32(port)},
	}}}
}

func optionalDuration(d *time.Duration) *durationpb.Duration {
	if d == nil {
		return nil
	}
	return durationpb.New(*d)
}

// positiveDuration leaves zero to Envoy's default. Envoy refuses less than a millisecond in most places.
func positiveDuration(d time.Duration) *durationpb.Duration {
	if d <= 0 {
		return nil
	}
	return durationpb.New(max(d, time.Millisecond))
}

func optionalUint32(n *uint32) *wrapperspb.UInt32Value {
	if n == nil {
		return nil
	}
	return wrapperspb.UInt32(*n)
}

// positiveUint32 leaves zero to Envoy's default.
func positiveUint32(n uint32) *wrapperspb.UInt32Value {
	if n == 0 {
		return nil
	}
	return wrapperspb.UInt32(n)
}

func positiveUint64(n uint64) *wrapperspb.UInt64Value {
	if n == 0 {
		return nil
	}
	return wrapperspb.UInt64(n)
}
