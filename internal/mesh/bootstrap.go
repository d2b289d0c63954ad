package mesh

import "net/netip"

// Bootstrap is what an Envoy needs to find the server.
type Bootstrap struct {
	NodeID, Cluster string
	// Own is set for a user-run Envoy, with Identity and Services as in its node.metadata.xds.
	Own      bool
	Identity string
	Services []string
	// GatewayAddress, if set, opens a listener on the ready route table of a user-run Envoy.
	GatewayAddress netip.AddrPort
	// ConsulNode tells a registered proxy from those with the same ID on other nodes.
	ConsulNode string

	// The server is at ServerPath, or else at ServerHost and ServerPort.
	ServerHost, ServerPath string
	ServerPort             uint16
	// CAFile turns on TLS.
	CAFile, ServerName, CertFile, KeyFile string
	Token                                 Secret
	StateOfTheWorld                       bool
	Admin                                 netip.AddrPort
}
