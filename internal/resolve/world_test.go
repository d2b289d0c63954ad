package resolve

import (
	"cmp"
	"fmt"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"
	"google.golang.org/protobuf/proto"
	"sigs.k8s.io/yaml"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resource"
	"github.com/xds/xds/internal/state"
	"github.com/xds/xds/internal/state/statetest"
	"github.com/xds/xds/translate"
)

// world is a test's input: the state of Consul, and the Envoy that asks.
type world struct {
	// Proxy is laid over a plain sidecar of the service web.
	Proxy *api.AgentService
	// Metadata is node.metadata. With it, the Envoy is user-run.
	Metadata map[string]any
	Asked    []string
	// Listeners are those that a gRPC library asks for. With them, the client is one.
	Listeners []string
	// Sidecars names services that have one instance with a sidecar, and virtual IPs from 240.0.0.1 in that order.
	Sidecars     []string
	Instances    []*api.ServiceEntry
	Entries      []map[string]any
	DefaultAllow bool
	NoMesh       bool
	// ChecksOverrides and Enterprise are as in state.ConsulCluster.
	ChecksOverrides bool
	Enterprise      bool
	// Cluster holds the rest of that.
	Cluster state.ConsulCluster
	// Chains holds the virtual IPs in the discovery chains of some services.
	Chains map[string]state.ChainIPs
	// NodeAddress replaces that of the proxy's node.
	NodeAddress string
	// Classic makes the Envoy a mesh.ClassicEnvoy.
	Classic bool
	// IntentionsHidden says that ACLs hide some intentions from the server.
	IntentionsHidden bool
	// Refused names the services behind a gateway that the token may not write.
	Refused []mesh.ServiceID
	// Rights says what the token may read. Without it, that is everything.
	Rights statetest.Verdicts
	// AgentProbes is what the agent of the proxy's node answers. Without it, the agent has yet to answer.
	AgentProbes []state.Probe

	// NodeMeta is that of the proxy's node.
	NodeMeta map[string]string
	// These are as in Asker.
	EnvoyVersion        string
	ServesNewer         bool
	MissingCertificates map[string]mesh.Reason
	WantsAliases        bool
	MayRelay            bool
	Border              border

	profile mesh.Profile
	entries []api.ConfigEntry
	// newer holds the newer fields of each of those.
	newer [][]state.NewerField
}

func parseWorld(t testing.TB, text string) *world {
	t.Helper()
	w := &world{Proxy: sidecarOf("web", "10.0.0.1")}
	if err := yaml.UnmarshalStrict([]byte(text), w); err != nil {
		t.Fatal(err)
	}
	for _, raw := range w.Entries {
		e, err := state.DecodeEntry(raw)
		if err != nil {
			t.Fatal(err)
		}
		plain, newer := state.SplitEntry(e)
		w.entries, w.newer = append(w.entries, plain), append(w.newer, newer)
	}
	if w.Classic {
		w.profile = mesh.ClassicEnvoy
	}
	if w.Listeners != nil {
		w.profile = mesh.Proxyless
	}
	for i, name := range w.Sidecars {
		sidecar := sidecarOf(name, fmt.Sprintf("10.0.1.%d", i+1))
		sidecar.TaggedAddresses = map[string]api.ServiceAddress{"consul-virtual": {Address: fmt.Sprintf("240.0.0.%d", i+1)}}
		w.Instances = append(w.Instances,
			&api.ServiceEntry{Service: &api.AgentService{Service: name, Address: sidecar.Address, Port: 8080}},
			&api.ServiceEntry{Service: sidecar})
	}
	return w
}

func sidecarOf(service, address string) *api.AgentService {
	return &api.AgentService{
		Kind: api.ServiceKindConnectProxy, ID: service + "-sidecar-proxy", Service: service + "-sidecar-proxy", Address: address, Port: 21000,
		Proxy: &api.AgentServiceConnectProxyConfig{DestinationServiceName: service, DestinationServiceID: service, LocalServicePort: 8080},
	}
}

func testNode() *api.Node { return &api.Node{Node: "node", Address: "10.0.0.9", Datacenter: "dc1"} }

