package mesh

import "net/netip"

// Listener accepts connections on one address, and hands each to one of its Chains. Every listener of every kind of
// proxy has this shape.
type Listener struct {
	Name    string
	Address Address
	// Inbound marks traffic towards a service that the proxy stands for, and Transit that of a mesh gateway.
	Inbound  bool
	Transit  bool
	Dispatch Dispatch
	Chains   []Chain
	// VirtualRanges are set for ByDestination.
	VirtualRanges []netip.Prefix

	// ExactBalance spreads connections evenly over Envoy's workers.
	ExactBalance bool
	Keepalive    *Keepalive
	// ProxyProtocol expects a PROXY header, with the client's address, on each connection.
	ProxyProtocol bool
	// AccessLog logs the connections that no chain takes, if it asks for those.
	AccessLog *AccessLog
	// Override replaces the listener. If the first of Chains has Intentions, each of the user's chains gets those, and
	// that chain's TLS.
	Override Override
	Patches  []PropertyOverride
}

// Dispatch is what a Listener looks at to choose a Chain.
type Dispatch int

const (
	// BySocket looks at ChainMatch.Sources and ChainMatch.Port. A change of those cuts the chain's connections.
	BySocket Dispatch = iota
	// ByServerName looks at ChainMatch.ServerNames, as gateways do.
	ByServerName
	// ByDestination looks at ChainMatch.Destinations, on the listener to which iptables redirects an app's connections.
	// It refuses the addresses in VirtualRanges that no chain has, and its own address.
	ByDestination
)

// Chain is a filter chain: what becomes of the connections that it matches.
type Chain struct {
	// Name is empty on a listener that dispatches BySocket. Otherwise it must stay the same while Match changes, or the
	// chain's connections are cut.
	Name  string
	Match ChainMatch
	// TLS is nil for a plain chain.
	TLS      *ServerTLS
	Protocol Protocol
	// Filters are in the order in which a call meets them. The last is a TCPProxy or an HTTPRouter, as Protocol says.
	Filters []Filter
}

// ChainMatch selects a Chain's connections. A connection that no chain takes is closed.
type ChainMatch struct {
	// Default takes the connections that no other chain does.
	Default bool
	// Sources are the addresses that may connect.
	Sources []netip.Prefix
	// Port is the one that the client dialled, before iptables redirected it.
	Port uint16
	// ServerNames are those of the client's TLS handshake. Each may start with "*.", end with ".*", or both.
	ServerNames  []string
	Destinations []Destination
}

// Destination is where an app behind a transparent proxy dials.
type Destination struct {
	Addresses []netip.Addr
	// Port narrows Addresses. With no Addresses it takes that port on any address outside the mesh, if ServerName is
	// empty or the app's TLS handshake names it.
	Port       uint16
	ServerName string
}

// AccessLog is where and how connections and requests are logged.
type AccessLog struct {
	// Path is a file. Without one, the log goes to standard output or standard error.
	Path   string
	Stderr bool
	// Text or JSON is the format. With neither, it is Consul's default set of fields.
	Text string
	JSON map[string]any
	// Unmatched also logs connections that the listener refuses.
	Unmatched bool
}
