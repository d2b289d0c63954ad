package mesh

import (
	"math"
	"net/netip"
	"strings"
)

// Protocol is what a service speaks.
type Protocol string

// The protocols that Consul knows.
const (
	TCP   Protocol = "tcp"
	HTTP  Protocol = "http"
	HTTP2 Protocol = "http2"
	GRPC  Protocol = "grpc"
)

// ParseProtocol reads a protocol as people type it.
func ParseProtocol(text string) (Protocol, bool) {
	p := Protocol(strings.ToLower(strings.TrimSpace(text)))
	return p, p == TCP || p.IsHTTP()
}

// IsHTTP reports whether the proxy sees requests rather than bytes.
func (p Protocol) IsHTTP() bool { return p == HTTP || p.IsHTTP2() }

// IsHTTP2 reports whether the next hop is dialled with HTTP/2.
func (p Protocol) IsHTTP2() bool { return p == HTTP2 || p == GRPC }

// Address is an IP address and port, or a unix socket.
type Address struct {
	IP   netip.AddrPort
	Path string
	// Mode holds the permission bits of a socket that the proxy creates. Zero leaves them to the umask.
	Mode uint32
}

// IsZero reports whether it is no address at all.
func (a Address) IsZero() bool { return a == Address{} }

// Overlaps reports whether two listeners cannot both have these addresses.
func (a Address) Overlaps(b Address) bool {
	if a.Path != "" || b.Path != "" {
		return a.Path == b.Path
	}
	x, y := a.IP.Addr(), b.IP.Addr()
	oneCoversOther := x.Is4() == y.Is4() && (x.IsUnspecified() || y.IsUnspecified())
	return a.IP.Port() == b.IP.Port() && (x == y || oneCoversOther)
}

func (a Address) String() string {
	if a.Path != "" {
		return a.Path
	}
	return a.IP.String()
}

// IsPort reports whether a number can be listened on and dialled.
func IsPort(n int) bool { return n > 0 && n <= math.MaxUint16 }

// Keepalive configures TCP keepalive probes. Zero is the operating system's default.
type Keepalive struct {
	IdleSeconds     uint32
	IntervalSeconds uint32
	Probes          uint32
}
