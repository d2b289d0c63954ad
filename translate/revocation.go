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

// EDS is the only thing that changes under an open TCP connection. So the intentions also travel in the metadata of the
// endpoints behind a chain, and a filter reads them there for each chunk of bytes that the caller sends.

// revocationKey is the namespace of that metadata.
const revocationKey = "xds"

// revocationFilter closes a connection to the cluster once its caller is denied.
func (t translator) revocationFilter(intentions mesh.Intentions) *listenerv3.Filter {
	revoked := &rbacv3.Policy{
		Permissions: []*rbacv3.Permission{{Rule: &rbacv3.Permission_Any{Any: true}}},
		Principals:  []*rbacv3.Principal{{Identifier: &rbacv3.Principal_Any{Any: true}}},
		Condition:   callerIsRevoked(),
	}
	return networkFilter(t.revocationName(intentions), &networkrbacv3.RBAC{
		// It counts each chunk. With two labels in the prefix, those counts stay out of the metric of admissions.
		StatPrefix:      "xds.revocation",
		EnforcementType: networkrbacv3.RBAC_CONTINUOUS,
		Rules: &rbacv3.RBAC{
			Action:   rbacv3.RBAC_DENY,
			Policies: map[string]*rbacv3.Policy{"revoked": revoked},
		},
	})
}

// revocationName names the filter after a hash of the cluster. When a cluster is edited, open connections keep its old
// endpoints, whose metadata no later deny would reach. The new name changes the chain, so Envoy drains them.
//
// Endpoints that Envoy resolves itself have no metadata. The hash is then of the rules, so that a deny drains.
func (t translator) revocationName(intentions mesh.Intentions) string {
	// The cluster's own part reports its Problems.
	t.problems = new(mesh.Problems)
	encoded := pack(t.clusters(*intentions.Cluster)[0]).GetValue()
	if intentions.Cluster.DNS != nil {
		encoded = pack(connectionRules(intentions.Access)).GetValue()
	}
	return fmt.Sprintf("xds:revocation:%x", xxhash.Sum64(encoded))
}

// addRevocation puts on a cluster's endpoints what the revocation filter reads.
//
// That filter holds no reference to the metadata while it reads, so replacing it under a busy connection crashes Envoy.
// Hence one more endpoint, never dialled, with equal metadata and an address that changes with it. Envoy keeps one copy
// of equal metadata, and frees an endpoint that was removed only after each worker has left its current event.
func addRevocation(assignment *endpointv3.ClusterLoadAssignment, access mesh.Access) {
	metadata := revocationMetadata(access)
	path := fmt.Sprintf("/xds/keeps-intentions/%x", xxhash.Sum64(pack(metadata).GetValue()))
	keeper := endpointAt(address(mesh.Address{Path: path}))
	keeper.HealthStatus = corev3.HealthStatus_UNHEALTHY
	group := assignment.GetEndpoints()[0]
	group.LbEndpoints = append(group.LbEndpoints, keeper)
	for _, endpoint := range group.GetLbEndpoints() {
		endpoint.Metadata = metadata
	}
}

// revocationMetadata is what callerIsDenied reads: the default, and the local IDs of the callers that differ from it.
func revocationMetadata(access mesh.Access) *corev3.Metadata {
	defaultAllow := access.Others.AllowsConnection()
	exceptions := map[string]*structpb.Value{}
	for _, name := range access.Exceptions() {
		exceptions[mesh.SPIFFEID(access.TrustDomain, access.Datacenter, name)] = structpb.NewBoolValue(true)
	}
	fields := map[string]*structpb.Value{
		"default_allow": structpb.NewBoolValue(defaultAllow),
		"except":        structpb.NewStructValue(&structpb.Struct{Fields: exceptions}),
		"local":         structpb.NewStringValue(localIDPrefix(access)),
		"to_local":      structpb.NewStringValue(localIDPrefix(access) + `\1`),
	}
	return &corev3.Metadata{FilterMetadata: map[string]*structpb.Struct{revocationKey: {Fields: fields}}}
}

// callerIsRevoked confirms a denial. Each mention of the metadata reads it anew, so when the default flips in between,
// one list of exceptions meets the other default, and would cut an allowed caller. Only a denial pays for the second
// look. The opposite error lets one chunk through on a connection that was silent since its deny.
func callerIsRevoked() *expr.Expr {
	var tree celTree
	return tree.call("_&&_", callerIsDenied(&tree), callerIsDenied(&tree))
}

// callerIsDenied is this CEL expression, where id is the caller's URI SAN and m is the endpoint's metadata:
//
//	((id.startsWith(m.local) ? id : re.extract(id, "^.*?/svc/(.*)$", m.to_local)) in m.except) == m.default_allow
//
// Only callers from other datacenters pay for the regular expression.
func callerIsDenied(tree *celTree) *expr.Expr {
	id := func() *expr.Expr { return tree.path("connection", "uri_san_peer_certificate") }
	m := func(field string) *expr.Expr {
		return tree.path("xds", "upstream_host_metadata", "filter_metadata", revocationKey, field)
	}
	serviceName := tree.text("^.*?/svc/(.*)$")
	localID := tree.call("_?_:_",
		tree.method(id(), "startsWith", m("local")),
		id(),
		tree.call("re.extract", id(), serviceName, m("to_local")))
	isException := tree.call("@in", localID, m("except"))
	return tree.call("_==_", isException, m("default_allow"))
}

// celTree builds the syntax tree of a CEL expression, which is the form that Envoy takes. It numbers the nodes.
type celTree struct{ nodes int64 }

func (c *celTree) node(e *expr.Expr) *expr.Expr {
	c.nodes++
	e.Id = c.nodes
	return e
}

func (c *celTree) text(value string) *expr.Expr {
	constant := &expr.Constant{ConstantKind: &expr.Constant_StringValue{StringValue: value}}
	return c.node(&expr.Expr{ExprKind: &expr.Expr_ConstExpr{ConstExpr: constant}})
}

// path is variable.field.field.
func (c *celTree) path(variable string, fields ...string) *expr.Expr {
	e := c.node(&expr.Expr{ExprKind: &expr.Expr_IdentExpr{IdentExpr: &expr.Expr_Ident{Name: variable}}})
	for _, field := range fields {
		e = c.node(&expr.Expr{ExprKind: &expr.Expr_SelectExpr{SelectExpr: &expr.Expr_Select{Operand: e, Field: field}}})
	}
	return e
}

func (c *celTree) method(receiver *expr.Expr, function string, args ...*expr.Expr) *expr.Expr {
	call := &expr.Expr_Call{Target: receiver, Function: function, Args: args}
	return c.node(&expr.Expr{ExprKind: &expr.Expr_CallExpr{CallExpr: call}})
}

func (c *celTree) call(function string, args ...*expr.Expr) *expr.Expr {
	return c.method(nil, function, args...)
}
