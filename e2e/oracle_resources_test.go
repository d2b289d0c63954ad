package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/e2e/oracle"
	"github.com/xds/xds/internal/load"
)

const usualSeeds = 16

var oracleSeeds = flag.Uint64("oracle.seeds", usualSeeds, "how many generated meshes to give to both servers")

func TestOracleResources(t *testing.T) {
	need(t)
	t.Parallel()
	var seen oracle.Seen
	var ran atomic.Uint64
	t.Cleanup(func() {
		if missed := seen.MissedInResources(); len(missed) > 0 && ran.Load() >= usualSeeds {
			t.Errorf("these listed differences did not show: %q", missed)
		}
	})
	for seed := range *oracleSeeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			t.Parallel()
			border := []oracle.Border{oracle.Alone, oracle.Peered, oracle.Alone, oracle.Federated}[seed%4]
			mesh := oracle.Generate(seed, border)
			m := writeMesh(t, mesh, border).WithXDS(binary)
			stuck := time.AfterFunc(h.Patience/3, func() { rebuildInConsul(t, m.Consul, mesh) })
			defer stuck.Stop()
			for i, id := range mesh.Proxies {
				// Every other proxy is a classic Envoy.
				compareResources(t, m, id, uint32(24+i%2*16), &seen)
			}
			ran.Add(1)
		})
	}
}

func writeMesh(t *testing.T, mesh oracle.Mesh, border oracle.Border) *h.Consul {
	t.Helper()
	withPeeringPort := func(config map[string]any) map[string]any {
		config["ports"] = map[string]int{"grpc_tls": h.FreePort(t)}
		return config
	}
	home := h.StartConsul(t, h.ConsulOptions{Config: withPeeringPort(map[string]any{"primary_datacenter": "dc1"})})
	var remote *h.Consul
	switch border {
	case oracle.Alone:
	case oracle.Peered:
		remote = h.StartConsul(t, h.ConsulOptions{Config: withPeeringPort(map[string]any{"datacenter": oracle.Remote})})
		peer(t, home, remote, oracle.Peer, oracle.Home)
	case oracle.Federated:
		remote = h.StartConsul(t, h.ConsulOptions{Config: map[string]any{
			"datacenter": oracle.Remote, "primary_datacenter": "dc1", "retry_join_wan": []string{home.WAN}, "retry_interval_wan": "1s",
		}})
	}
	createQuery(t, home, oracle.Query, oracle.QueryService)
	for _, write := range mesh.Writes {
		consul := home
		if write.Remote {
			consul = remote
		}
		if _, err := consul.Client.Raw().Write(write.Path, write.Body, nil, nil); err != nil {
			t.Fatalf("%v: %v", write.Body, err)
		}
	}
	// Until the agent has synced, the servers could agree on a part of the mesh.
	home.SyncProxies()
	h.Eventually(t, "the agent's services in the catalog", func() error {
		registered, err := home.Client.Agent().Services()
		h.Check(t, err)
		name, err := home.Client.Agent().NodeName()
		h.Check(t, err)
		node, _, err := home.Client.Catalog().Node(name, nil)
		h.Check(t, err)
		for id := range registered {
			if node == nil || node.Services[id] == nil {
				return fmt.Errorf("it lacks %s", id)
			}
		}
		return nil
	})
	return home
}

// rebuildInConsul makes the agent build its proxies afresh. Consul 1.14 now and then leaves one without any of a peer's
// clusters for good. Only the registrations' token changes, so the catalog stays as it is, and xds gets no second chance.
func rebuildInConsul(t *testing.T, consul *h.Consul, mesh oracle.Mesh) {
	options := (&api.WriteOptions{Token: "again"}).WithContext(t.Context())
	for _, write := range mesh.Writes {
		if !write.Remote && write.Path == "/v1/agent/service/register" {
			// If this fails, so does the comparison.
			_, _ = consul.Client.Raw().Write(write.Path, write.Body, nil, options)
		}
	}
}

// compareResources waits until both servers have given a proxy the same.
func compareResources(t *testing.T, m *h.Mesh, id string, envoyMinor uint32, seen *oracle.Seen) {
	t.Helper()
	version := &typev3.SemanticVersion{MajorNumber: 1, MinorNumber: envoyMinor}
	node := &corev3.Node{
		Id: id, UserAgentName: "envoy",
		UserAgentVersionType: &corev3.Node_UserAgentBuildVersion{UserAgentBuildVersion: &corev3.BuildVersion{Version: version}},
	}
	follow := func(name, server string) func() (oracle.Config, error) {
		proxy, err := load.Connect(t.Context(), load.Config{Address: server, Delta: true, Node: node})
		h.Check(t, err)
		t.Cleanup(proxy.Close)
		return func() (config oracle.Config, err error) {
			proxy.Inspect(func(state load.State) {
				if config, err = oracle.ConfigOf(state); !state.Ready || len(state.Resources[load.Listener]) == 0 {
					err = fmt.Errorf("%s has not given it all that it needs: of the clusters %q, it has endpoints for %q", name,
						slices.Sorted(maps.Keys(state.Resources[load.Cluster])), slices.Sorted(maps.Keys(state.Resources[load.Endpoint])))
				}
			})
			return config, err
		}
	}
	fromConsul, fromXDS := follow("Consul", m.GRPC), follow("xds", m.XDS.GRPC)
	h.Eventually(t, "the same resources for "+id, func() error {
		theirs, consulErr := fromConsul()
		ours, ourErr := fromXDS()
		if err := cmp.Or(consulErr, ourErr); err != nil {
			return err
		}
		if lines := oracle.Compare(strings.TrimSuffix(id, "-sidecar-proxy"), theirs, ours, seen); len(lines) > 0 {
			return fmt.Errorf("%d fields differ:\n%s", len(lines), strings.Join(lines, "\n"))
		}
		return nil
	})
}

func createQuery(t *testing.T, consul *h.Consul, name, service string) {
	t.Helper()
	query := &api.PreparedQueryDefinition{Name: name, Service: api.ServiceQuery{Service: service}}
	_, _, err := consul.Client.PreparedQuery().Create(query, nil)
	h.Check(t, err)
}
