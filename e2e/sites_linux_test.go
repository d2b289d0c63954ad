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
	gatewayName = "mesh-gateway"
	// gatewayPolicy is enough for a gateway without HTTP exports.
	gatewayPolicy = h.ReadPolicy + ` service "mesh-gateway" { policy = "write" } agent_prefix "" { policy = "read" }`
)

// site is a Consul cluster with default-deny ACLs, behind a firewall. At first only the test itself gets in.
type site struct {
	*h.Mesh
	// pod has the WAN address. Consul, the apps and the sidecars are at lan.
	pod
	lan        string
	datacenter string
	gateway    *h.Envoy
	// servedBy is who configures the proxies that start from now on.
	servedBy controlPlane
	t        testing.TB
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

// serveBy chooses the server of the proxies that start from now on, and starts it if it is xds.
func (s *site) serveBy(by controlPlane, args ...string) {
	s.t.Helper()
	s.servedBy = by
	s.Mesh = &h.Mesh{Consul: s.Consul, XDS: &h.XDS{GRPC: s.GRPC}}
	if by == byXDS {
		s.Mesh = s.WithXDS(binary, append([]string{"--consul-token", s.token(h.PeeringPolicy)}, args...)...)
	}
}

// onXDS runs steps that need the site's xds, if it has one.
func (s *site) onXDS(steps func()) {
	if s.servedBy == byXDS {
		steps()
	}
}

func startSite(t testing.TB, options siteOptions, by controlPlane) *site {
	t.Helper()
	s := newSite(t, options)
	s.Consul.Start()
	s.serveBy(by)
	return s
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

// refuseSigning keeps xds from opening connections to the gRPC ports, until the returned function is called.
func (s *site) refuseSigning() (reopen func()) {
	s.t.Helper()
	_, plain, _ := strings.Cut(s.GRPC, ":")
	rule := fmt.Sprintf(" INPUT -s %s -p tcp --syn -m multiport --dports %s,%d -j REJECT --reject-with tcp-reset", nodeIP, plain, peeringPort)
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
	return s.token(gatewayPolicy + ` mesh = "write" peering = "read"`)
}

// token returns a new one whose policy reads all nodes.
func (s *site) token(rules string) string {
	s.t.Helper()
	return s.replicated(s.NewToken(rules).SecretID)
}

func (s *site) serviceToken(service string) string {
	s.t.Helper()
	return s.replicated(s.ServiceToken(service))
}

// replicated waits until a token, which the primary datacenter has made, works in the site.
func (s *site) replicated(secret string) string {
	s.t.Helper()
	h.Eventually(s.t, "a token in "+s.datacenter, func() error {
		nodes, _, err := s.Client.Catalog().Nodes(&api.QueryOptions{Token: secret})
		if err == nil && len(nodes) == 0 {
			return errors.New("it lacks its policy")
		}
		return err
	})
	return secret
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
	service.Host, service.IP, service.Token = s.Host, s.lan, s.serviceToken(service.Name)
	return s.Sidecar(service)
}

// ingress starts an ingress gateway, whose entry must be written.
func (s *site) ingress(name string) *h.Envoy {
	s.t.Helper()
	s.Register("{Kind: ingress-gateway, Name: %s, Address: 127.0.0.1, Port: 1}", name)
	envoy := s.Proxy(name, h.EnvoyOptions{
		Host:          s.Host,
		Token:         s.serviceToken(name),
		BootstrapArgs: []string{"-gateway", "ingress", "-address", h.Local(h.FreePort(s.t))},
	})
	envoy.AwaitReady()
	return envoy
}

// terminating starts a terminating gateway for one app, which has no sidecar.
func (s *site) terminating(service string, app *h.App) {
	s.t.Helper()
	s.Register("{Name: %s, Address: 127.0.0.1, Port: %d}", service, app.Port)
	s.Write("{Kind: terminating-gateway, Name: egress, Services: [{Name: %s}]}", service)
	s.awaitEntry(api.TerminatingGateway, "egress")
	s.Register("{Kind: terminating-gateway, Name: egress, Address: %s, Port: %d}", s.lan, h.FreePort(s.t))
	rules := fmt.Sprintf(`service "egress" { policy = "write" } service %q { policy = "write" } `, service)
	s.Proxy("egress", h.EnvoyOptions{
		Host:          s.Host,
		Token:         s.token(rules + h.ReadPolicy),
		BootstrapArgs: []string{"-gateway", "terminating"},
	}).AwaitReady()
}

// ownEnvoy starts a user-run Envoy that acts as a service, and returns how to call a host through it.
func (s *site) ownEnvoy(identity, services string) func(host string) h.Request {
	s.t.Helper()
	admin, address := h.Local(h.FreePort(s.t)), h.Local(h.FreePort(s.t))
	bootstrap := local.Run(s.t, h.Command(binary, "bootstrap", "--server", s.XDS.GRPC, "--envoy-admin", admin,
		"--identity", identity, "--token", s.serviceToken(identity), "--services", services, "--gateway", address))
	h.StartEnvoy(s.t, identity, h.WriteFile(s.t, "envoy.yaml", bootstrap), admin, h.EnvoyOptions{Host: s.Host}).AwaitReady()
	return func(host string) h.Request { return h.Request{Host: s.Host, Address: address, Authority: host} }
}

// httpService starts an app that answers as NAME@LAN, and its sidecar.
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
	peer(s.t, s.Consul, acceptor.Consul, acceptorName, ownName)
}

func (s *site) awaitPeering(name string, want api.PeeringState) {
	s.t.Helper()
	awaitPeering(s.t, s.Consul, name, want)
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
		_, _, err := s.Client.ConfigEntries().Get(kind, name, nil)
		return err
	})
}
