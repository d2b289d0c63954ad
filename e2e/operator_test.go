package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

func TestExplainNamesTheCheckBehindAnAlias(t *testing.T) {
	m := startPlain(t)
	app := h.TCPApp(t, "api")
	m.Register(`{Name: api, Port: %d, Check: {CheckID: disk, Name: free disk, TTL: 1h, Status: passing}, Connect: {SidecarService: {Port: %d,
		Checks: [{Name: Connect Sidecar Aliasing api, AliasService: api}]}}}`, app.Port, h.FreePort(t))
	m.Proxy("api-sidecar-proxy", h.EnvoyOptions{}).AwaitReady()
	web := caller(t, m, "web", "api")
	awaitPing(t, local, web, "api")
	h.Check(t, m.Client.Agent().UpdateTTL("disk", "full", api.HealthCritical))
	awaitClosed(t, local, web, "api")
	awaitAnswer(t, m, "explain web api", 1, `"api-sidecar-proxy" on "node-1" fails its app's check "free disk"`)
}

func TestEachFixForADenyWorksAndKeepsTheOtherIntentions(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	variables := []string{"CONSUL_HTTP_ADDR=" + m.HTTP, "CONSUL_HTTP_TOKEN=" + m.Token}
	older := func(args ...string) {
		runIn(t, "", variables, "consul", append([]string{"intention", "create"}, args...)...)
	}
	const source = "web"
	cases := map[string]func(to string){
		"none":        func(string) {},
		"older-other": func(to string) { older("-allow", "cron", to) },
		"older-deny":  func(to string) { older("-allow", "cron", to); older("-deny", "-meta", "why=it's late", source, to) },
		"older-star":  func(to string) { older("-deny", "*", to) },
		"entry-other": func(to string) { m.Intend(to, "cron allow", "* deny") },
		"entry-deny": func(to string) {
			m.Write(`{Kind: service-intentions, Name: %s, Sources: [{Name: web, Action: deny, Description: "it's late"}, {Name: web, Peer: east, Action: deny}]}`, to)
		},
	}
	upstreams := map[string]int{}
	for name, write := range cases {
		upstreams[name] = h.FreePort(t)
		m.Sidecar(h.Service{Name: name, App: h.TCPApp(t, name)})
		write(name)
	}
	m.Intend("*", "web deny", "batch allow")
	m.Sidecar(h.Service{Name: source, Upstreams: upstreams})
	// others returns all that is written of the intentions, but for the action of one.
	others := func(to string) (lines []string) {
		all, _, err := m.Client.Connect().Intentions(nil)
		h.Check(t, err)
		for _, i := range all {
			isFixed := i.SourceName == source && i.SourcePeer == "" && i.DestinationName == to
			if !isFixed {
				lines = append(lines, fmt.Sprint(i.ID, i.SourceName, i.SourcePeer, i.DestinationName, i.Action))
			}
			if i.Description != "" || len(i.Meta) > 0 {
				lines = append(lines, fmt.Sprint(i.DestinationName, i.Description, i.Meta))
			}
		}
		slices.Sort(lines)
		return lines
	}
	for name := range cases {
		address := h.Local(upstreams[name])
		awaitClosed(t, local, address, name)
		before := others(name)
		steps := explained(t, m, source, name, h.Request{}).Steps
		fix := steps[len(steps)-1].Fix
		runIn(t, "", variables, "sh", "-c", fix)
		awaitPing(t, local, address, name)
		equal(t, "the other intentions after "+fix, strings.Join(others(name), "\n"), strings.Join(before, "\n"))
		if !strings.HasPrefix(name, "entry") {
			older("-allow", "later", name)
		}
	}
}

