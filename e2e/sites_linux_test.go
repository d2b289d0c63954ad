package e2e

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// Each site is a network namespace of its own, so all have the same ports.
const (
	gatewayPort = 8443
	rpcPort     = 8300
	serfWANPort = 8302
	peeringPort = 8503
	// gatewayName is the service and the ID of a site's mesh gateway.
	gatewayName   = "mesh-gateway"
	gatewayPolicy = h.PeeringPolicy + ` service "mesh-gateway" { policy = "write" } agent_prefix "" { policy = "read" }`
)

// site is a Consul cluster with default-deny ACLs, behind a firewall. At first only the test itself gets in.
type site struct {
	*h.Mesh
	// pod has the WAN address. Consul, the apps and the sidecars are at lan.
	pod
	lan        string
	datacenter string
	gateway    *h.Envoy
	t          testing.TB
}

// siteOptions describe a site. Number is from 2 to 4.
type siteOptions struct {
	number     int
	datacenter string
	// config is laid over Consul's.
	config map[string]any
}

// newSite starts nothing.
func newSite(t testing.TB, options siteOptions) *site {
	t.Helper()
	s := &site{t: t, pod: newPod(t, options.number), datacenter: cmp.Or(options.datacenter, "dc1")}
	s.lan = fmt.Sprintf("10.%d.0.1", options.number)
	shell(t, local, fmt.Sprintf("ip route add %s via %s", s.lan, s.ip))
	for other := 2; other <= 4; other++ {
		if other != options.number {
			shell(t, s.Host, fmt.Sprintf("ip route add 10.%d.0.1 via 10.77.0.%d", other, other))
		}
	}
	shell(t, s.Host,
		"ip addr add "+s.lan+" dev lo",
		"iptables -A INPUT -i lo -j ACCEPT",
		"iptables -A INPUT -s "+nodeIP+" -j ACCEPT",
		"iptables -A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT",
		"iptables -A INPUT -p tcp -j REJECT --reject-with tcp-reset",
		"iptables -A INPUT -j REJECT",
		"iptables -t nat -A OUTPUT -p tcp -d 240.0.0.0/4 -j REDIRECT --to-ports 15001")
	config := map[string]any{
		"node_name":  fmt.Sprint("server-", options.number),
		"datacenter": s.datacenter,
		"ports":      map[string]int{"server": rpcPort, "serf_wan": serfWANPort, "grpc_tls": peeringPort},
	}
	maps.Copy(config, options.config)
	consul := h.NewConsul(t, h.ConsulOptions{ACL: true, Host: s.Host, IP: s.lan, XDSIP: nodeIP, Config: config})
	s.Mesh = &h.Mesh{Consul: consul, XDS: &h.XDS{GRPC: consul.GRPC}}
	return s
}

// controlPlane is who configures a site's proxies.
type controlPlane string

const (
	byXDS    controlPlane = "xds"
	byConsul controlPlane = "consul"
)

// serveBy starts xds, if that is to be the server of the proxies that start from now on.
func (s *site) serveBy(by controlPlane, args ...string) {
	s.t.Helper()
	if by == byXDS {
		s.Mesh = s.WithXDS(binary, append([]string{"--consul-token", s.NewToken(h.PeeringPolicy).SecretID}, args...)...)
	}
}

func startSite(t testing.TB, options siteOptions, by controlPlane) *site {
	t.Helper()
	s := newSite(t, options)
	s.Consul.Start()
	s.serveBy(by)
	return s
}

// withEachServer runs a test in a namespace with xds on both sides, and with Consul's own xDS on either.
func withEachServer(t *testing.T, test func(t *testing.T, first, second controlPlane)) {
	t.Helper()
	t.Parallel()
	for _, pair := range [][2]controlPlane{{byXDS, byXDS}, {byXDS, byConsul}, {byConsul, byXDS}} {
		t.Run(fmt.Sprint(pair[0], "-", pair[1]), func(t *testing.T) {
			if isolated(t) {
				test(t, pair[0], pair[1])
			}
		})
	}
}

// open lets other sites reach a port.
func (s *site) open(ip string, port int) {
	s.t.Helper()
	for _, protocol := range []string{"tcp", "udp"} {
		shell(s.t, s.Host, fmt.Sprintf("iptables -I INPUT -d %s -p %s --dport %d -j ACCEPT", ip, protocol, port))
	}
}

// leaveOnlyByGateway keeps all but the site's own gateway from dialling those of others.
func (s *site) leaveOnlyByGateway() {
	s.t.Helper()
	shell(s.t, s.Host, fmt.Sprintf("iptables -A OUTPUT -o eth0 -p tcp --syn --dport %d -m owner ! --uid-owner %d -j REJECT",
		gatewayPort, proxyUID))
}

// cutOff drops all that other sites send, in silence, until the returned function is called.
func (s *site) cutOff() (reconnect func()) {
	s.t.Helper()
	rule := " INPUT -i eth0 ! -s " + nodeIP + " -j DROP"
	shell(s.t, s.Host, "iptables -I"+rule)
	return func() { shell(s.t, s.Host, "iptables -D"+rule) }
}

// registerGateway takes more YAML fields, without braces.
func (s *site) registerGateway(fields string) {
	s.t.Helper()
	s.Register(`{Kind: mesh-gateway, Name: %s, Address: %s, Port: %d, TaggedAddresses: {wan: {Address: %s, Port: %[3]d}},
		Proxy: {Config: {envoy_gateway_bind_tagged_addresses: true}}, %[5]s}`, gatewayName, s.lan, gatewayPort, s.ip, fields)
}

