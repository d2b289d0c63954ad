package resolve

import (
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// chainSpec says what a filter chain must do. The zero value of a field leaves its filter out.
type chainSpec struct {
	protocol mesh.Protocol

	maxConnections uint32
	clientCert     *mesh.ForwardClientCert
	byServerName   bool
	jwt            mesh.JWT
	intentions     mesh.Intentions
	denialLog      *mesh.DenialLog
	rateLimit      mesh.RateLimit
	extensions     []mesh.Extension
	onDemand       bool

	// The protocol decides which of these two ends the chain.
	tcp  mesh.TCPProxy
	http mesh.HTTPRouter
}

// filters is the one place that decides the order of filters, for every listener of every kind of proxy: who is
// calling, whether they may, how often, the user's extensions, and then where the call goes. As in Consul, gRPC's
// filters also see denied calls.
func (s chainSpec) filters() (list []mesh.Filter) {
	isHTTP := s.protocol.IsHTTP()
	if isHTTP && s.clientCert != nil {
		list = append(list, *s.clientCert)
	}
	if s.protocol == mesh.GRPC {
		list = append(list, mesh.GRPCStats{}, mesh.GRPCBridge{})
	}
	if s.jwt.Name != "" {
		list = append(list, s.jwt)
	}
	if s.intentions.Name != "" {
		list = append(list, s.intentions)
	}
	if isHTTP && s.intentions.Name != "" && slices.ContainsFunc(s.extensions, s.readsCaller) {
		list = append(list, mesh.CallerMetadata{})
	}
	if s.denialLog != nil {
		list = append(list, *s.denialLog)
	}
	if s.rateLimit.Overall.PerSecond > 0 || len(s.rateLimit.Rules) > 0 {
		list = append(list, s.rateLimit)
	}
	if s.maxConnections > 0 {
		list = append(list, mesh.ConnectionLimit{Max: s.maxConnections})
	}
	for _, extension := range s.extensions {
		if extension.Fits(s.protocol) {
			list = append(list, extension)
		}
	}
	if s.byServerName {
		list = append(list, mesh.ClusterByServerName{})
	}
	if s.onDemand {
		list = append(list, mesh.OnDemandClusters{})
	}
	if isHTTP {
		return append(list, s.http)
	}
	return append(list, s.tcp)
}

func (s chainSpec) readsCaller(extension mesh.Extension) bool {
	return extension.Fits(s.protocol) && extension.Log == nil
}

// chain returns the chain for some connections. Its TLS side may be nil.
func (s chainSpec) chain(name string, match mesh.ChainMatch, tls *mesh.ServerTLS) mesh.Chain {
	return mesh.Chain{
		Name:     name,
		Match:    match,
		TLS:      tls,
		Protocol: s.protocol,
		Filters:  s.filters(),
	}
}

// onlyChain returns the chains of a listener that takes every connection, without TLS.
func (s chainSpec) onlyChain() []mesh.Chain {
	return []mesh.Chain{s.chain("", mesh.ChainMatch{Default: true}, nil)}
}

// refusingChain closes the connections that no other chain takes, and counts them.
func refusingChain(p *registered, statPrefix string) mesh.Chain {
	return refusingSpec(p, statPrefix).chain("no-route", mesh.ChainMatch{Default: true}, nil)
}

// refusingSpec has no cluster.
func refusingSpec(p *registered, statPrefix string) chainSpec {
	spec := p.newChainSpec(statPrefix, mesh.TCP)
	spec.extensions = nil
	return spec
}

// newGuardedSpec is newChainSpec for a chain that takes the mesh's calls to a cluster of an Inbound.
func (p *registered) newGuardedSpec(
	statPrefix string, inbound mesh.Inbound, cluster *mesh.Cluster, problems *mesh.Problems,
) chainSpec {
	spec := p.newChainSpec(statPrefix, cluster.Protocol)
	spec.clientCert = &mesh.ForwardClientCert{}
	spec.intentions = p.intentionsFilter(inbound, cluster)
	if hasJWTFilter(p.consul, inbound.Callee) {
		spec.jwt.Name = jwtCheckName(inbound)
	}
	spec.extensions = p.extensions.inbound
	spec.denialLog = p.denialLog(inbound.Callee, problems)
	spec.rateLimit = p.rateLimit(cluster.Protocol, problems)
	spec.tcp.Cluster = cluster.Name
	return spec
}

// intentionsFilter returns the filter for a chain that leads to a cluster of an Inbound.
func (p *registered) intentionsFilter(inbound mesh.Inbound, cluster *mesh.Cluster) mesh.Intentions {
	filter := mesh.Intentions{Name: inbound.Name, Cluster: cluster}
	mayHaveTCPChain := !inbound.HTTP || !inbound.Override.IsZero()
	if mayHaveTCPChain && (p.profile == mesh.ClassicEnvoy || cluster.DNS != nil) {
		// The Problems belong to the Inbound, which has the same Access.
		filter.Access, _ = Access(p.consul.state, inbound.Callee)
	}
	return filter
}

// newChainSpec returns what the chains for a proxy's own calls have in common. The caller adds the cluster or the route
// table.
func (p *registered) newChainSpec(statPrefix string, protocol mesh.Protocol) chainSpec {
	return chainSpec{
		protocol:   protocol,
		extensions: p.extensions.outbound,
		tcp: mesh.TCPProxy{
			StatPrefix:  statPrefix,
			IdleTimeout: p.config.idleTimeout,
			AccessLog:   p.accessLog,
		},
		http: mesh.HTTPRouter{
			StatPrefix:   statPrefix,
			MaxHeadersKB: p.config.maxHeadersKB,
			Upgrades:     p.config.upgrades,
			AccessLog:    p.accessLog,
			Tracing:      p.config.tracing,
		},
	}
}
