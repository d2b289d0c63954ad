package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// peered returns two clusters that are both named dc1. West dials east, and they can reach only each other's gateways.
// Each knows the other as "west" or "east".
func peered(t *testing.T, forWest, forEast controlPlane) (west, east *site) {
	t.Helper()
	west, east = peerable(t, siteOptions{number: 2}, forWest), peerable(t, siteOptions{number: 3}, forEast)
	west.peerWith(east, "east", "west")
	return west, east
}

// peerable starts a cluster whose servers, and whose callers, go through its gateway.
func peerable(t *testing.T, options siteOptions, by controlPlane) *site {
	t.Helper()
	s := startSite(t, options, by)
	s.Write("{Kind: mesh, Peering: {PeerThroughMeshGateways: true}}")
	s.Write("{Kind: proxy-defaults, Name: global, MeshGateway: {Mode: local}}")
	s.startGateway()
	s.leaveOnlyByGateway()
	return s
}

// intend replaces the intentions to a service. Each source is "NAME ACTION" or "PEER/NAME ACTION".
func (s *site) intend(destination string, sources ...string) {
	s.t.Helper()
	entry := &api.ServiceIntentionsConfigEntry{Kind: api.ServiceIntentions, Name: destination}
	for _, text := range sources {
		name, action, _ := strings.Cut(text, " ")
		source := &api.SourceIntention{Name: name, Action: api.IntentionAction(action)}
		if peer, name, ok := strings.Cut(name, "/"); ok {
			source.Peer, source.Name = peer, name
		}
		entry.Sources = append(entry.Sources, source)
	}
	_, _, err := s.Client.ConfigEntries().Set(entry, nil)
	h.Check(s.t, err)
}

func (s *site) speakHTTP(services ...string) {
	s.t.Helper()
	for _, name := range services {
		s.Write("{Kind: service-defaults, Name: %s, Protocol: http}", name)
	}
}

// upstreamsTo returns the YAML field for some services of a peer, or with "" of this cluster, on ports in a row.
func (s *site) upstreamsTo(peer string, firstPort int, services ...string) string {
	config := "{}"
	if s.servedBy == byConsul {
		// After five failed calls it would eject the only gateway, for half a minute and then longer.
		config = "{passive_health_check: {max_failures: 1000000}}"
	}
	var list []string
	for i, name := range services {
		list = append(list, fmt.Sprintf("{DestinationName: %s, DestinationPeer: %q, LocalBindPort: %d, Config: %s}", name, peer, firstPort+i, config))
	}
	return "Upstreams: [" + strings.Join(list, ", ") + "]"
}

// importedIP waits for the virtual IP of a peer's service, and returns it with a port.
func (s *site) importedIP(peer, service string) (address string) {
	s.t.Helper()
	h.Eventually(s.t, "the import of "+service, func() error {
		rows, _, err := s.Client.Health().Connect(service, "", false, &api.QueryOptions{Peer: peer})
		if len(rows) == 0 {
			return errors.Join(err, errors.New("it has no row"))
		}
		address = rows[0].Service.TaggedAddresses["consul-virtual"].Address + ":80"
		return nil
	})
	return address
}

// awaitImportFromConsul waits until Consul's own xDS has given a transparent proxy a peer's service. Consul 1.14 leaves
// about one new proxy in a hundred without any for good, but builds it afresh when its registration's token changes.
func (s *site) awaitImportFromConsul(sidecar *h.Sidecar, peer, service string) {
	s.t.Helper()
	built := time.Now()
	h.Eventually(s.t, sidecar.ID+" to get "+service, func() error {
		if strings.Contains(sidecar.Get("/clusters").Body, service+".default."+peer+".external.") {
			return nil
		}
		if time.Since(built) > h.Patience/10 {
			s.t.Logf("Consul's own xDS is stuck on %s", sidecar.ID)
			s.registerWithNewToken(sidecar.ID)
			built = time.Now()
		}
		return errors.New("it has no such cluster")
	})
}

