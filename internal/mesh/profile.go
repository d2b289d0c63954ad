package mesh

// Profile is the kind of configuration that a client can take. A client ignores fields that it does not know and still
// sends an ACK, so it must never be sent another Profile's resources.
type Profile int

const (
	// CurrentEnvoy is Envoy 1.34 and later.
	CurrentEnvoy Profile = iota
	// ClassicEnvoy is Envoy 1.24 to 1.33. It gets only what 1.24 has.
	ClassicEnvoy
	// Proxyless is the xDS client inside a gRPC library.
	Proxyless
)