func TestStatusAndTheMapAgreeWithEachOtherAndWithEnvoy(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{})
	m := consul.WithXDS(binary, "--fallback", consul.GRPC, "--only", "web,api,backup")
	m.Write(`{Kind: proxy-defaults, Name: global, Config: {protocol: http}}`)
	m.Write(`{Kind: service-resolver, Name: api, Failover: {"*": {Service: backup}}}`)
	envoys := map[string]*h.Envoy{}
	upstream := map[string]int{}
	for _, s := range []h.Service{{Name: "api", ID: "api-1"}, {Name: "api", ID: "api-2"}, {Name: "backup"}, {Name: "web"}, {Name: "old"}} {
		s.App = h.HTTPApp(t, s.Name)
		if s.Name == "web" || s.Name == "old" {
			upstream[s.Name] = h.FreePort(t)
			s.Upstreams = map[string]int{"api": upstream[s.Name]}
			// Consul knows no such key, so the relayed proxy lacks this listener.
			s.Proxy = fmt.Sprintf("Config: {xds_egress_port: %d}", h.FreePort(t))
		}
		sidecar := m.Sidecar(s)
		envoys[sidecar.ID] = sidecar.Envoy
	}
	h.Check(t, m.Client.Agent().EnableServiceMaintenance("api-2-sidecar-proxy", ""))
	m.Intend("backup", "old allow")
	envoys["edge"] = m.Bootstrapped("--identity", "edge", "--services", "api.virtual.consul,old.service.consul")
	envoys["edge"].AwaitReady()
	awaitApp(t, h.Request{Address: h.Local(upstream["old"])}, "api")
	awaitAnswer(t, m, "status old", 0, "relayed")

	for id, envoy := range envoys {
		h.Eventually(t, id+" to be shown as its Envoy is", func() error {
			return sameLines(shownOf(t, m, id), dumpOf(t, envoy))
		})
	}
	equal(t, "the relayed proxy's egress port is shown", strings.Contains(ask(t, m, "status", "old").stdout, "virtual.consul"), false)

	status := answerOf[fleetStatus](t, m, "/v1/status")
	h.Eventually(t, "the map", func() error {
		counted := answerOf[struct {
			Services []struct {
				Name                    string
				Healthy, Total, Proxies int
			}
			Calls []mapCall
		}](t, m, "/v1/map?details=true")
		var lines []string
		for _, service := range counted.Services {
			rows := 0
			for _, proxy := range status.Proxies {
				if proxy.Service == service.Name {
					rows++
				}
			}
			view := answerOf[struct{ Instances, Proxies []any }](t, m, "/v1/service?name="+service.Name)
			if rows != service.Proxies || len(view.Proxies) != rows || len(view.Instances) != service.Total {
				return fmt.Errorf("status has %d proxies, the map has %+v, and the service's view %+v", rows, service, view)
			}
			lines = append(lines, fmt.Sprintf("%s %d/%d", service.Name, service.Healthy, service.Total))
		}
		for _, call := range counted.Calls {
			lines = append(lines, fmt.Sprint(call.Source, ">", call.Destination, " ", call.State))
		}
		return sameLines([]string{
			"api 1/2", "backup 1/1", "edge 0/0", "old 1/1", "web 1/1",
			"edge>api allowed", "edge>old allowed", "old>api allowed", "old>backup allowed", "web>api allowed",
		}, lines)
	})
}

// shownOf lists the listeners, clusters and endpoints that the admin port shows of a proxy.
func shownOf(t *testing.T, m *h.Mesh, id string) (lines []string) {
	detail := answerOf[struct {
		Listeners []struct{ Name, Address string }
		Clusters  []struct {
			Name      string
			Endpoints []struct {
				Address string
				Healthy bool
			}
		}
	}](t, m, "/v1/proxy?details=true&id="+url.QueryEscape(id))
	for _, listener := range detail.Listeners {
		lines = append(lines, fmt.Sprint("listener ", listener.Name, " ", listener.Address))
	}
	for _, cluster := range detail.Clusters {
		lines = append(lines, "cluster "+cluster.Name)
		for _, endpoint := range cluster.Endpoints {
			lines = append(lines, fmt.Sprint(cluster.Name, " ", endpoint.Address, " ", endpoint.Healthy))
		}
	}
	slices.Sort(lines)
	return lines
}

// dumpOf is shownOf from Envoy's own admin interface, for what did not come with its bootstrap.
func dumpOf(t *testing.T, envoy *h.Envoy) []string {
	type address struct {
		Socket struct {
			Address string
			Port    int `json:"port_value"`
		} `json:"socket_address"`
	}
	var dump struct {
		Configs []struct {
			Name   string
			Active struct{ Listener struct{ Address address } } `json:"active_state"`
		}
		Clusters []struct {
			Name    string
			Dynamic bool `json:"added_via_api"`
			Hosts   []struct {
				Address address
				Health  map[string]any `json:"health_status"`
			} `json:"host_statuses"`
		} `json:"cluster_statuses"`
	}
	for _, path := range []string{"/config_dump?resource=dynamic_listeners", "/clusters?format=json"} {
		h.Check(t, json.Unmarshal([]byte(envoy.Get(path).Body), &dump))
	}
	text := func(a address) string { return fmt.Sprint(a.Socket.Address, ":", a.Socket.Port) }
	lines := map[string]bool{}
	for _, listener := range dump.Configs {
		lines[fmt.Sprint("listener ", listener.Name, " ", text(listener.Active.Listener.Address))] = true
	}
	for _, cluster := range dump.Clusters {
		if !cluster.Dynamic {
			continue
		}
		lines["cluster "+cluster.Name] = true
		for _, host := range cluster.Hosts {
			if host.Address.Socket.Port != 0 {
				lines[fmt.Sprint(cluster.Name, " ", text(host.Address), " ", host.Health["eds_health_status"] != "UNHEALTHY")] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(lines))
}
