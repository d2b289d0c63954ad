package mesh

import (
	"net"
	"net/netip"
	"strconv"
	"time"
)

// The files of xds certs, and how often a gRPC library is told to read them again.
const (
	// LeafFile holds the chain and then the key, so that the two change in one step.
	LeafFile    = "leaf.pem"
	RootsFile   = "roots.pem"
	RereadFiles = 2 * time.Second
)

// Bootstrap is what an Envoy or a gRPC library needs to find the server.
type Bootstrap struct {
	// NodeID and Cluster are Envoy's node.id and node.cluster.
	NodeID  string
	Cluster string
	// Own is node.metadata.xds, in the types that JSON has. It is nil for a registered proxy.
	Own map[string]any
	// Listeners are those of a user-run Envoy. Certificates counts the secrets that those with TLS present.
	Listeners    []OwnListener
	Certificates int
	// CertsDir is where xds certs writes, for a gRPC library with an identity.
	CertsDir string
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

// Target returns the server's address as gRPC takes it.
func (b Bootstrap) Target() string {
	if b.ServerPath != "" {
		return "unix:" + b.ServerPath
	}
	return "dns:///" + net.JoinHostPort(b.ServerHost, strconv.Itoa(int(b.ServerPort)))
}

// OwnListener is a listener in the bootstrap of a user-run Envoy.
type OwnListener struct {
	Address netip.AddrPort
	TLS     bool
	// Cluster is where its TCP connections go. Without one it routes requests by the ready route table.
	Cluster string
}

// ServerAccess is how an Envoy opens a stream to the server.
type ServerAccess struct {
	// Cluster is the one in its bootstrap that leads there.
	Cluster         string
	Token           Secret
	StateOfTheWorld bool
}