func (s *site) registerWithNewToken(proxyID string) {
	s.t.Helper()
	proxy, _, err := s.Client.Agent().Service(proxyID, nil)
	h.Check(s.t, err)
	// The agent has added this one, and refuses it in a registration.
	proxy.Proxy.Upstreams = slices.DeleteFunc(proxy.Proxy.Upstreams, func(u api.Upstream) bool { return u.DestinationName == "*" })
	registration := &api.AgentServiceRegistration{
		Kind: proxy.Kind, ID: proxy.ID, Name: proxy.Service, Address: proxy.Address, Port: proxy.Port, Proxy: proxy.Proxy,
	}
	options := api.ServiceRegisterOpts{Token: s.serviceToken(proxy.Proxy.DestinationServiceName)}
	h.Check(s.t, s.Client.Agent().ServiceRegisterOpts(registration, options))
}

func TestExportsAndImports(t *testing.T) {
	withEachServer(t, func(t *testing.T, first, second controlPlane) {
		west, east := peered(t, first, second)
		east.speakHTTP("api", "admin")
		east.Write(`{Kind: service-resolver, Name: api, Subsets: {v1: {Filter: "Service.Meta.version != 2"}, v2: {Filter: "Service.Meta.version == 2"}}}`)
		east.Write("{Kind: service-splitter, Name: api, Splits: [{Weight: 0, ServiceSubset: v1}, {Weight: 100, ServiceSubset: v2}]}")
		east.Write("{Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /admin}}, Destination: {Service: admin}}]}")
		east.httpService("api")
		east.sidecar(h.Service{Name: "api", ID: "api-2", App: east.httpApp("api-2"), Both: `Meta: {version: "2"}`})
		east.httpService("admin")
		east.tcpService("db")
		east.intend("*", "west/web allow", "west/edge allow")
		// The admin service is only a target of an exported chain.
		east.export("api west", "db west")

		const toAPI, toDB, toLate, redirected, failingOver, ingress = 9001, 9002, 9003, 9004, 9005, 9006
		west.intend("*", "* allow")
		west.speakHTTP("far-api")
		west.Write("{Kind: service-resolver, Name: far-api, Redirect: {Service: api, Peer: east}}")
		west.Write(`{Kind: service-resolver, Name: store, Failover: {"*": {Targets: [{Service: db, Peer: east}]}}}`)
		store := h.Service{Name: "store", App: west.tcpApp("store"), EnvoyOptions: h.EnvoyOptions{IP: west.lan}}
		storeSidecar := west.sidecar(store)
		west.importedIP("east", "api")
		west.importedIP("east", "db")
		others := fmt.Sprintf(", {DestinationName: far-api, LocalBindPort: %d}, {DestinationName: store, LocalBindPort: %d}]", redirected, failingOver)
		west.sidecar(h.Service{Name: "web", Proxy: strings.TrimSuffix(west.upstreamsTo("east", toAPI, "api", "db", "late"), "]") + others})
		awaitApps(t, west.request(toAPI), east.app("api-2"))
		awaitApp(t, h.Request{Host: west.Host, Address: h.Local(toAPI), Path: "/admin"}, east.app("admin"))
		awaitPing(t, west.Host, h.Local(toDB), east.app("db"))
		awaitApps(t, west.request(redirected), east.app("api-2"))

		awaitPing(t, west.Host, h.Local(failingOver), west.app("store"))
		west.Deregister(storeSidecar.ID)
		awaitPing(t, west.Host, h.Local(failingOver), east.app("db"))
		west.RegisterService(store, storeSidecar.Port)
		if first == byConsul {
			// Consul has ended its stream.
			storeSidecar.Kill()
			west.sidecar(store)
		}
		awaitPing(t, west.Host, h.Local(failingOver), west.app("store"))

		west.Write("{Kind: ingress-gateway, Name: edge, Listeners: [{Port: %d, Protocol: http, Services: [{Name: far-api, Hosts: [app]}]}]}", ingress)
		west.ingress("edge")
		if first == byConsul {
			// Its ingress gateway dials the peer's gateway in every mode.
			shell(t, west.Host, "iptables -F OUTPUT")
		}
		awaitApps(t, west.request(ingress), east.app("api-2"))
		if first == byXDS {
			through := west.ownEnvoy("edge", "*.virtual.east.consul,api.virtual.east.peer.consul,far-api.virtual.consul")
			for _, host := range []string{"api.virtual.east.consul", "api.virtual.east.peer.consul", "far-api"} {
				awaitApps(t, through(host), east.app("api-2"))
			}
		}

		east.tcpService("late")
		h.Check(t, h.Closed(west.Ping(h.Local(toLate), east.app("late"))))
		east.export("* west")
		awaitPing(t, west.Host, h.Local(toLate), east.app("late"))

		// In the mode remote a caller dials the peer's gateway itself.
		shell(t, west.Host, "iptables -F OUTPUT")
		transparent := west.sidecar(h.Service{Name: "web", ID: "transparent", Proxy: "Mode: transparent, MeshGateway: {Mode: remote}"})
		if first == byConsul {
			west.awaitImportFromConsul(transparent, "east", "db")
		}
		west.gateway.Kill()
		awaitPing(t, west.Host, west.importedIP("east", "db"), east.app("db"))
		awaitApps(t, h.Request{Host: west.Host, Address: west.importedIP("east", "api")}, east.app("api-2"))
	})
}

