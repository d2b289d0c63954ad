package translate

import (
	"fmt"
	"sync"

	"github.com/cespare/xxhash/v2"
	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	endpointv3 "github.com/envoyproxy/go-control-plane/envoy/config/endpoint/v3"
	listenerv3 "github.com/envoyproxy/go-control-plane/envoy/config/listener/v3"
	rbacv3 "github.com/envoyproxy/go-control-plane/envoy/config/rbac/v3"
	networkrbacv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/rbac/v3"
	expr "google.golang.org/genproto/googleapis/api/expr/v1alpha1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xds/xds/internal/mesh"
)

// EDS is the only thing that changes under an open TCP connection. So the intentions also travel in the metadata of the
// endpoints behind a chain, and a filter reads them there for each chunk of bytes that the caller sends.

// revocationKey is the namespace of that metadata.
const revocationKey = "xds"

// revocationFilter closes a connection to the cluster once its caller is denied.
func (t translator) revocationFilter(intentions mesh.Intentions) *listenerv3.Filter {
	config := &listenerv3.Filter_TypedConfig{TypedConfig: proto.CloneOf(revocationConfig())}
	return &listenerv3.Filter{Name: t.revocationName(intentions), ConfigType: config}
}

// revocationConfig is the same in every chain.
var revocationConfig = sync.OnceValue(func() *anypb.Any {
	revoked := &rbacv3.Policy{
		Permissions: []*rbacv3.Permission{{Rule: &rbacv3.Permission_Any{Any: true}}},
		Principals:  []*rbacv3.Principal{{Identifier: &rbacv3.Principal_Any{Any: true}}},
		Condition:   callerIsRevoked(),
	}
	return pack(&networkrbacv3.RBAC{
		// It counts each chunk. With two labels in the prefix, those counts stay out of the metric of admissions.
		StatPrefix:      "xds.revocation",
		EnforcementType: networkrbacv3.RBAC_CONTINUOUS,
		Rules: &rbacv3.RBAC{
			Action:   rbacv3.RBAC_DENY,
			Policies: map[string]*rbacv3.Policy{"revoked": revoked},
		},
	})
})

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
	path := fmt.Sprintf("%s%x", mesh.PlaceholderPath, xxhash.Sum64(pack(metadata).GetValue()))
	keeper := endpointAt(address(mesh.Address{Path: path}))
	keeper.HealthStatus = corev3.HealthStatus_UNHEALTHY
	group := assignment.GetEndpoints()[0]
	group.LbEndpoints = append(group.LbEndpoints, keeper)
	for _, endpoint := range group.GetLbEndpoints() {
		endpoint.Metadata = metadata
	}
}

// revocationMetadata is what callerIsDenied reads: the default, and the local IDs of the callers that differ from it.
// Each peer has its own default, and its callers are listed as TRUST_DOMAIN/NAME.
func revocationMetadata(access mesh.Access) *corev3.Metadata {
	exceptions := map[string]*structpb.Value{}
	for _, name := range access.Exceptions() {
		exceptions[localIDPrefix(access)+asInID(name)] = structpb.NewBoolValue(true)
	}
	peers := map[string]*structpb.Value{}
	for _, peer := range access.Peers {
		peers[peer.TrustDomain] = structpb.NewBoolValue(peer.Others.AllowsConnection())
		for _, name := range peer.Exceptions() {
			exceptions[peer.TrustDomain+"/"+asInID(name)] = structpb.NewBoolValue(true)
		}
	}
	fields := map[string]*structpb.Value{
		"default_allow": structpb.NewBoolValue(access.Others.AllowsConnection()),
		"except":        structpb.NewStructValue(&structpb.Struct{Fields: exceptions}),
		"local":         structpb.NewStringValue(localIDPrefix(access)),
		"to_local":      structpb.NewStringValue(localIDPrefix(access) + `\1`),
		"domain":        structpb.NewStringValue(anyDatacenterPrefix(access)),
		"peers":         structpb.NewStructValue(&structpb.Struct{Fields: peers}),
	}
	namespaces := map[string]*structpb.Struct{revocationKey: {Fields: fields}}
	addShortcuts(namespaces, access)
	return &corev3.Metadata{FilterMetadata: namespaces}
}

