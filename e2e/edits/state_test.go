package edits

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/internal/edit"
	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
	"github.com/xds/xds/internal/state"
)

var seeds = flag.Uint64("seeds", 3, "how many series of edits to generate")

func TestGeneratedEditsEndAsInConsul(t *testing.T) {
	const requests = 25
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := startRig(t)
			g := generator{Rand: rand.New(rand.NewPCG(seed, 0)), forClient: seed%2 == 0}
			if g.forClient {
				r.useClient()
			}
			r.Catalog(`{Node: far, Address: 127.0.0.9, Service: {Kind: connect-proxy, Service: d-proxy, Port: 21000,
				Proxy: {DestinationServiceName: d, Config: {protocol: http}, Upstreams: [{DestinationName: a, LocalBindPort: 9000}]}}}`)
			r.await("the proxy", func(view *state.Reader) bool { return len(view.AllProxies()) > 0 })
			r.expectAlike(g.definition("a1"), g.definition("b1"), `service{name="ingress" kind="ingress-gateway" proxy{mode="direct"}}`)
			for range requests {
				var steps []step
				var ids []string
				for range 1 + g.IntN(4) {
					if s, id := g.step(); !slices.Contains(ids, id) {
						steps = append(steps, s)
						ids = append(ids, id)
					}
				}
				r.expectAlike(steps...)
			}
		})
	}
}

func TestServicesEndAsInConsul(t *testing.T) {
	r := startRig(t)
	for _, s := range []step{
		`Kind="proxy-defaults" Name="global" Config{protocol="http"} MeshGateway{Mode="local"}`,
		`service{name="web" port=80 address="::1" tags=["t"] meta{k="v"} tagged_addresses{wan{address="127.0.0.3" port=1}} connect{sidecar_service{}}}`,
		`service{name="web" port=81 check{ttl="1h"}}`,
		`service{name="web" id="web2" socket_path="/web" checks=[{ttl="1h"},{id="own" ttl="1h"}] connect{sidecar_service{name="other" meta{own="1"}}}}`,
		`service{name="renamed" id="web2" port=80 connect{sidecar_service{port=22000 proxy{destination_service_name="web" local_service_port=8}}}}`,
		`{"service": {"name": "native", "port": 1, "connect": {"native": true}}}`,
		`service{name="alone" kind="connect-proxy" port=2 proxy{destination_service_name="db" upstreams{destination_type="prepared_query" destination_name="q" local_bind_port=3} upstreams{destination_peer="p" destination_name="web" local_bind_port=4}}}`,
		`services{name="out" kind="terminating-gateway" port=5} services{name="across" kind="mesh-gateway" port=6}`,
		`Kind="terminating-gateway" Name="out" Services=[{Name="external"},{Name="native"}]`,
		`service{name="out" id="out2" kind="terminating-gateway" port=7}`,
		`Kind="service-defaults" Name="out" MaxInboundConnections=3`,
		`delete proxy-defaults/global`,
		`delete service/web2`,
		`delete service/web-sidecar-proxy`,
	} {
		r.expectAlike(s)
	}
}

// expectAlike runs the steps in the order that Apply gives, and waits until Consul's state is as Apply has said.
func (r *rig) expectAlike(steps ...step) {
	r.t.Helper()
	request := requestOf(steps...)
	request.Node = r.Node
	outcome, err := edit.Apply(context.Background(), r.entries(), request)
	h.Check(r.t, err)
	for _, e := range outcome.Edits {
		s := step("delete " + e.Kind + "/" + e.Name)
		if index, err := strconv.Atoi(e.File); err == nil {
			s = steps[index]
		}
		r.t.Logf("%s: %s", e.Effect, s)
		// The command line fails for a service that does not exist.
		if err := r.run(s); (err != nil) != (e.Effect == edit.Refused) && e.Effect != edit.Unchanged {
			r.t.Fatalf("our refusal is %q, and Consul's %v", e.Refusal, err)
		}
	}
	r.entries()
	h.Eventually(r.t, "Consul's state to be the planned one", func() error {
		r.SyncProxies()
		actual := r.store.View()
		if diff := cmp.Diff(instancesIn(actual), instancesIn(outcome.After)); diff != "" {
			return fmt.Errorf("instances (-real +planned):\n%s", diff)
		}
		if got, want := proxiesIn(outcome.After), proxiesIn(actual); !reflect.DeepEqual(got, want) {
			everything := cmp.Exporter(func(reflect.Type) bool { return true })
			return fmt.Errorf("proxies (-real +planned):\n%s", cmp.Diff(want, got, everything))
		}
		return nil
	})
	again, err := edit.Apply(context.Background(), r.entries(), request)
	h.Check(r.t, err)
	for _, e := range again.Edits {
		if e.Effect != edit.Unchanged && e.Effect != edit.Refused {
			r.t.Fatalf("once Consul has it, the effect on %s/%s is %s", e.Kind, e.Name, e.Effect)
		}
	}
	if len(again.Changed) > 0 {
		r.t.Fatalf("the same edits again change %d keys", len(again.Changed))
	}
}

// instancesIn returns each instance as JSON, with the IDs of its checks, and without what has no meaning.
func instancesIn(view state.View) map[string]any {
	r := view.Reader()
	instances := map[string]any{}
	for _, summary := range r.Services() {
		for _, instance := range r.Instances(summary.Name) {
			service := *instance.Service
			service.CreateIndex = 0
			service.ModifyIndex = 0
			service.Proxy = new(*service.Proxy)
			service.Proxy.Upstreams = slices.SortedStableFunc(slices.Values(service.Proxy.Upstreams), func(a, b api.Upstream) int {
				return strings.Compare(a.DestinationName, b.DestinationName)
			})
			var checks []string
			for _, check := range instance.Checks {
				checks = append(checks, check.CheckID)
			}
			var fields any
			encoded, _ := json.Marshal([]any{service, checks})
			_ = json.Unmarshal(encoded, &fields)
			dropEmpty(fields)
			instances[instance.Node.Node+"/"+service.ID] = fields
		}
	}
	return instances
}

func dropEmpty(value any) (isEmpty bool) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			dropEmpty(item)
		}
		return len(value) == 0
	case map[string]any:
		maps.DeleteFunc(value, func(_ string, inner any) bool { return dropEmpty(inner) })
		return len(value) == 0
	}
	return value == nil || value == 0.0
}

type resolved struct {
	Proxy  mesh.Proxy
	Access []mesh.Access
}

func proxiesIn(view state.View) map[string]resolved {
	proxies := map[string]resolved{}
	for _, proxy := range view.Reader().AllProxies() {
		r := view.Reader()
		result := resolved{Proxy: resolve.Registered(r, proxy, resolve.Asker{})}
		for _, inbound := range result.Proxy.Inbounds {
			access, _ := resolve.Access(r, inbound.Callee)
			result.Access = append(result.Access, access)
		}
		proxies[proxy.Service.ID] = result
	}
	return proxies
}
