package resolve

import "github.com/xds/xds/internal/mesh"

// chainSpec says what a filter chain must do. The zero value of a field leaves its filter out.
type chainSpec struct {
	protocol mesh.Protocol

	maxConnections    uint32
	forwardClientCert bool
	intentions        mesh.Intentions
	// routeByDestination lets routes match on the address that the app dialled.
	routeByDestination bool
	onDemand           bool

	// The protocol decides which of these two ends the chain.
	tcp  mesh.TCPProxy
	http mesh.HTTPRouter
}

// filters is the one place that decides the order of filters, for every listener of every kind of proxy: how many may
// connect, who is calling, whether they may, and then where the call goes.
func (s chainSpec) filters() (list []mesh.Filter) {
	isHTTP := s.protocol.IsHTTP()
	if s.maxConnections > 0 {
		list = append(list, mesh.ConnectionLimit{Max: s.maxConnections})
	}
	if isHTTP && s.forwardClientCert {
		list = append(list, mesh.ForwardClientCert{})
	}
	if s.intentions.Name != "" {
		list = append(list, s.intentions)
	}
	if isHTTP && s.routeByDestination {
		list = append(list, mesh.OriginalDestinationHeader{})
	}
	if s.onDemand {
		list = append(list, mesh.OnDemandClusters{})
	}
	if s.protocol == mesh.GRPC {
		list = append(list, mesh.GRPCStats{}, mesh.GRPCBridge{})
	}
	if isHTTP {
		return append(list, s.http)
	}
	return append(list, s.tcp)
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

// newChainSpec returns what all of a proxy's chains have in common. The caller adds the cluster or the route table.
func (p *registered) newChainSpec(statPrefix string, protocol mesh.Protocol) chainSpec {
	return chainSpec{
		protocol: protocol,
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

// upstreamStatPrefix is the one that Consul's bootstrap parses into tags.
func upstreamStatPrefix(c *consul, service mesh.ServiceID) string {
	return "upstream." + service.Name + ".default.default." + c.datacenterOf(service)
}
