package harness

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
)

// XDS is a running xds server.
type XDS struct {
	*Process
	GRPC, Admin string
	// Env holds more variables.
	Env    []string
	t      T
	binary string
	args   []string
}

// AdminAddress stands for the plain admin port in the arguments of NewXDS.
const AdminAddress = "{admin}"

// NewXDS picks ports and makes a token with the least rights, but starts nothing.
func NewXDS(t T, binary string, consul *Consul, args ...string) *XDS {
	t.Helper()
	ip := consul.xdsIP
	x := &XDS{t: t, binary: binary, GRPC: fmt.Sprintf("%s:%d", ip, FreePort(t)), Admin: Local(FreePort(t))}
	x.args = []string{"serve", "--listen", x.GRPC, "--admin", x.Admin, "--consul-addr", consul.HTTP}
	if !net.ParseIP(ip).IsLoopback() {
		// This is a test's own network namespace.
		x.args = append(x.args, "--insecure")
	}
	if consul.Token != "" && !slices.ContainsFunc(args, func(arg string) bool { return strings.HasPrefix(arg, "--consul-token") }) {
		x.args = append(x.args, "--consul-token-file", WriteFile(t, "token", consul.NewToken(ReadPolicy).SecretID+"\n"))
	}
	for _, arg := range args {
		x.args = append(x.args, strings.ReplaceAll(arg, AdminAddress, x.Admin))
	}
	return x
}

// Of returns a server with the same ports and arguments, but another binary.
func (x *XDS) Of(binary string) *XDS {
	other := *x
	other.binary = binary
	return &other
}

// Launch runs the server, also again after a Kill. At cleanup it must have logged no error and no data race.
func (x *XDS) Launch() {
	x.t.Helper()
	cmd := Command(x.binary, x.args...)
	if Classic() && slices.Contains(x.args, "--fallback") {
		cmd.Args = append(cmd.Args, "--serve-classic")
	}
	cmd.Env = append(cmd.Env, x.Env...)
	p := Host{}.Start(x.t, "xds", cmd)
	x.Process = p
	x.t.Cleanup(func() {
		for _, bad := range []string{"level=ERROR", "DATA RACE", "panic:", "PRIVATE KEY", "code=invalid_resource"} {
			if _, rest, found := strings.Cut(p.Output(), bad); found {
				x.t.Errorf("xds logged %s%.3000s", bad, rest)
			}
		}
	})
}

// Start launches the server and waits until it is ready.
func (x *XDS) Start() {
	x.t.Helper()
	x.Launch()
	Eventually(x.t, "xds", func() error {
		if !x.Running() {
			x.t.Fatalf("xds has ended")
		}
		return Get(x.Admin, "/readyz").Is(200)
	})
}

// Restart kills the server, and starts it with its first arguments and these.
func (x *XDS) Restart(args ...string) {
	x.t.Helper()
	first := x.args
	defer func() { x.args = first }()
	x.Kill()
	x.args = slices.Concat(first, args)
	x.Start()
}

// Metric sums the series whose name and labels start with prefix.
func (x *XDS) Metric(prefix string) (sum float64) {
	x.t.Helper()
	reply := Get(x.Admin, "/metrics")
	Check(x.t, reply.Is(200))
	for line := range strings.Lines(reply.Body) {
		if strings.HasPrefix(line, prefix) {
			value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64)
			Check(x.t, err)
			sum += value
		}
	}
	return sum
}

// AwaitProblem waits until a Problem with the code and all the parts has been logged.
func (x *XDS) AwaitProblem(code string, parts ...string) {
	x.t.Helper()
	x.AwaitOutput(x.t, append(parts, "msg=problem", "code="+code)...)
}

// Mesh is one Consul server and one xds.
type Mesh struct {
	*Consul
	XDS *XDS
}

// StartMesh starts both.
func StartMesh(t T, binary string, options ConsulOptions, args ...string) *Mesh {
	t.Helper()
	return StartConsul(t, options).WithXDS(binary, args...)
}

// WithXDS starts an xds for the agent.
func (c *Consul) WithXDS(binary string, args ...string) *Mesh {
	c.t.Helper()
	m := &Mesh{Consul: c, XDS: NewXDS(c.t, binary, c, args...)}
	m.XDS.Start()
	return m
}

