package translate

import (
	"fmt"
	"reflect"
	"slices"

	accesslogv3 "github.com/envoyproxy/go-control-plane/envoy/config/accesslog/v3"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"google.golang.org/protobuf/proto"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
)

// This file puts a user's extensions into a chain. Each kind has a file extension_*.go.

// extensionConfig returns the filter or the access logger of an extension, with Consul's name for it.
func (t translator) extensionConfig(e mesh.Extension, isHTTP bool) (name string, config proto.Message) {
	prefix := "envoy.filters.network."
	if isHTTP {
		prefix = "envoy.filters.http."
	}
	switch {
	case e.Log != nil:
		return "envoy.access_loggers.open_telemetry", t.otelLog(e)
	case e.Wasm != nil:
		return prefix + "wasm", t.wasm(e)
	case e.Authz != nil && isHTTP:
		return authzFilter, t.requestAuthz(*e.Authz)
	case e.Authz != nil:
		return prefix + "ext_authz", connectionAuthz(*e.Authz)
	}
	return prefix + "lua", t.lua(e)
}

// withValidExtensions leaves out the extensions that Envoy's rules refuse. The listener denies if one may restrict.
func (t translator) withValidExtensions(input listenerInput) listenerInput {
	for _, chain := range input.listener.Chains {
		for _, e := range mesh.FiltersOf[mesh.Extension](chain) {
			_, config := t.extensionConfig(e, chain.Protocol.IsHTTP())
			switch err := resource.Validate(config); {
			case err == nil:
			case e.Restricts:
				t.problems.Report(mesh.RestrictingExtension, e.Origin,
					fmt.Sprintf("it may restrict access, so all calls through it are denied: %.300v", err), "correct it")
				input.denying = true
			default:
				t.problems.Report(mesh.InvalidExtension, e.Origin, fmt.Sprintf("it is not applied: %.300v", err), "correct it")
				leaveOutExtension(&input, e)
			}
		}
	}
	return input
}

func leaveOutExtension(input *listenerInput, e mesh.Extension) {
	leaveOutFilters(input, func(filter mesh.Filter) bool { return reflect.DeepEqual(filter, e) })
}

// namedFilter is a network or an HTTP filter.
type namedFilter interface{ GetName() string }

// extendedChain is the filters of a chain with the last one, as Envoy has them.
type extendedChain[F namedFilter] struct {
	filters []F
	// guards counts those at the start that decide who is calling and whether they may. Nothing goes before them.
	guards    int
	isHTTP    bool
	newFilter func(name string, config proto.Message) F
}

// extend returns the filters with some extensions among them, and the access logs that others are.
func (c extendedChain[F]) extend(t translator, extensions []mesh.Extension) (_ []F, logs []*accesslogv3.AccessLog) {
	for _, e := range extensions {
		name, config := t.extensionConfig(e, c.isHTTP)
		if e.Log != nil {
			logs = append(logs, logTo(name, config))
			continue
		}
		at, found := c.indexOf(e.Insert)
		if !found {
			t.problems.Report(mesh.NoSuchFilter, e.Origin,
				fmt.Sprintf("no filter is named %q, so it goes before the last one", e.Insert.FilterName),
				"correct InsertOptions.FilterName")
		}
		c.filters = slices.Insert(c.filters, at, c.newFilter(name, config))
	}
	return c.filters, logs
}

func (c extendedChain[F]) indexOf(point mesh.InsertionPoint) (at int, found bool) {
	last := len(c.filters) - 1
	switch name := point.FilterName; {
	case point.First || name == intentionsFilter || name == connectionIntentionsFilter || name == jwtMetadata:
		return c.guards, true
	case name == "" || name == httpRouterName || name == tcpProxyName:
		return last, true
	}
	at = last
	for i, filter := range c.filters {
		if filter.GetName() == point.FilterName && (!found || point.LastMatch) {
			at, found = i, true
		}
	}
	if found && point.After {
		at++
	}
	return min(max(at, c.guards), last), found
}

// calloutService is the gRPC service that an extension calls.
func calloutService(callout mesh.Callout) *corev3.GrpcService {
	service := grpcService(callout.Cluster)
	service.GetEnvoyGrpc().Authority = callout.Authority
	service.Timeout = positiveDuration(callout.Timeout)
	service.InitialMetadata = calloutHeaders(callout)
	return service
}

func calloutHeaders(callout mesh.Callout) (headers []*corev3.HeaderValue) {
	for _, option := range headerOptions(callout.Headers, corev3.HeaderValueOption_OVERWRITE_IF_EXISTS_OR_ADD) {
		headers = append(headers, option.GetHeader())
	}
	return headers
}
