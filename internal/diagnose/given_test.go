package diagnose_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/hashicorp/consul/api"
	"sigs.k8s.io/yaml"

	"github.com/xds/xds/internal/identity/consultest"
	"github.com/xds/xds/internal/state"
)

// given is a test's input, in YAML: what Consul holds, and the Envoys that connect.
type given struct {
	// Sidecars are the services that have one instance with a sidecar. Each value is a sidecar.
	Sidecars map[string]json.RawMessage
	// Apps are the services that have one instance and no sidecar.
	Apps []string
	// Instances are any other registrations.
	Instances []*api.ServiceEntry
	// Entries are config entries. HTTP adds proxy-defaults with that protocol.
	Entries     []map[string]any
	HTTP        bool
	DefaultDeny bool
	// JWT is as in state.ConsulCluster.
	JWT bool
	// Peers are by name. They need Mirrored.
	Peers map[string]peer
	// Tokens are by secret. The token "root", which may do everything, is always there.
	Tokens map[string]consultest.Token

	// Envoys are by node.id. Every registered proxy that is neither here nor in Absent gets a plain one.
	Envoys map[string]envoy
	Absent []string

	// Unsynced is a server that has not read Consul yet.
	Unsynced bool
	// Mirrored fills the store from the stub Consul, which is the only way to see a lookup or a filtered answer.
	Mirrored bool
	// Fallback, if set, names the services that are served. The others are relayed.
	Fallback []string
	Consul   quirks
}

// sidecar is laid over a plain registration with the ID NAME-proxy.
type sidecar struct {
	api.AgentService
	// Calls names its upstreams, which get the ports from 9001 on.
	Calls  []string
	Checks api.HealthChecks
	// AppPort is the port with which the app is registered.
	AppPort int
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func parseGiven(t testing.TB, text string) *given {
	t.Helper()
	g := &given{}
	check(t, yaml.UnmarshalStrict([]byte(text), g))
	for i, name := range slices.Sorted(maps.Keys(g.Sidecars)) {
		g.addSidecar(t, name, i+1)
	}
	for i, name := range g.Apps {
		app := &api.AgentService{Service: name, Address: fmt.Sprint("10.0.2.", i+1), Port: 8080}
		g.Instances = append(g.Instances, &api.ServiceEntry{Service: app})
	}
	for _, instance := range g.Instances {
		instance.Service.ID = cmp.Or(instance.Service.ID, instance.Service.Service)
		instance.Node = cmp.Or(instance.Node, &api.Node{})
		instance.Node.Node = cmp.Or(instance.Node.Node, "n1")
		instance.Node.Address = cmp.Or(instance.Node.Address, "10.0.0.1")
		instance.Node.Datacenter = cmp.Or(instance.Node.Datacenter, "dc1")
	}
	if g.HTTP {
		config := map[string]any{"protocol": "http"}
		g.Entries = append(g.Entries, map[string]any{"Kind": api.ProxyDefaults, "Name": "global", "Config": config})
	}
	return g
}

// addSidecar registers an app and its sidecar at 10.0.1.n, with the virtual IP 240.0.0.n.
func (g *given) addSidecar(t testing.TB, name string, n int) {
	t.Helper()
	s := sidecar{AppPort: 8080}
	s.AgentService = api.AgentService{
		Kind:            api.ServiceKindConnectProxy,
		Service:         name + "-proxy",
		Address:         fmt.Sprint("10.0.1.", n),
		Port:            21000,
		TaggedAddresses: map[string]api.ServiceAddress{"consul-virtual": {Address: fmt.Sprint("240.0.0.", n)}},
		Proxy: &api.AgentServiceConnectProxyConfig{
			DestinationServiceName: name,
			DestinationServiceID:   name,
			LocalServicePort:       8080,
		},
	}
	check(t, yaml.UnmarshalStrict(g.Sidecars[name], &s))
	for i, callee := range s.Calls {
		s.Proxy.Upstreams = append(s.Proxy.Upstreams, api.Upstream{DestinationName: callee, LocalBindPort: 9001 + i})
	}
	for _, c := range s.Checks {
		c.ServiceID = s.Service
	}
	g.Instances = append(g.Instances,
		&api.ServiceEntry{Service: &api.AgentService{Service: name, Address: s.Address, Port: s.AppPort}},
		&api.ServiceEntry{Service: &s.AgentService, Checks: s.Checks},
	)
}

// instancesIn returns a datacenter's instances by service name.
func (g *given) instancesIn(datacenter string) map[string][]*api.ServiceEntry {
	byName := map[string][]*api.ServiceEntry{}
	for _, instance := range g.Instances {
		if instance.Node.Datacenter == datacenter {
			byName[instance.Service.Service] = append(byName[instance.Service.Service], instance)
		}
	}
	return byName
}

func (g *given) entriesByKind(t testing.TB) map[string][]api.ConfigEntry {
	t.Helper()
	kinds := map[string][]api.ConfigEntry{}
	for _, raw := range g.Entries {
		entry, err := state.DecodeEntry(raw)
		check(t, err)
		kinds[entry.GetKind()] = append(kinds[entry.GetKind()], entry)
	}
	return kinds
}

// envoys returns all that connect, by node.id.
func (g *given) envoys() map[string]envoy {
	all := map[string]envoy{}
	for _, instance := range g.Instances {
		s := instance.Service
		if s.Kind != api.ServiceKindTypical && instance.Node.Datacenter == "dc1" && !slices.Contains(g.Absent, s.ID) {
			all[s.ID] = envoy{}
		}
	}
	maps.Copy(all, g.Envoys)
	return all
}