// Both datacenters are named dc1, and both have a web.
func TestAPeersCallersAndTheirNamesakes(t *testing.T) {
	withEachServer(t, func(t *testing.T, first, second controlPlane) {
		west, east := peered(t, first, second)
		east.speakHTTP("api")
		east.httpService("api")
		east.tcpService("db")
		east.export("api west", "db west")
		west.importedIP("east", "api")
		west.sidecar(h.Service{Name: "web", Proxy: west.upstreamsTo("east", 9001, "api", "db")})
		east.sidecar(h.Service{Name: "web", Proxy: east.upstreamsTo("", 9001, "api", "db")})
		claims := map[*site]string{}
		expect := func(from *site, allowed bool) {
			t.Helper()
			if !allowed {
				awaitStatus(t, from.request(9001), 403)
				awaitClosed(t, from.Host, h.Local(9002), east.app("db"))
				for _, claim := range claims {
					h.Check(t, from.request(9001, "X-Forwarded-Client-Cert: "+claim).Do().Is(403))
				}
				return
			}
			awaitPing(t, from.Host, h.Local(9002), east.app("db"))
			seen := awaitApp(t, from.request(9001), east.app("api")).Seen
			claims[from], _, _ = strings.Cut(seen.Header.Get("X-Forwarded-Client-Cert"), ",")
			if want := "URI=spiffe://" + from.trustDomain() + "/ns/default/dc/dc1/svc/web"; !strings.HasSuffix(claims[from], want) {
				t.Errorf("the app was told of the caller %.100q, want %s", claims[from], want)
			}
		}
		for _, step := range []struct {
			sources             []string
			fromWest, fromLocal bool
		}{
			{[]string{"west/web allow", "web allow"}, true, true},
			{[]string{"web allow"}, false, true},
			{[]string{"west/web allow"}, true, false},
			{[]string{"* allow"}, false, true},
			{[]string{"west/* allow", "web deny"}, true, false},
			{[]string{"west/* allow", "west/web deny", "* allow"}, false, true},
			{[]string{"west/web allow", "web allow"}, true, true},
		} {
			t.Log(step.sources)
			east.intend("api", step.sources...)
			east.intend("db", step.sources...)
			expect(west, step.fromWest)
			expect(east, step.fromLocal)
		}

		east.export("api west")
		awaitClosed(t, west.Host, h.Local(9002), east.app("db"))
		h.Check(t, west.request(9001).Do().From(east.app("api")))
		_, err := east.Client.Peerings().Delete(t.Context(), "west", nil)
		h.Check(t, err)
		h.Eventually(t, "the peer's calls to fail", func() error {
			if west.request(9001).Do().Status == 200 {
				return errors.New("they pass")
			}
			return nil
		})
		expect(east, true)
	})
}

func (s *site) trustDomain() string {
	s.t.Helper()
	roots, _, err := s.Client.Connect().CARoots(nil)
	h.Check(s.t, err)
	return roots.TrustDomain
}
