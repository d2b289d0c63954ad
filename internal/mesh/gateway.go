package mesh

// Door is one of the ways into a gateway's listener. The server name in a client's TLS handshake chooses among them.
type Door struct {
	// Name must stay the same while ServerNames change, or the door's connections are cut.
	Name string
	// ServerNames may start with "*." or end with ".*". The door with none takes what no other does.
	ServerNames []string
	// Secret names the certificate. Without one the door is plain.
	Secret string
	// SecretCluster leads to the user's own SDS server, if the secret comes from there.
	SecretCluster string
	TLS           TLS
	// Guard names the Guard that callers must pass, with a certificate of the mesh. Without one the door is public.
	Guard          string
	DropClientCert bool
	Handler        Handler
}

// Guard holds the intentions of a service behind a terminating gateway.
type Guard struct {
	Name, Service string
	Access        Access
	// Routes holds the one route of each of the service's route tables, by the table's name.
	Routes map[string]Route
}

// Certificate is a leaf that a gateway presents besides its own.
type Certificate struct {
	Secret  string
	Service ServiceID
	// Hosts are DNS names and IP addresses to put beside ID, the service's SPIFFE ID.
	Hosts []string
	ID    string
}

// Origin is the TLS with which a terminating gateway calls a service. The files are on the gateway's host.
type Origin struct {
	CAFile, CertFile, KeyFile string
	// SNI is also the name that the service's certificate must hold.
	SNI string
}