// Service is an app with a sidecar.
type Service struct {
	// ID is Name by default. The sidecar's is ID-sidecar-proxy.
	Name, ID string
	// App is nil for a service that only makes calls.
	App *App
	// Upstreams gives the local port for each service to call.
	Upstreams map[string]int
	// Both and Proxy are more YAML fields, without braces: for both registrations, and for the sidecar's Proxy block.
	Both, Proxy string
	EnvoyOptions
}

// RegisterService registers an app and its sidecar, and returns the sidecar's ID. It may be repeated.
func (m *Mesh) RegisterService(s Service, port int) (proxyID string) {
	m.t.Helper()
	id, appPort := cmp.Or(s.ID, s.Name), 0
	if s.App != nil {
		appPort = s.App.Port
	}
	fields := []string{fmt.Sprintf("DestinationServiceName: %s, DestinationServiceID: %s, LocalServicePort: %d", s.Name, id, appPort)}
	var upstreams []string
	for name, port := range s.Upstreams {
		upstreams = append(upstreams, fmt.Sprintf("{DestinationName: %s, LocalBindPort: %d}", name, port))
	}
	if len(upstreams) > 0 {
		fields = append(fields, "Upstreams: ["+strings.Join(upstreams, ",")+"]")
	}
	address := cmp.Or(s.IP, "127.0.0.1")
	m.Register("{Name: %s, ID: %s, Address: %q, Port: %d, %s}", s.Name, id, address, appPort, s.Both)
	m.Register("{Kind: connect-proxy, Name: %s-sidecar-proxy, ID: %s-sidecar-proxy, Address: %q, Port: %d, Proxy: {%s}, %s}",
		s.Name, id, address, port, strings.Join(append(fields, s.Proxy), ", "), s.Both)
	return id + "-sidecar-proxy"
}

// Sidecar is a running Service.
type Sidecar struct {
	*Envoy
	ID   string
	Port int
}

// Sidecar registers a service and starts its Envoy.
func (m *Mesh) Sidecar(s Service) *Sidecar {
	m.t.Helper()
	port := FreePort(m.t)
	id := m.RegisterService(s, port)
	if s.Token == "" {
		s.Token = m.ServiceToken(s.Name)
	}
	envoy := m.Proxy(id, s.EnvoyOptions)
	envoy.AwaitReady()
	return &Sidecar{Envoy: envoy, ID: id, Port: port}
}

// Proxy starts an Envoy from the unchanged output of consul connect envoy -bootstrap, and does not wait for it.
func (m *Mesh) Proxy(id string, options EnvoyOptions) *Envoy {
	m.t.Helper()
	admin := Local(FreePort(m.t))
	args := []string{
		"connect", "envoy", "-bootstrap", "-proxy-id", id, "-http-addr", m.HTTP, "-admin-bind", admin,
		"-grpc-addr", cmp.Or(options.Server, m.XDS.GRPC), "-token", options.Token,
	}
	bootstrap := Host{}.Run(m.t, Command("consul", append(args, options.BootstrapArgs...)...))
	return StartEnvoy(m.t, id, WriteFile(m.t, "bootstrap.json", bootstrap), admin, options)
}

// Ingress registers an ingress gateway with more YAML fields, and starts its Envoy.
func (m *Mesh) Ingress(name, fields string) *Envoy {
	m.t.Helper()
	m.Register("{Kind: ingress-gateway, Name: %s, Port: %d, %s}", name, FreePort(m.t), cmp.Or(fields, "Address: 127.0.0.1"))
	envoy := m.Proxy(name, EnvoyOptions{
		Token: m.ServiceToken(name), BootstrapArgs: []string{"-gateway", "ingress", "-address", Local(FreePort(m.t))},
	})
	envoy.AwaitReady()
	return envoy
}

// Bootstrapped starts an Envoy from the output of xds bootstrap, and does not wait for it.
func (m *Mesh) Bootstrapped(args ...string) *Envoy {
	m.t.Helper()
	admin := Local(FreePort(m.t))
	args = append([]string{"bootstrap", "--server", m.XDS.GRPC, "--consul-addr", m.HTTP, "--envoy-admin", admin}, args...)
	bootstrap := Host{}.Run(m.t, Command(m.XDS.binary, args...))
	return StartEnvoy(m.t, "own Envoy", WriteFile(m.t, "envoy.yaml", bootstrap), admin, EnvoyOptions{})
}
