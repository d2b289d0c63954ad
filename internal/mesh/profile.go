package mesh

// Profile is the kind of configuration that a client can take. A client ignores fields that it does not know and still
// sends an ACK, so it must never be sent another Profile's resources.
type Profile int

// CurrentEnvoy is Envoy 1.34 and later.
const CurrentEnvoy Profile = iota
