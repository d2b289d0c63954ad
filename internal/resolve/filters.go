package resolve

import "github.com/xds/xds/internal/mesh"

// chainSpec says what a filter chain must do. The zero value of a field leaves its filter out.
type chainSpec struct {
	protocol mesh.Protocol

	maxConnections uint32
	clientCert     *mesh.ForwardClientCert
	byServerName   bool
	intentions     mesh.Intentions
	onDemand       bool

	// The protocol decides which of these two ends the chain.
	tcp  mesh.TCPProxy
	http mesh.HTTPRouter
}

// filters is the one place that decides the order of filters, for every listener of every kind of proxy: who is
// calling, whether they may, and then where the call goes. As in Consul, gRPC's filters also see denied calls.
func (s chainSpec) filters() (list []mesh.Filter) {
	isHTTP := s.protocol.IsHTTP()
	if isHTTP && s.clientCert != nil {
		list = append(list, *s.clientCert)
	}
	if s.protocol == mesh.GRPC {
		list = append(list, mesh.GRPCStats{}, mesh.GRPCBridge{})
	}
	if s.intentions.Name != "" {
		list = append(list, s.intentions)
	}
	if s.maxConnections > 0 {
		list = append(list, mesh.ConnectionLimit{Max: s.maxConnections})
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
	return p.newChainSpec(statPrefix, mesh.TCP).chain("no-route", mesh.ChainMatch{Default: true}, nil)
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