func (w *world) reader() *state.Reader {
	store := state.NewStore()
	cluster := w.Cluster
	cluster.Datacenter, cluster.DefaultAllow, cluster.ChecksOverrides, cluster.Enterprise = "dc1", w.DefaultAllow, w.ChecksOverrides, w.Enterprise
	store.SetCluster(cluster)
	store.SetRoots(state.Roots{})
	if !w.NoMesh {
		store.SetRoots(state.Roots{TrustDomain: "td.consul", PEM: "roots"})
	}
	store.SetRights("token", w.Rights.Rights())
	kinds := map[string][]api.ConfigEntry{}
	for i, e := range w.entries {
		kinds[e.GetKind()] = append(kinds[e.GetKind()], state.WithNewerFields(e, w.newer[i]))
	}
	store.SetEntries(kinds)
	store.SetIntentions(api.ServiceIntentions, kinds[api.ServiceIntentions], w.IntentionsHidden)
	byName := map[string][]*api.ServiceEntry{}
	for _, instance := range w.Instances {
		instance.Service.ID = cmp.Or(instance.Service.ID, instance.Service.Service)
		// The store takes ownership of checks and edits them.
		owned := &api.ServiceEntry{Node: cmp.Or(instance.Node, testNode()), Service: instance.Service}
		for _, check := range instance.Checks {
			owned.Checks = append(owned.Checks, new(*check))
		}
		name := strings.ToLower(instance.Service.Service)
		byName[name] = append(byName[name], owned)
	}
	for name, list := range byName {
		store.SetInstances(name, list)
	}
	for service, ips := range w.Chains {
		asking := store.View().Reader()
		asking.ChainIPs(service)
		state.SetLookup(store, asking.Keys()[0], state.Lookup[state.ChainIPs]{Value: ips, Answered: true})
	}
	w.Border.fill(store)
	if w.AgentProbes != nil {
		asking := store.View().Reader()
		asking.AgentProbes(testNode().Node, testNode().Address)
		state.SetLookup(store, asking.Keys()[0], state.Lookup[[]state.Probe]{Value: w.AgentProbes, Answered: true})
	}
	return store.View().Reader()
}

func (w *world) resolve() mesh.Proxy { return w.resolveBy(Registered) }

func (w *world) resolveBy(registered func(*state.Reader, *state.Registration, Asker) mesh.Proxy) mesh.Proxy {
	scope := ""
	if w.Rights != nil {
		scope = "token"
	}
	if w.Listeners != nil {
		return GRPC(w.reader(), ParseOwnEnvoy(w.Metadata["xds"]), w.Listeners, w.Asked, scope)
	}
	if w.Metadata != nil {
		return Own(w.reader(), ParseOwnEnvoy(w.Metadata["xds"]), w.Asked, scope, w.profile)
	}
	return registered(w.reader(), &state.Registration{Node: testNode().Node, NodeAddress: cmp.Or(w.NodeAddress, testNode().Address), NodeMeta: w.NodeMeta, Service: w.Proxy}, Asker{
		Profile: w.profile, Scope: scope, Refused: w.Refused, WantsAliases: w.WantsAliases, MayRelay: w.MayRelay,
		EnvoyVersion: w.EnvoyVersion, ServesNewer: w.ServesNewer, MissingCertificates: w.MissingCertificates,
	})
}

// parts returns all of a proxy's, with the intentions first. Each also gives the Problems of its Access.
func (w *world) parts(proxy mesh.Proxy) (parts []translate.Part) {
	for _, inbound := range proxy.Inbounds {
		access, problems := Access(w.reader(), inbound.Callee)
		part := translate.Intentions(inbound, access, w.profile)
		build := part.Build
		part.Build = func() ([]proto.Message, []mesh.Problem) {
			messages, found := build()
			return messages, append(problems, found...)
		}
		parts = append(parts, part)
	}
	return append(parts, translate.Parts(proxy, w.profile)...)
}

// translated fails the test for what Envoy would reject, and returns the Problems of the translation.
func (w *world) translated(t testing.TB, proxy mesh.Proxy) (problems []mesh.Problem) {
	t.Helper()
	seen := map[string]bool{}
	once := func(what string) {
		if seen[what] {
			t.Errorf("%s appears twice", what)
		}
		seen[what] = true
	}
	for _, part := range w.parts(proxy) {
		resources, found := part.Build()
		problems = append(problems, found...)
		for _, message := range resources {
			if err := resource.Validate(message); err != nil {
				t.Errorf("invalid %s: %v", proto.MessageName(message), err)
			}
			if r, ok := message.(interface{ GetName() string }); ok {
				once(named(string(proto.MessageName(message).Name()), r.GetName()))
			}
		}
	}
	for _, table := range proxy.Routes {
		for _, host := range table.Hosts {
			for _, domain := range host.Domains {
				once(named("domain", domain) + " in " + table.Name)
			}
			for _, route := range host.Routes {
				for _, split := range route.Splits {
					// An exposed path has no cluster while the app's address is unusable or not yet known.
					if !seen[named("Cluster", split.Cluster)] && !strings.HasPrefix(split.Cluster, "exposed_") {
						t.Errorf("%s leads to the missing cluster %q", table.Name, split.Cluster)
					}
				}
			}
		}
	}
	return problems
}

func named(kind, name string) string { return fmt.Sprintf("%s %q", kind, name) }
