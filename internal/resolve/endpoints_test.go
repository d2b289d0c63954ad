package resolve

import (
	"cmp"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
)

func TestWeigh(t *testing.T) {
	weights := api.AgentWeights{Passing: 10, Warning: 2}
	for name, c := range map[string]struct {
		statuses    string
		weights     api.AgentWeights
		onlyPassing bool
		weight      uint32
		healthy     bool
	}{
		"no checks":                {"", weights, false, 10, true},
		"no weights":               {"warning", api.AgentWeights{}, false, 1, true},
		"the worst check counts":   {"warning passing", weights, false, 2, true},
		"critical":                 {"passing critical warning", weights, false, 2, false},
		"maintenance":              {"maintenance", weights, false, 10, false},
		"warning, only passing":    {"warning", weights, true, 2, false},
		"a warning weight of zero": {"warning", api.AgentWeights{Passing: 10}, false, 1, false},
		"a weight is capped":       {"passing", api.AgentWeights{Passing: 1 << 30}, false, 65535, true},
	} {
		var checks api.HealthChecks
		for status := range strings.FieldsSeq(c.statuses) {
			checks = append(checks, &api.HealthCheck{Status: status})
		}
		if weight, healthy := weigh(checks, c.weights, c.onlyPassing); weight != c.weight || healthy != c.healthy {
			t.Errorf("%s: got weight %d, healthy %t", name, weight, healthy)
		}
	}
}

