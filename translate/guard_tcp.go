package translate

import (
	"fmt"

	"github.com/cespare/xxhash/v2"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	networkrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	expr "google.golang.org/genproto/googleapis/api/expr/v1alpha1"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xds/xds/internal/mesh"
)

// connectionGuards returns two filters that intentions never change, since any edit to a chain cuts all of its connections.
// The first admits new connections by rules that arrive over ECDS; without them it denies. But a connection keeps the
// rules that admitted it. So the second closes a caller's connection, at its next byte, once the metadata of the
// endpoint behind it says so: EDS is the only thing that changes under an open connection.
func (t translator) connectionGuards(intentions string, revoking *mesh.Cluster) []*listenerv3.Filter {
	return []*listenerv3.Filter{
		{Name: intentions, ConfigType: &listenerv3.Filter_ConfigDiscovery{ConfigDiscovery: &corev3.ExtensionConfigSource{
			ConfigSource: ads(), TypeUrls: []string{pack(&networkrbacv3.RBAC{}).GetTypeUrl()},
		}}},
		networkFilter(t.revocationName(revoking), &networkrbacv3.RBAC{
			StatPrefix: "revocation", EnforcementType: networkrbacv3.RBAC_CONTINUOUS,
			Rules: &rbacv3.RBAC{Action: rbacv3.RBAC_DENY, Policies: map[string]*rbacv3.Policy{"revoked": {
				Permissions: []*rbacv3.Permission{anyRequest()},
				Principals:  []*rbacv3.Principal{{Identifier: &rbacv3.Principal_Any{Any: true}}},
				Condition:   revoked(),
			}}},
		}),
	}
}

// revocationName changes with the cluster. Envoy replaces a cluster that is edited, and the connections through the old
// one would be out of every later deny's reach. So they are drained.
func (t translator) revocationName(revoking *mesh.Cluster) string {
	var encoded []byte
	if revoking != nil {
		// The cluster's own part reports its Problems.
		t.problems = new([]mesh.Problem)
		encoded = pack(t.clusters(*revoking)[0]).GetValue()
	}
	return fmt.Sprintf("xds:revocation:%x", xxhash.Sum64(encoded))
}

func connectionRules(name string, access mesh.Access) *corev3.TypedExtensionConfig {
	// The stat prefix is Consul's, so that dashboards keep counting denials.
	return extension(name, &networkrbacv3.RBAC{StatPrefix: "connect_authz", Matcher: callerMatcher(access, func(v mesh.Verdict) string {
		if v.AllowsConnection() {
			return allowed
		}
		return denied
	})})
}

const revocationKey = "xds"

// addRevocation puts on a cluster's endpoints what the revocation filter reads.
//
// That filter holds no reference to the metadata while it reads, so replacing it under a busy connection crashes Envoy.
// Hence one more endpoint, never dialled, with equal metadata and an address that changes with it. Envoy keeps one copy
// of equal metadata, and frees an endpoint that was removed only after each worker has left its current event.
func addRevocation(assignment *endpointv3.ClusterLoadAssignment, access mesh.Access) {
	metadata := &corev3.Metadata{FilterMetadata: revocationMetadata(access)}
	keeper := address(mesh.Address{Path: fmt.Sprintf("/xds/keeps-intentions/%x", xxhash.Sum64(pack(metadata).GetValue()))})
	group := assignment.GetEndpoints()[0]
	group.LbEndpoints = append(group.LbEndpoints, &endpointv3.LbEndpoint{
		HostIdentifier: &endpointv3.LbEndpoint_Endpoint{Endpoint: &endpointv3.Endpoint{Address: keeper}},
		HealthStatus:   corev3.HealthStatus_UNHEALTHY,
	})
	for _, endpoint := range group.GetLbEndpoints() {
		endpoint.Metadata = metadata
	}
}

// revocationMetadata is what revoked reads: the default, and the local IDs of the callers that differ from it.
func revocationMetadata(access mesh.Access) map[string]*structpb.Struct {
	except := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	for caller, verdict := range access.Callers {
		if verdict.AllowsConnection() != access.Others.AllowsConnection() {
			except.Fields[mesh.SPIFFEID(access.TrustDomain, access.Datacenter, caller)] = structpb.NewBoolValue(true)
		}
	}
	return map[string]*structpb.Struct{revocationKey: {Fields: map[string]*structpb.Value{
		"default_allow": structpb.NewBoolValue(access.Others.AllowsConnection()),
		"except":        structpb.NewStructValue(except),
		"local":         structpb.NewStringValue(localPrefix(access)),
		"to_local":      structpb.NewStringValue(localPrefix(access) + `\1`),
	}}}
}

// revoked is this CEL expression, where m is the endpoint's metadata:
//
//	((id.startsWith(m.local) ? id : re.extract(id, "^.*?/svc/(.*)$", m.to_local)) in m.except) == m.default_allow
//
// Only callers from other datacenters pay for the regular expression.
func revoked() *expr.Expr {
	var nodes int64
	node := func(e *expr.Expr) *expr.Expr {
		nodes++
		e.Id = nodes
		return e
	}
	path := func(root string, fields ...string) *expr.Expr {
		e := node(&expr.Expr{ExprKind: &expr.Expr_IdentExpr{IdentExpr: &expr.Expr_Ident{Name: root}}})
		for _, field := range fields {
			e = node(&expr.Expr{ExprKind: &expr.Expr_SelectExpr{SelectExpr: &expr.Expr_Select{Operand: e, Field: field}}})
		}
		return e
	}
	method := func(target *expr.Expr, function string, args ...*expr.Expr) *expr.Expr {
		return node(&expr.Expr{ExprKind: &expr.Expr_CallExpr{CallExpr: &expr.Expr_Call{Target: target, Function: function, Args: args}}})
	}
	call := func(function string, args ...*expr.Expr) *expr.Expr { return method(nil, function, args...) }
	id := func() *expr.Expr { return path("connection", "uri_san_peer_certificate") }
	m := func(field string) *expr.Expr {
		return path("xds", "upstream_host_metadata", "filter_metadata", revocationKey, field)
	}
	service := node(&expr.Expr{ExprKind: &expr.Expr_ConstExpr{
		ConstExpr: &expr.Constant{ConstantKind: &expr.Constant_StringValue{StringValue: "^.*?/svc/(.*)$"}},
	}})
	localID := call("_?_:_", method(id(), "startsWith", m("local")), id(), call("re.extract", id(), service, m("to_local")))
	return call("_==_", call("@in", localID, m("except")), m("default_allow"))
}
