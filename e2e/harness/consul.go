package harness

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/hashicorp/consul/api"
	"sigs.k8s.io/yaml"
)

// RootToken is the management token of a Consul with ACLs.
const RootToken = "5e2c1f0a-7d3b-4c58-9a61-0f4b8e6d2c17"

// ConsulOptions describe an agent. The zero value is a lone server in dc1 without ACLs.
type ConsulOptions struct {
	// ACL turns on ACLs with the default policy deny.
	ACL  bool
	Host Host
	// IP is the address that it listens on and advertises.
	IP string
	// Config is laid over the harness's own, key by key.
	Config map[string]any
	// XDSIP is where its xds listens, if not at IP.
	XDSIP string
}

// Consul is a running agent.
type Consul struct {
	*Process
	// Client has the RootToken if ACLs are on.
	Client               *api.Client
	HTTP, GRPC, LAN, WAN string
	Node, Token          string
	t                    T
	host                 Host
	xdsIP                string
	configFile           string
}

// NewConsul picks ports and writes the config, but starts nothing.
func NewConsul(t T, options ConsulOptions) *Consul {
	t.Helper()
	ip := cmp.Or(options.IP, "127.0.0.1")
	ports := map[string]int{"dns": -1, "grpc_tls": -1}
	for _, name := range []string{"http", "grpc", "serf_lan", "serf_wan", "server"} {
		ports[name] = FreePort(t)
	}
	ports["expose_min_port"], ports["expose_max_port"] = freePortRange(t, 6)
	config := map[string]any{
		"node_name": "node-1", "server": true, "bootstrap": true, "data_dir": t.TempDir(), "bind_addr": ip, "client_addr": ip,
		"disable_update_check": true, "log_level": "warn", "performance": map[string]any{"raft_multiplier": 1},
		"connect": map[string]any{"enabled": true},
	}
	c := &Consul{t: t, host: options.Host, xdsIP: cmp.Or(options.XDSIP, ip)}
	if options.ACL {
		c.Token = RootToken
		config["acl"] = map[string]any{
			"enabled": true, "default_policy": "deny", "tokens": map[string]string{"initial_management": RootToken, "agent": RootToken},
		}
	}
	maps.Copy(config, options.Config)
	if own, ok := config["ports"].(map[string]int); ok {
		maps.Copy(ports, own)
	}
	config["ports"] = ports
	encoded, err := json.Marshal(config)
	Check(t, err)
	at := func(port string) string { return fmt.Sprintf("%s:%d", ip, ports[port]) }
	c.HTTP, c.GRPC, c.LAN, c.WAN = at("http"), at("grpc"), at("serf_lan"), at("serf_wan")
	c.Node, c.configFile = config["node_name"].(string), WriteFile(t, "consul.json", string(encoded))
	c.Client, err = api.NewClient(&api.Config{Address: "http://" + c.HTTP, Token: c.Token})
	Check(t, err)
	return c
}

// StartConsul returns an agent that is ready.
func StartConsul(t T, options ConsulOptions) *Consul {
	t.Helper()
	c := NewConsul(t, options)
	c.Start()
	return c
}

// Launch runs the agent, also again after a Kill.
func (c *Consul) Launch() {
	c.t.Helper()
	c.Process = c.host.Start(c.t, "Consul "+c.Node, Command("consul", "agent", "-config-file", c.configFile))
}

// Start launches the agent and waits for it.
func (c *Consul) Start() {
	c.t.Helper()
	c.Launch()
	c.AwaitReady()
}

// AwaitReady waits until the agent has a certificate authority, and a leader that has replayed its log. Until then,
// Consul acknowledges and drops a config entry that equals the version which the replay has reached.
func (c *Consul) AwaitReady() {
	c.t.Helper()
	Eventually(c.t, "Consul", func() error {
		if !c.Running() {
			c.t.Fatalf("Consul has ended")
		}
		servers, _, err := c.Client.Catalog().Service("consul", "", &api.QueryOptions{RequireConsistent: true})
		if err != nil || len(servers) == 0 {
			return cmp.Or(err, errors.New("no server is in the catalog"))
		}
		roots, _, err := c.Client.Connect().CARoots(nil)
		if err != nil || len(roots.Roots) == 0 {
			return cmp.Or(err, errors.New("there is no root certificate"))
		}
		return nil
	})
}

// Put sends YAML, as JSON, to a path of the HTTP API.
func (c *Consul) Put(path, document string) error {
	var body any
	if err := yaml.Unmarshal([]byte(strings.ReplaceAll(document, "\t", "  ")), &body); err != nil {
		return err
	}
	_, err := c.Client.Raw().Write(path, body, nil, nil)
	return err
}

// Write stores a config entry, given as a format for YAML.
func (c *Consul) Write(format string, args ...any) {
	c.t.Helper()
	Check(c.t, c.Put("/v1/config", fmt.Sprintf(format, args...)))
}

// Delete removes a config entry.
func (c *Consul) Delete(kind, name string) {
	c.t.Helper()
	_, err := c.Client.ConfigEntries().Delete(kind, name, nil)
	Check(c.t, err)
}

// Register gives the agent a service, as a format for YAML.
func (c *Consul) Register(format string, args ...any) {
	c.t.Helper()
	Check(c.t, c.Put("/v1/agent/service/register", fmt.Sprintf(format, args...)))
	c.SyncProxies()
}

// Deregister takes services from the agent.
func (c *Consul) Deregister(ids ...string) {
	c.t.Helper()
	for _, id := range ids {
		Check(c.t, c.Client.Agent().ServiceDeregister(id))
	}
}

// Catalog writes a registration straight to the catalog, as a format for YAML.
func (c *Consul) Catalog(format string, args ...any) {
	c.t.Helper()
	Check(c.t, c.Put("/v1/catalog/register", fmt.Sprintf(format, args...)))
}

// Intend replaces the intentions to a service. Each source is "NAME allow" or "NAME deny".
func (c *Consul) Intend(destination string, sources ...string) {
	c.t.Helper()
	entry := &api.ServiceIntentionsConfigEntry{Kind: api.ServiceIntentions, Name: destination}
	for _, source := range sources {
		name, action, _ := strings.Cut(source, " ")
		entry.Sources = append(entry.Sources, &api.SourceIntention{Name: name, Action: api.IntentionAction(action)})
	}
	_, _, err := c.Client.ConfigEntries().Set(entry, nil)
	Check(c.t, err)
}

// ReadPolicy is all that the token of xds needs.
const ReadPolicy = `service_prefix "" { policy = "read" } node_prefix "" { policy = "read" }`

// PeeringPolicy is what it needs in a cluster that has peers or mesh gateways.
const PeeringPolicy = ReadPolicy + ` mesh = "read" peering = "read"`

// NewToken creates a token with a policy of its own.
func (c *Consul) NewToken(rules string) *api.ACLToken {
	c.t.Helper()
	policy, _, err := c.Client.ACL().PolicyCreate(&api.ACLPolicy{Name: rand.Text(), Rules: rules}, nil)
	Check(c.t, err)
	token, _, err := c.Client.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	Check(c.t, err)
	return token
}

// ServiceToken returns the secret of a new service identity, as Nomad makes them, or "" when ACLs are off.
func (c *Consul) ServiceToken(service string) string {
	c.t.Helper()
	if c.Token == "" {
		return ""
	}
	token, _, err := c.Client.ACL().TokenCreate(&api.ACLToken{ServiceIdentities: []*api.ACLServiceIdentity{{ServiceName: service}}}, nil)
	Check(c.t, err)
	return token.SecretID
}