func TestEndpoints(t *testing.T) {
	plain, inMesh := []mesh.Target{{Service: mesh.Local("api")}}, []mesh.Target{{Service: mesh.Local("api"), Mesh: true}}
	const (
		ailing = `
- {Service: {Service: api, ID: a, Port: 1}, Checks: [{CheckID: _node_maintenance, Status: critical}]}
- {Service: {Service: api, ID: b, Port: 2}, Checks: [{Status: warning}]}`
		meshed = `
- Service: {Service: api, Port: 80, Tags: [Blue], Weights: {Passing: 7, Warning: 1}}
- Service: {Service: p, ID: a, Kind: connect-proxy, Port: 1, Weights: {Passing: 1, Warning: 1}, Proxy: {DestinationServiceName: api, DestinationServiceID: api}}
- Service: {Service: p, ID: b, Kind: connect-proxy, Port: 2, Proxy: {DestinationServiceName: other}}
- Service: {Service: api, ID: native, Port: 3, Connect: {Native: true}, Meta: {v: "2"}}`
	)
	for name, c := range map[string]struct {
		instances string
		targets   []mesh.Target
		public    bool
		want      string
	}{
		"the service's address, else the node's": {
			instances: `[{Service: {Service: api, ID: a, Address: " [2001:db8::1] ", Port: 1}}, {Service: {Service: api, ID: b, Port: 2}}]`,
			want:      "[2001:db8::1]:1 10.0.0.9:2",
		},
		"a bad address costs only its instance": {
			instances: `
- Service: {Service: api, ID: a, Address: "http://api", Port: 1}
- Service: {Service: api, ID: b, Address: 10.0.0.256, Port: 1}
- Service: {Service: api, ID: c}
- Service: {Service: api, ID: d, SocketPath: /run/api}
- Service: {Service: api, ID: e, Address: "::ffff:10.0.0.5", Port: 1}`,
			want: "10.0.0.5:1 bad_address bad_address bad_address bad_address",
		},
		"a hostname that has not answered":  {instances: `[{Service: {Service: api, Address: api.example, Port: 1}}]`, want: "partial"},
		"a datacenter that has not":         {targets: []mesh.Target{{Service: mesh.ServiceID{Datacenter: "dc2", Name: "api"}}}, want: "partial"},
		"maintenance is kept, but down":     {instances: ailing, want: "10.0.0.9:2 10.0.0.9:1(down)"},
		"a user's Envoy gets only the good": {instances: ailing, public: true, want: "10.0.0.9:2@node"},
		"only passing": {
			instances: ailing, targets: []mesh.Target{{Service: mesh.Local("api"), OnlyPassing: true}}, want: "10.0.0.9:1(down) 10.0.0.9:2(down)",
		},
		"a dead instance does not hide its successor": {
			instances: `[{Service: {Service: api, ID: a, Port: 1}, Checks: [{Status: critical}]}, {Service: {Service: api, ID: b, Port: 1}}]`,
			want:      "10.0.0.9:1",
		},
		"natives, and sidecars with their app's weight": {instances: meshed, targets: inMesh, want: "10.0.0.9:3 10.0.0.9:1*7"},
		"a tag of the app selects its sidecar": {
			instances: meshed, targets: []mesh.Target{{Service: mesh.Local("api"), Mesh: true, Tag: "blue"}}, want: "10.0.0.9:1*7",
		},
		"only the names that a token may read": {
			instances: meshed, targets: []mesh.Target{{Service: mesh.Local("api"), Mesh: true, Readable: "api"}}, want: "10.0.0.9:3",
		},
		"an address counts in its first level only": {
			instances: meshed, targets: []mesh.Target{{Service: mesh.Local("api"), Mesh: true, Filter: "Service.Meta.v == 2"}, {}, inMesh[0]},
			want: "10.0.0.9:3 | | 10.0.0.9:1*7",
		},
	} {
		t.Run(name, func(t *testing.T) {
			if c.targets == nil {
				c.targets = plain
			}
			r := parseWorld(t, "Instances: "+cmp.Or(c.instances, "[]")).reader()
			if got := describe(Endpoints(r, mesh.Assignment{Targets: c.targets, ForOwnEnvoy: c.public})); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func describe(e mesh.Endpoints) string {
	var words []string
	for i, level := range e.Priorities {
		if i > 0 {
			words = append(words, "|")
		}
		for _, endpoint := range level {
			word := endpoint.Address.String()
			if endpoint.Weight != 1 {
				word += fmt.Sprint("*", endpoint.Weight)
			}
			if !endpoint.Healthy {
				word += "(down)"
			}
			if endpoint.Labels != nil {
				word += "@" + endpoint.Labels.Node
			}
			words = append(words, word)
		}
	}
	for _, problem := range e.Problems {
		words = append(words, string(problem.Code))
	}
	if e.Partial {
		words = append(words, "partial")
	}
	return strings.Join(words, " ")
}

func TestAnotherDatacenterIsDialledByWANAddress(t *testing.T) {
	node := &api.Node{Address: "node", TaggedAddresses: map[string]string{"wan": "node-wan"}}
	for want, service := range map[string]*api.AgentService{
		"wan:2":      {Address: "own", Port: 1, TaggedAddresses: map[string]api.ServiceAddress{"wan": {Address: "wan", Port: 2}}},
		"own:1":      {Address: "own", Port: 1},
		"node-wan:1": {Port: 1},
	} {
		if got := dialAddress(&api.ServiceEntry{Node: node, Service: service}, true); fmt.Sprint(got.host, ":", got.port) != want {
			t.Errorf("got %v, want %s", got, want)
		}
	}
}

func TestHealthDoesNotChangeAProxy(t *testing.T) {
	w := parseWorld(t, "{Proxy: {Proxy: {Mode: transparent}}, DefaultAllow: true, Sidecars: [api]}")
	healthy := w.resolve()
	for _, instance := range w.Instances {
		instance.Checks = api.HealthChecks{{Status: api.HealthCritical}}
	}
	if len(healthy.Assignments) == 0 || !reflect.DeepEqual(healthy, w.resolve()) {
		t.Error("the proxy has no upstream, or depends on its health")
	}
}

func TestAPeersServiceGetsNothingOfItsLocalNamesake(t *testing.T) {
	r := parseWorld(t, `{Sidecars: [api], Rights: {"": {api: true}},
		Entries: [{Kind: service-intentions, Name: db, Sources: [{Name: api, Action: allow}, {Name: "*", Action: allow}]}]}`).reader()
	local, peered := mesh.Local("api"), mesh.ServiceID{Peer: "other", Name: "api"}
	for service, want := range map[mesh.ServiceID]bool{local: true, peered: false} {
		endpoints := Endpoints(r, mesh.Assignment{Targets: []mesh.Target{{Service: service, Mesh: true}}})
		readable, _ := r.MayRead("token", service)
		mayCall := NewMesh(r).Deciding(service, mesh.Local("db")).MayAllow
		if found := len(endpoints.Priorities[0]) > 0; found != want || readable != want || mayCall != want {
			t.Errorf("%+v: has instances %t, readable %t, may call %t", service, found, readable, mayCall)
		}
	}
}
