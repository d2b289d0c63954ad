// Package mesh is the vocabulary that the other packages share: what a proxy does, as plain data.
// It knows neither Consul's API nor Envoy's protobufs.
package mesh

import (
	"net/netip"
	"strings"
	"time"
)

// Proxy is everything that one Envoy does, with all defaults and precedence applied.
type Proxy struct {
	// Identity is the service whose leaf certificate the proxy presents, if any.
	Identity string
	// Validators are the checks of a peer's certificate that the proxy may ask for.
	Validators   []Validator
	Certificates []Certificate
	Guards       []Guard
	Public       *Public
	Inbound      *Inbound
	Transparent  *Transparent
	Listeners    []Listener
	Routes       []RouteTable
	Clusters     []Cluster
	// Assignments name the endpoints of the clusters. They hold no instances, so a health change leaves a Proxy as it is.
	Assignments []Assignment
	// Upstreams say how the proxy's app or clients reach each service. They are for diagnosis: Envoy needs none.
	Upstreams []Upstream
	// Implicit is set when Upstreams follow the intentions, as in transparent mode.
	Implicit bool
	// FetchTimeout is how long Envoy waits for endpoints and routes. Nil is its default, and zero is for ever.
	FetchTimeout *time.Duration
	Problems     []Problem
}

// Upstream is one way to call a service through a proxy.
type Upstream struct {
	Service string
	// Listener is empty for a user-run Envoy, whose listeners are its own.
	Listener string
	// Dial is the address to call, or a user-run Envoy's cluster. It is empty for a service that lacks a virtual IP.
	Dial string
	// Host is the Host header to send, if that chooses the service.
	Host     string
	Protocol Protocol
	Routes   []Route
}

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

func (a Address) String() string {
	if a.Path != "" {
		return a.Path
	}
	return a.IP.String()
}

// Listener accepts connections on one address.
type Listener struct {
	Name    string
	Address Address
	// Inbound marks traffic towards the local app.
	Inbound bool
	// Sources limits who may connect. Empty means anyone.
	Sources      []netip.Prefix
	ExactBalance bool
	Keepalive    *Keepalive
	// ProxyProtocol expects a PROXY header, with the client's address, on each connection.
	ProxyProtocol bool
	Handler       Handler
	Override      Override
	// Doors, if there are any, take the place of Handler.
	Doors []Door
}

// Handler is what becomes of an accepted connection.
type Handler struct {
	StatPrefix string
	Protocol   Protocol
	// Cluster receives the bytes of a TCP connection.
	Cluster string
	// Revoking is the cluster whose endpoints end a denied caller's open connections, where intentions apply.
	Revoking *Cluster
	// Routes names the RouteTable for HTTP requests.
	Routes string
	// OnDemand lets the proxy fetch a cluster at its first use.
	OnDemand bool
	// IdleTimeout closes a quiet TCP connection. Nil is Envoy's default, and zero is never.
	IdleTimeout  *time.Duration
	MaxHeadersKB uint32
	Paths        PathRules
	// Edge marks a listener whose clients are outside the mesh.
	Edge bool
	// TrustedHops is how many proxies before an Edge listener may name the client in X-Forwarded-For.
	TrustedHops uint32
	// Upgrades are the protocols, such as websocket, to which a request may switch.
	Upgrades  []string
	AccessLog *AccessLog
	Tracing   Override
}

// PathRules say how a request is normalised before any rule sees it.
type PathRules struct {
	Normalize    bool
	MergeSlashes bool
	// EscapedSlashes and Underscores are action names that Consul and Envoy share, such as REJECT_REQUEST.
	EscapedSlashes string
	Underscores    string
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

// Override is Envoy configuration that a user wrote as JSON.
type Override struct {
	JSON string
	// Origin says where the user wrote it, for a Problem.
	Origin string
}

// Public is a sidecar's mTLS listener. It holds nothing that changes often, since an edit cuts its connections.
type Public struct {
	Listener       Listener
	TLS            TLS
	MaxConnections uint32
	// DropClientCert leaves out the x-forwarded-client-cert header.
	DropClientCert bool
	// PlainPort is the app's port when permissive mTLS lets callers reach it without a certificate.
	PlainPort uint16
}

// Inbound is the part of a sidecar's inbound side that changes under open connections.
type Inbound struct {
	Access Access
	// App is where the local app listens. It is nil when that is not known.
	App   *Address
	Route Route
}

// Transparent is the listener to which iptables redirects an app's outbound connections.
type Transparent struct {
	Name         string
	Address      Address
	Destinations []Destination
	// Web handles the destinations that speak HTTP. They share it, since a handler costs Envoy far more than a route.
	Web Handler
	// Passthrough handles addresses outside the mesh. When it is nil they are refused.
	Passthrough *Handler
}

// Destination is a service that a transparent proxy reaches by address.
type Destination struct {
	Addresses []netip.Addr
	// Port narrows Addresses. With no Addresses it takes that port on any address outside the mesh, if ServerName is
	// empty or the app's TLS handshake names it.
	Port       uint16
	ServerName string
	// Handler is nil when Transparent.Web serves the destination.
	Handler *Handler
}

// ExposedPath is a path of the local app that can be called without mTLS.
type ExposedPath struct {
	ListenerPort, LocalPort uint16
	Path                    string
	// Prefix also exposes everything below Path.
	Prefix   bool
	Protocol Protocol
	// AgentOnly admits only loopback and the node's Consul agent.
	AgentOnly bool
}

// TLS bounds a handshake. Versions are spelled as Consul and Envoy do, such as TLSv1_2; ciphers as Envoy does.
type TLS struct {
	MinVersion, MaxVersion string
	Ciphers                []string
}

// Validator checks a peer's certificate against the mesh's roots and, if set, its SPIFFE ID.
type Validator struct {
	Name    string
	RootPEM string
	IDs     []string
}

// Leaf is a service's certificate chain and private key, in PEM.
type Leaf struct {
	CertPEM string
	KeyPEM  Secret
}

// Secret is text that must not reach a log: it prints and marshals as a placeholder.
type Secret string

func (Secret) String() string { return "[redacted]" }

// GoString hides the value from %#v.
func (s Secret) GoString() string { return s.String() }

// MarshalText hides the value from JSON and slog.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }
