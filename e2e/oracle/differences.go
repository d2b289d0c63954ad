package oracle

import (
	"fmt"
	"strings"
	"sync"
)

// Difference is one way in which xds differs from Consul's own xDS on purpose.
type Difference struct {
	// Subject is short, and unique in the list.
	Subject string
	// What has one fact in each item.
	What []string
	Why  string

	// undo takes it out of the resources of both servers.
	undo []func(configs)
	// added and lacking are expressions for the stat series that only xds, or only Consul, gives.
	added   string
	lacking string
	// recounted is one for the counters whose values differ.
	recounted string
}

// The Subjects of those that apps and callers can see.
const (
	MoreRequests = "More requests"
	Permissions  = "Permissions"
	Ingress      = "Ingress"
)

// Differences lists them all, in the order in which they are undone.
//
//nolint:lll // the texts are those of the docs
func Differences() []Difference {
	return []Difference{{
		Subject: "Delivery",
		What: []string{
			"Certificates come by SDS, and routes by RDS. Both have stats of their own.",
			"The label `envoy_tls_certificate` names the certificate.",
			"A service's name is looked for only in a certificate's URI.",
		},
		Why:   "A renewal or a new route cuts no connection",
		undo:  []func(configs){inlineSecretsAndRoutes},
		added: `^envoy_(sds|http_.*rds)_|^envoy_http_\w+_peer_\w+_(config_reload|init_fetch|update_|version)|_ssl_context_update_by_sds|_secrets_not_ready`,
	}, {
		Subject: "Filter chains",
		What: []string{
			"A matcher chooses the chain.",
			"A port waits for the client's first bytes only if it needs them.",
		},
		Why:  "A new service cuts no connection, and a server may speak first",
		undo: []func(configs){keyChainsByMatch},
	}, {
		Subject: "Intentions",
		What: []string{
			"The rules come by RDS or ECDS.",
			"`local_app` is an EDS cluster with a second endpoint, which is always unhealthy. **So alert on its `membership_healthy`, and not on a ratio.**",
		},
		Why:   "[A deny ends that caller's connections](security.md#what-a-deny-does), and no others",
		undo:  []func(configs){markIntentions},
		added: `^envoy_(extension_config_discovery|xds_revocation)_|envoy_cluster_name="local_app"`,
	}, {
		Subject: Permissions,
		What: []string{
			"A caller that is limited by path is denied [ambiguous spellings](#path-spellings).",
			"`Invert` also matches a missing header.",
		},
		Why: "Either could slip past a deny",
	}, {
		Subject: MoreRequests,
		What: []string{
			"HTTP/1.0, WebSockets and an offer to upgrade to TLS are served.",
			"A terminating gateway offers ALPN.",
		},
		Why:  "Consul answers such requests with 426 or 403",
		undo: []func(configs){dropLeniency},
	}, {
		Subject: "Many services",
		What: []string{
			"If transparent mode or `*` covers more than 16 services, each cluster and its stats appear at its first use.",
			"That first use needs `xds`.",
		},
		Why:   "Each cluster delays Envoy's start by tens of milliseconds",
		undo:  []func(configs){dropOnDemand},
		added: `_on_demand_cluster_|^envoy_cluster_manager_odcds`,
	}, {
		Subject: "Table names",
		What: []string{
			"A terminating gateway's route tables start with `xds:guarded:`.",
			"On an ingress listener with a certificate for each service, the plain chain has the table `PORT_plain`.",
		},
		Why:     "Open connections keep working during a move",
		undo:    []func(configs){matchTableNames},
		lacking: `^envoy_http_.*rds_.*consul_source_service="terminating"`,
	}, {
		Subject: Ingress,
		What: []string{
			"The address that connected is appended to `X-Forwarded-For`.",
			"A host matches on any port.",
			"TLS asks for no client certificate.",
			"The listener's TLS versions hold for every service.",
		},
		Why:  "Apps see the client, also behind a balancer",
		undo: []func(configs){dropIngressAdditions},
	}, {
		Subject: "Terminating",
		What: []string{
			"`xds` resolves hostnames where it can.",
			"An unknown SNI leads nowhere.",
		},
		Why:  "All instances get calls, and none passes without mTLS",
		undo: []func(configs){matchTerminating},
	}, {
		Subject: "A gateway's `*`",
		What: []string{
			"A terminating gateway gets no calls for a service that has sidecars.",
			"An ingress gateway leaves out Destinations.",
			"An ingress gateway opens its port before any service fits.",
		},
		Why:  "With Consul such calls and checks fail",
		undo: []func(configs){narrowWildcards},
	}, {
		Subject: "Mesh gateway",
		What: []string{
			"An SNI leads only to a service, an import or a server.",
			"The SNI of a server matches in any DNS domain.",
			"Calls pass to a service that has only sidecars.",
			"Calls pass to subsets and exports behind a terminating gateway.",
			"An HTTP export offers ALPN.",
			"An HTTP export passes on no DNS name of its caller.",
		},
		Why:  "No SNI reaches a cluster with the gateway's certificate. With Consul such calls fail",
		undo: []func(configs){matchMeshGateway, dropExtraPassages, dropTerminatedExports},
	}, {
		Subject: "Peers",
		What: []string{
			"A peer's roots vouch for its own trust domain alone.",
			"A certificate vouches for one caller.",
			"`X-Forwarded-Client-Cert` is dropped after the intentions have read it.",
			"All of a peer's gateways are ejected only if a failover follows.",
		},
		Why:  "A peer's deny holds, and five failed calls do not cost half a minute",
		undo: []func(configs){matchPeerTrust, dropSecondCallerRoutes, sanitizeInListener, dropFullEjection},
	}, {
		Subject: "Balancing",
		What: []string{
			"A critical instance is never called.",
			"A failover starts when no instance is healthy.",
			"A sidecar without weights has those of its service.",
			"A split of 2.1% is not cut to 2.09%.",
		},
		Why:  "Consul documents it so",
		undo: []func(configs){dropHealthPolicies, dropAppWeights, truncateSplits},
	}, {
		Subject: "Prepared queries",
		What: []string{
			"The instance must have the certificate of the query's service.",
		},
		Why:  "Consul accepts any service",
		undo: []func(configs){dropQueryIdentity},
	}, {
		Subject: "`PrefixRewrite`",
		What: []string{
			"Rewriting `/v1` to `/` turns `/v1/x` into `/x`, and not into `//x`.",
		},
		Why:  "Rules on paths would refuse that",
		undo: []func(configs){dropSlashVariants},
	}, {
		Subject: "Shared targets",
		What: []string{
			"Two upstreams may have different settings for one target. The later one then has a cluster whose name starts with `2~`.",
		},
		Why:  "Consul gives both upstreams the settings of one",
		undo: []func(configs){mergeNumberedClusters},
	}, {
		Subject: "Ignored settings",
		What: []string{
			"A callee waits as long as the longest route to it.",
			"An ingress gateway applies its `connect_timeout_ms`, and the mode `local` towards peers.",
			"Hash policies apply under nested splitters.",
			"Tracing applies towards peers.",
			"Upstream settings apply to Destinations and direct calls.",
		},
		Why:  "Consul 1.14 drops these settings in silence",
		undo: []func(configs){dropTimeouts, dropNestedHashPolicies, dropPeerTracing, skipLocalGateway, dropUpstreamSettings},
	}, {
		Subject: "Overrides",
		What: []string{
			"The route tables of a replaced public listener are named `public_listener_N`.",
			"They count their 404s as `rq_direct_response`, and they get the tracing.",
			"A replaced cluster is also served under its usual name.",
		},
		Why:       "Intentions and routes keep working",
		recounted: `^envoy_http_no_route.*envoy_http_conn_manager_prefix="custom"`,
		undo:      []func(configs){matchOverrides},
	}, {
		Subject: "Exposed paths",
		What: []string{
			"HTTP/2 stays HTTP/2 on the port of a TCP service.",
			"Other ports work beside `envoy_local_cluster_json`.",
		},
		Why:  "With Consul such checks fail",
		undo: []func(configs){dropExposedHTTP2},
	}, {
		Subject: "Transparent mode",
		What: []string{
			"A sidecar reaches every allowed service, in that service's own protocol.",
			"That includes its own service, and one to which it has an explicit upstream.",
			"A Destination's IP address works with any `Host`.",
			"Other hosts on a Destination's port pass through.",
		},
		Why:   "With Consul such calls hang or fail",
		undo:  []func(configs){matchDestinations, dropDeniedInstances, dropExtraDestinations},
		added: `consul_(upstream|destination)_service="transparent"`,
	}}
}

