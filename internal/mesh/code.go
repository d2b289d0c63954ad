package mesh

// Code is the kind of a Problem. Users see it in JSON, logs and metrics.
type Code string

// The kinds of Problem.
const (
	// BadValue is a setting whose value cannot be used. Its default applies.
	BadValue Code = "bad_value"
	// UnknownKey is a setting that nothing reads.
	UnknownKey Code = "unknown_key"
	// Unsupported is a Consul feature that xds does not have.
	Unsupported Code = "unsupported"
	// Unenforceable is an access rule that xds cannot apply, so it denies the callers concerned.
	Unenforceable Code = "unenforceable"
	// BadAddress is an instance or a local app with no usable address.
	BadAddress Code = "bad_address"
	// LookupFailed is a hostname, datacenter or prepared query that did not answer. The last answer stays in use.
	LookupFailed Code = "lookup_failed"
	// Unreadable is a service that the proxy's token may not read. Its cluster is empty.
	Unreadable Code = "unreadable"
	// Conflict is two things that claim one port, host or address.
	Conflict Code = "conflict"
	// BadChain is a set of routers, splitters and resolvers that leads nowhere.
	BadChain Code = "bad_chain"
	// NoListener is a gateway, upstream or check for which no listener can be opened.
	NoListener Code = "no_listener"
	// Unreachable is a route to a service that cannot take the call.
	Unreachable Code = "unreachable"
	// ChecksDelayed is Expose.Checks read from the catalog, which lags behind the agent by minutes.
	ChecksDelayed Code = "checks_delayed"
	// HostPort is a local port that looks like a port published on the host.
	HostPort Code = "host_port"
	// TimeoutCut is a route timeout that a later hop shortens.
	TimeoutCut Code = "timeout_cut"
	// Deregistered is a running proxy whose registration is gone. It keeps the last one.
	Deregistered Code = "deregistered"
	// NoCertificate is a certificate that a gateway needs and Consul does not give.
	NoCertificate Code = "no_certificate"
	// Rejected is a resource that Envoy refused. A safer one stands in for it.
	Rejected Code = "rejected"
	// Stale is a running proxy whose token no longer gets it a stream. It keeps its last configuration.
	Stale Code = "stale"
	// Throttled is a server that has given up watches, because Consul's agent has run out of connections.
	Throttled Code = "throttled"
	// Unconfirmed is a default intention of allow that only one agent's own config asks for.
	Unconfirmed Code = "unconfirmed"
	// NoGateway is a call that must cross a mesh gateway, where there is none.
	NoGateway Code = "no_gateway"
	// BadPeering is a peering that is missing, has ended, or cannot be trusted. No call crosses it.
	BadPeering Code = "bad_peering"
	// OpenToPeer is a peer that may call a service although an intention denies *.
	OpenToPeer Code = "open_to_peer"
	// MissingRight is something that a proxy needs, and that the server's own token may not read.
	MissingRight Code = "missing_right"
	// InvalidResource is an Envoy resource that failed validation and was not sent.
	InvalidResource Code = "invalid_resource"
)

// Codes lists them all.
func Codes() []Code {
	return []Code{
		BadValue,
		UnknownKey,
		Unsupported,
		Unenforceable,
		BadAddress,
		LookupFailed,
		Unreadable,
		Conflict,
		BadChain,
		NoListener,
		Unreachable,
		ChecksDelayed,
		HostPort,
		TimeoutCut,
		Deregistered,
		NoCertificate,
		Rejected,
		Stale,
		Throttled,
		Unconfirmed,
		NoGateway,
		BadPeering,
		OpenToPeer,
		MissingRight,
		InvalidResource,
	}
}