// addShortcuts adds what callerIsPlainlyAllowed reads. Under default deny, the local ID of each allowed caller is a
// namespace of its own. Under default allow with no exception, "open" is what every ID of this mesh starts with.
func addShortcuts(namespaces map[string]*structpb.Struct, access mesh.Access) {
	const startsNoID = "-"
	open := startsNoID
	exceptions := access.Exceptions()
	switch {
	case !access.Others.AllowsConnection():
		for _, name := range exceptions {
			namespaces[localIDPrefix(access)+asInID(name)] = &structpb.Struct{}
		}
	case len(exceptions) == 0:
		open = anyDatacenterPrefix(access)
	}
	namespaces[revocationKey].Fields["open"] = structpb.NewStringValue(open)
}

// callerIsRevoked confirms a denial. Each mention of the metadata reads it anew, so when the default flips in between,
// one list of exceptions meets the other default, and would cut an allowed caller. Only a denial pays for the second
// look. The opposite error lets one chunk through on a connection that was silent since its deny.
func callerIsRevoked() *expr.Expr {
	var tree celTree
	denied := tree.call("_&&_", callerIsDenied(&tree), callerIsDenied(&tree))
	return tree.call("_?_:_", callerIsPlainlyAllowed(&tree), tree.truth(false), denied)
}

func callerID(tree *celTree) *expr.Expr { return tree.path("connection", "uri_san_peer_certificate") }

// hostMetadata is the namespaces of the endpoint's metadata, or a path into them.
func hostMetadata(tree *celTree, path ...string) *expr.Expr {
	return tree.path("xds", append([]string{"upstream_host_metadata", "filter_metadata"}, path...)...)
}

// callerIsPlainlyAllowed settles nearly all chunks with one or two mentions of the metadata, each of which costs Envoy
// about a microsecond.
func callerIsPlainlyAllowed(tree *celTree) *expr.Expr {
	return tree.call("_||_",
		tree.call("@in", callerID(tree), hostMetadata(tree)),
		tree.method(callerID(tree), "startsWith", hostMetadata(tree, revocationKey, "open")))
}

// callerIsDenied is this CEL expression, where id is the caller's URI SAN and m is the endpoint's metadata:
//
//	id.startsWith(m.domain)
//	? ((id.startsWith(m.local) ? id : re.extract(id, "^.*?/svc/(.*)$", m.to_local)) in m.except) == m.default_allow
//	: !(DOMAIN in m.peers) || (DOMAIN/NAME in m.except) == m.peers[DOMAIN]
//
// Only callers from other datacenters and from peers pay for a regular expression.
func callerIsDenied(tree *celTree) *expr.Expr {
	id := func() *expr.Expr { return callerID(tree) }
	m := func(field string) *expr.Expr { return hostMetadata(tree, revocationKey, field) }
	localID := tree.call("_?_:_",
		tree.method(id(), "startsWith", m("local")),
		id(),
		tree.call("re.extract", id(), tree.text("^.*?/svc/(.*)$"), m("to_local")))
	ownIsDenied := tree.call("_==_", tree.call("@in", localID, m("except")), m("default_allow"))

	ofID := func(parts string) *expr.Expr {
		return tree.call("re.extract", id(), tree.text("^spiffe://([^/]*)/.*?/svc/(.*)$"), tree.text(parts))
	}
	const domain, domainAndName = `\1`, `\1/\2`
	peerIsDenied := tree.call("_||_",
		tree.call("!_", tree.call("@in", ofID(domain), m("peers"))),
		tree.call("_==_", tree.call("@in", ofID(domainAndName), m("except")), tree.call("_[_]", m("peers"), ofID(domain))))
	return tree.call("_?_:_", tree.method(id(), "startsWith", m("domain")), ownIsDenied, peerIsDenied)
}
