package mesh

import "net/netip"

// Bootstrap is what an Envoy needs to find the server.
type Bootstrap struct {
	// NodeID and Cluster are Envoy's node.id and node.cluster.
	NodeID  string
	Cluster string
	// Own is set for a user-run Envoy, with Identity and Services as in its node.metadata.xds.
	Own      bool
	Identity string
	Services []string
	// GatewayAddress, if set, opens a listener on the ready route table of a user-run Envoy.
	GatewayAddress netip.AddrPort
	// ConsulNode tells a registered proxy from those with the same ID on other nodes.
	ConsulNode string
	// Admin is the address of Envoy's own admin interface, if it has one.
	Admin netip.AddrPort

	// The server is at ServerPath, or else at ServerHost and ServerPort.
	ServerPath string
	ServerHost string
	ServerPort uint16
	// CAFile turns on TLS.
	CAFile     string
	ServerName string
	CertFile   string
	KeyFile    string
	Token      Secret
	// StateOfTheWorld chooses that variant of the protocol over delta.
	StateOfTheWorld bool
}

// ServerAccess is how an Envoy opens a stream to the server.
type ServerAccess struct {
	// Cluster is the one in its bootstrap that leads there.
	Cluster         string
	Token           Secret
	StateOfTheWorld bool
}