// launchGateway starts the Envoy of a gateway that is registered, and opens its WAN address.
func (s *site) launchGateway(token string) {
	s.t.Helper()
	s.open(s.ip, gatewayPort)
	s.gateway = s.Proxy(gatewayName, h.EnvoyOptions{
		Host:          s.Host,
		Token:         token,
		Prepare:       asProxyUser(s.t),
		BootstrapArgs: []string{"-gateway", "mesh", "-address", fmt.Sprint(s.lan, ":", gatewayPort)},
	})
}

func (s *site) gatewayToken() string {
	s.t.Helper()
	return s.NewToken(strings.Replace(gatewayPolicy, `mesh = "read"`, `mesh = "write"`, 1)).SecretID
}

func (s *site) startGateway() {
	s.t.Helper()
	s.registerGateway("")
	s.launchGateway(s.gatewayToken())
	s.gateway.AwaitReady()
}

// sidecar starts a service's Envoy in the site.
func (s *site) sidecar(service h.Service) *h.Sidecar {
	s.t.Helper()
	service.Host, service.IP = s.Host, s.lan
	return s.Sidecar(service)
}

// httpService starts an app that answers as NAME@DATACENTER, and its sidecar.
func (s *site) httpService(name string) *h.Sidecar {
	s.t.Helper()
	return s.sidecar(h.Service{Name: name, App: s.httpApp(name)})
}

func (s *site) tcpService(name string) *h.Sidecar {
	s.t.Helper()
	return s.sidecar(h.Service{Name: name, App: s.tcpApp(name)})
}

func (s *site) httpApp(name string) *h.App {
	return h.ServeHTTP(s.t, s.app(name), s.Listen(s.t, h.Local(h.FreePort(s.t))))
}

func (s *site) tcpApp(name string) *h.App {
	return h.ServeTCP(s.app(name), s.Listen(s.t, h.Local(h.FreePort(s.t))))
}

// app returns what the site's app of a name answers.
func (s *site) app(name string) string { return name + "@" + s.lan }

// request is a call from within the site to a local port.
func (s *site) request(port int, headers ...string) h.Request {
	return h.Request{Host: s.Host, Address: h.Local(port), Headers: headers}
}

// peerWith has the site dial another. Each gives the other a name.
func (s *site) peerWith(acceptor *site, acceptorName, ownName string) {
	s.t.Helper()
	h.Eventually(s.t, "the peering to be established", func() error {
		request := api.PeeringGenerateTokenRequest{PeerName: ownName}
		token, _, err := acceptor.Client.Peerings().GenerateToken(s.t.Context(), request, nil)
		if err != nil {
			return err
		}
		establish := api.PeeringEstablishRequest{PeerName: acceptorName, PeeringToken: token.PeeringToken}
		_, _, err = s.Client.Peerings().Establish(s.t.Context(), establish, nil)
		return err
	})
	s.awaitPeering(acceptorName, api.PeeringStateActive)
}

func (s *site) awaitPeering(name string, want api.PeeringState) {
	s.t.Helper()
	h.Eventually(s.t, fmt.Sprintf("the peering %s to be %s", name, want), func() error {
		peering, _, err := s.Client.Peerings().Read(s.t.Context(), name, nil)
		if err == nil && (peering == nil || peering.State != want) {
			return fmt.Errorf("it is %+v", peering)
		}
		return err
	})
}

// export replaces all exports. Each is "SERVICE PEER...".
func (s *site) export(exports ...string) {
	s.t.Helper()
	entry := &api.ExportedServicesConfigEntry{Name: "default"}
	for _, export := range exports {
		words := strings.Fields(export)
		service := api.ExportedService{Name: words[0]}
		for _, peer := range words[1:] {
			service.Consumers = append(service.Consumers, api.ServiceConsumer{Peer: peer})
		}
		entry.Services = append(entry.Services, service)
	}
	_, _, err := s.Client.ConfigEntries().Set(entry, nil)
	h.Check(s.t, err)
}

// asSecondary returns the config of a datacenter whose primary is dc1.
func asSecondary(config map[string]any) map[string]any {
	config["primary_datacenter"] = "dc1"
	config["acl"] = map[string]any{
		"enabled": true, "default_policy": "deny", "enable_token_replication": true,
		"tokens": map[string]string{"agent": h.RootToken, "replication": h.RootToken},
	}
	return config
}

// federate starts dc1 and further datacenters, whose servers reach each other directly. There is one for each server.
func federate(t testing.TB, servers ...controlPlane) (sites []*site) {
	t.Helper()
	for i := range servers {
		options := siteOptions{number: 2 + i, datacenter: fmt.Sprint("dc", 1+i)}
		options.config = map[string]any{"primary_datacenter": "dc1"}
		if i > 0 {
			options.config = asSecondary(map[string]any{"retry_join_wan": []string{sites[0].WAN}, "retry_interval_wan": "1s"})
		}
		s := newSite(t, options)
		s.open(s.lan, rpcPort)
		s.open(s.lan, serfWANPort)
		s.Consul.Start()
		sites = append(sites, s)
	}
	for i, s := range sites {
		s.serveBy(servers[i])
	}
	return sites
}

// awaitEntry waits until a config entry has been replicated to the site.
func (s *site) awaitEntry(kind, name string) {
	s.t.Helper()
	h.Eventually(s.t, kind+" "+name+" in "+s.datacenter, func() error {
		entry, _, err := s.Client.ConfigEntries().Get(kind, name, nil)
		if err == nil && entry == nil {
			return errors.New("it is not there")
		}
		return err
	})
}
