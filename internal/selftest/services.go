package selftest

import (
	"net"

	"github.com/hashicorp/consul/api"
)

const (
	loopback    = "127.0.0.1"
	exposedPath = "/exposed"
	routedPath  = "/routed"
)

// service is an app in this process, with an Envoy as its sidecar.
type service struct {
	name     string
	protocol string
	// appPort is the app's own. The others are its Envoy's.
	appPort     int
	publicPort  int
	exposedPort int
	adminPort   int
	// upstreamPort is where the client's Envoy takes calls to this service, if it does.
	upstreamPort int
}

func (s *service) proxyID() string { return s.name + "-sidecar-proxy" }

// services is the mesh of one run. The client calls tcp and http, and a route leads from http to routed.
type services struct {
	client, tcp, http, routed *service
	// running holds those whose Envoys have become ready.
	running []*service
	// reserved holds the Envoys' ports.
	reserved []reservation
	apps     []net.Listener
}

func (s *services) all() []*service { return []*service{s.client, s.tcp, s.http, s.routed} }

// startApps names the services, starts their apps and reserves the ports of their Envoys.
func (r *run) startApps() error {
	s := &r.services
	prefix := r.report.Prefix
	s.client = &service{name: prefix + "-client", protocol: "http"}
	s.tcp = &service{name: prefix + "-tcp", protocol: "tcp"}
	s.http = &service{name: prefix + "-http", protocol: "http"}
	s.routed = &service{name: prefix + "-routed", protocol: "http"}
	for _, each := range s.all() {
		app, port, err := listen()
		if err != nil {
			return err
		}
		s.apps = append(s.apps, app)
		each.appPort = port
		go serveApp(app, each)
		if err := s.reserve(&each.publicPort, &each.exposedPort, &each.adminPort); err != nil {
			return err
		}
	}
	return s.reserve(&s.tcp.upstreamPort, &s.http.upstreamPort)
}

func (s *services) reserve(ports ...*int) error {
	for _, port := range ports {
		reserved, err := reservePort()
		if err != nil {
			return err
		}
		s.reserved = append(s.reserved, reserved)
		*port = reserved.port
	}
	return nil
}

func (s *services) close() {
	for _, reserved := range s.reserved {
		reserved.release()
	}
	for _, app := range s.apps {
		_ = app.Close() // it ends with this process anyway
	}
}

// sidecar returns the registration of a service's Envoy. It sets all by which proxy-defaults could open another port
// or address, since an Envoy shares a port with any other that listens there, and would take calls from it.
func (s *services) sidecar(of *service) *api.AgentService {
	proxy := &api.AgentServiceConnectProxyConfig{
		DestinationServiceName: of.name,
		DestinationServiceID:   of.name,
		LocalServiceAddress:    loopback,
		LocalServicePort:       of.appPort,
		Mode:                   api.ProxyModeDirect,
		// Only a path of its own replaces those of proxy-defaults, so every sidecar has one.
		Expose: api.ExposeConfig{Paths: []api.ExposePath{
			{Path: exposedPath, ListenerPort: of.exposedPort, LocalPathPort: of.appPort, Protocol: "http"},
		}},
		Config: map[string]any{
			"protocol":        of.protocol,
			"bind_address":    loopback,
			"bind_port":       of.publicPort,
			"xds_egress_port": 0,
			// An empty list would do, but a Consul 1.14 server crashes when its own xDS reads a proxy with one.
			"xds_expose": map[string]any{"listener_port": of.exposedPort, "path": "/unused"},
			// A failed handshake looks like any other fault.
			"xds_deny_at_handshake": false,
			// The test is what shows whether --serve-newer is safe to pass.
			"xds_serve_newer": true,
		},
	}
	if of == s.client {
		for _, callee := range []*service{s.tcp, s.http} {
			proxy.Upstreams = append(proxy.Upstreams, api.Upstream{
				DestinationName:  callee.name,
				LocalBindAddress: loopback,
				LocalBindPort:    callee.upstreamPort,
			})
		}
	}
	return &api.AgentService{
		Kind:    api.ServiceKindConnectProxy,
		ID:      of.proxyID(),
		Service: of.proxyID(),
		Address: loopback,
		Port:    of.publicPort,
		Proxy:   proxy,
	}
}

func (s *service) app() *api.AgentService {
	return &api.AgentService{ID: s.name, Service: s.name, Address: loopback, Port: s.appPort}
}

func (s *service) defaults() *api.ServiceConfigEntry {
	return &api.ServiceConfigEntry{Kind: api.ServiceDefaults, Name: s.name, Protocol: s.protocol}
}

// intentions outrank the default and all intentions to *. They deny all but the client, so that no real proxy or
// gateway can call the service.
func (s *services) intentions(to *service, forClient api.IntentionAction) *api.ServiceIntentionsConfigEntry {
	return &api.ServiceIntentionsConfigEntry{
		Kind: api.ServiceIntentions,
		Name: to.name,
		Sources: []*api.SourceIntention{
			{Name: s.client.name, Action: forClient},
			{Name: "*", Action: api.IntentionActionDeny},
		},
	}
}

func (s *services) router() api.ConfigEntry {
	return &api.ServiceRouterConfigEntry{
		Kind: api.ServiceRouter,
		Name: s.http.name,
		Routes: []api.ServiceRoute{{
			Match:       &api.ServiceRouteMatch{HTTP: &api.ServiceRouteHTTPMatch{PathPrefix: routedPath}},
			Destination: &api.ServiceRouteDestination{Service: s.routed.name},
		}},
	}
}