// Markdown returns the Differences as the docs show them.
func Markdown() string {
	var text strings.Builder
	for _, d := range Differences() {
		fmt.Fprintf(&text, "**%s**\n\n- %s\n- *Why:* %s.\n\n", d.Subject, strings.Join(d.What, "\n- "), d.Why)
	}
	return text.String()
}

// Seen collects the Differences that comparisons have met, so that none stays in the list after it is gone.
type Seen struct{ keys sync.Map }

// The ways in which a Difference shows.
const (
	inResources = "resources"
	inAdded     = "added series"
	inLacking   = "lacking series"
	inCounts    = "counts"
	inCalls     = "calls"
)

func (s *Seen) add(d Difference, way string) { s.keys.Store(d.Subject+" in "+way, true) }

// InCall records that a call has shown a Difference.
func (s *Seen) InCall(subject string) { s.add(Difference{Subject: subject}, inCalls) }

// MissedInResources returns the Differences that should have shown in resources, and have not.
func (s *Seen) MissedInResources() (missed []string) {
	for _, d := range Differences() {
		missed = s.expect(missed, d.undo != nil, d, inResources)
	}
	return missed
}

// MissedInTraffic is MissedInResources for stats and calls.
func (s *Seen) MissedInTraffic() (missed []string) {
	for _, d := range Differences() {
		missed = s.expect(missed, d.added != "", d, inAdded)
		missed = s.expect(missed, d.lacking != "", d, inLacking)
		missed = s.expect(missed, d.recounted != "", d, inCounts)
		missed = s.expect(missed, d.undo == nil, d, inCalls)
	}
	return missed
}

func (s *Seen) expect(missed []string, expected bool, d Difference, way string) []string {
	key := d.Subject + " in " + way
	if _, seen := s.keys.Load(key); expected && !seen {
		return append(missed, key)
	}
	return missed
}
