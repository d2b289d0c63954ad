// Package mesh is the vocabulary that the other packages share: what a proxy does, as plain data.
// It knows neither Consul's API nor Envoy's protobufs.
package mesh

import "time"

// Proxy is everything that one Envoy does, with all defaults and precedence applied.
type Proxy struct {
	// Identity is the service whose leaf certificate the proxy presents, if any.
	Identity ServiceID
	// Certificates are the leaves that a gateway presents besides its own.
	Certificates       []Certificate
	CertificateFiles   []CertificateFiles
	ValidationContexts []ValidationContext
	JWTChecks          []JWTCheck

	// Inbounds are the services whose calls the proxy takes: a sidecar's own, or those behind a terminating gateway.
	Inbounds  []Inbound
	Listeners []Listener
	Routes    []RouteTable
	Clusters  []Cluster
	// Assignments name the endpoints of the clusters. They hold no instances, so health never changes a Proxy.
	Assignments []Assignment
	// FetchTimeout is how long Envoy waits for endpoints and routes. Nil is its default, and zero is for ever.
	FetchTimeout *time.Duration

	// AgentXDS is where to ask for AgentPaths, if the proxy exposes checks: HOST:PORT or https://HOST:PORT.
	AgentXDS string

	// Upstreams say how the proxy's app or clients reach each service. They are for diagnosis: Envoy needs none.
	Upstreams []Upstream
	// Implicit is set when Upstreams follow the intentions, as in transparent mode.
	Implicit bool
	Problems Problems
}

// Inbound is a service whose calls a proxy takes. It holds what changes under open connections, and so must stay out of
// the listener: any edit to a filter chain cuts all of its connections.
type Inbound struct {
	Callee
	// Name is that of the Intentions filters that enforce the Callee's Access.
	Name string
	// Routes holds the one route of each of the service's route tables, by the table's name.
	Routes map[string]Route
	// App is the endpoint of AppCluster. It is nil on a gateway, and the zero Address while it is not known.
	App *Address
	// Override replaces the listener that takes the calls. Its route tables need the intentions too.
	Override Override
	// DroppedHeaders are taken out of the requests on all of its route tables.
	DroppedHeaders []string
	// Patches change its route tables.
	Patches []PropertyOverride
}

// Upstream is one way to call a service through a proxy.
type Upstream struct {
	Service ServiceID
	// Listener is empty for a user-run Envoy, whose listeners are its own.
	Listener string
	// Dial is the address to call, a user-run Envoy's cluster, or a gRPC client's target. It is empty for a service that
	// lacks a virtual IP.
	Dial string
	// Host is the Host header to send, if that chooses the service.
	Host string
	// Path is set when only that path, and those below it, lead to the service.
	Path     string
	Protocol Protocol
	Routes   []Route
	// Forwarded is set when a user-run Envoy passes a TCP port on to it.
	Forwarded bool
	// SkipsEntries is set when a user-run client calls a plain service without its router, splitter and resolver.
	SkipsEntries bool
	// Shared is set when the Routes are a gateway's, and so may lead to other services or to none.
	Shared bool
}

// Override is Envoy configuration that a user wrote as JSON. The zero Override is none.
type Override struct {
	JSON string
	// Origin is the key that holds it, for a Problem.
	Origin Subject
	// Restricts is set when it may restrict access. What it replaces must then deny while it cannot be applied.
	Restricts bool
	// Refusal, if set, is why it must not be applied.
	Refusal string
}

// IsZero reports whether the user wrote none.
func (o Override) IsZero() bool { return o == Override{} }
