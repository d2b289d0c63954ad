package mesh

// Exposure is what a sidecar's registration says about the paths that bypass mTLS.
type Exposure struct {
	// ServicePort is the app's port, and the default for every local port.
	ServicePort int
	// OnSocket is set when the app listens on a unix socket, and so needs no ServicePort.
	OnSocket bool
	Paths    []PathToExpose
	// Checks is empty unless Expose.Checks is on.
	Checks []CheckToExpose
	// CheckPorts gives the local port of checks, by lower-case ID or name.
	CheckPorts map[string]int
	AgentPaths []AgentPath
}

// AgentPath is a path or a check as the agent's own xDS would expose it.
type AgentPath struct {
	ListenerPort int
	// LocalPort is zero for the service's.
	LocalPort int
	Path      string
}

// PathToExpose is an exposed path as a user wrote it.
type PathToExpose struct {
	ListenerPort int
	LocalPort    int
	Path         string
	Protocol     string
	Prefix       bool
	// AgentOnly is set for a path that stands for a check.
	AgentOnly bool
}

// CheckToExpose is an HTTP or gRPC check of the sidecar's service.
type CheckToExpose struct {
	ID   string
	Name string
	GRPC bool
	// ExposedPort is the port on the proxy that the agent has given the check.
	ExposedPort int
	// LastTarget is the URL or host:port that the check last called, and DefinedTarget the one that it was registered
	// with. Either may be unknown.
	LastTarget    string
	DefinedTarget string
	// NoOutput is set when LastTarget has been unknown for long.
	NoOutput bool
}

// ExposedPath is a path of the local app that can be called without mTLS.
type ExposedPath struct {
	ListenerPort uint16
	LocalPort    uint16
	Path         string
	// Prefix also exposes everything below Path.
	Prefix   bool
	Protocol Protocol
	// AgentOnly admits only loopback and the node's Consul agent.
	AgentOnly bool
}
