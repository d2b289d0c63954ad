package e2e

import (
	"errors"
	"maps"
	"regexp"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/e2e/oracle"
)

// Dashboards keep their series across a border, and an app is told the same about its caller.
func TestOracleTrafficAcrossBorders(t *testing.T) {
	if !isolated(t) {
		return
	}
	sites := federate(t, byXDS, byXDS)
	home, far := sites[0], sites[1]
	partner := startSite(t, siteOptions{number: 4}, byXDS)
	partner.open(partner.lan, peeringPort)
	home.peerWith(partner, "partner", "home")
	home.leaveOnlyByGateway()
	home.Write("{Kind: proxy-defaults, Name: global, MeshGateway: {Mode: local}}")
	home.intend("cache", "web allow")
	partner.speakHTTP("api", "admin")
	partner.intend("*", "home/web allow")
	partner.intend("admin", "home/web deny")
	partner.export("api home", "admin home", "db home")
	services := map[*site][]h.Service{
		far: {{Name: "cache", App: far.tcpApp("cache")}},
		partner: {
			{Name: "api", App: partner.httpApp("api")}, {Name: "admin", App: partner.httpApp("admin")}, {Name: "db", App: partner.tcpApp("db")},
		},
		home: {{Name: "web", Proxy: strings.TrimSuffix(home.upstreamsTo("partner", 9001, "api", "admin", "db"), "]") +
			", {DestinationName: cache, Datacenter: dc2, LocalBindPort: 9004}]"}},
	}
	ours := map[*site]string{}
	for s, list := range services {
		ours[s] = s.XDS.GRPC
		s.registerGateway("")
		for i, service := range list {
			service.IP = s.lan
			s.RegisterService(service, 21000+i)
		}
	}
	for _, name := range []string{"api", "admin", "db"} {
		home.importedIP("partner", name)
	}
	ofOneLeaf := regexp.MustCompile(`(Hash|Cert|Chain)=[^;,]*`)
	calls := func() (caller string, err error) {
		reply := home.request(9001).Do()
		return ofOneLeaf.ReplaceAllString(reply.Seen.Header.Get("X-Forwarded-Client-Cert"), "$1"), errors.Join(
			reply.From(partner.app("api")),
			home.request(9002).Do().Is(403),
			home.Ping(h.Local(9003), partner.app("db")),
			home.Ping(h.Local(9004), far.app("cache")))
	}
	run := func(serverOf func(*site) string) (stats map[string]oracle.Stats, caller string) {
		fleet, sidecars := map[string]*h.Envoy{}, map[string]*h.Envoy{}
		for s, list := range services {
			s.XDS.GRPC = serverOf(s)
			s.launchGateway(s.gatewayToken())
			fleet["the gateway at "+s.lan] = s.gateway
			for _, service := range list {
				sidecars[service.Name] = s.Proxy(service.Name+"-sidecar-proxy", h.EnvoyOptions{Host: s.Host, Token: s.serviceToken(service.Name)})
			}
		}
		maps.Copy(fleet, sidecars)
		for _, envoy := range fleet {
			envoy.AwaitReady()
			defer envoy.Kill()
		}
		h.Eventually(t, "all calls", func() (err error) {
			_, err = calls()
			return err
		})
		settledStats(t, sidecars)
		for _, envoy := range fleet {
			h.Check(t, envoy.Post("/reset_counters").Is(200))
		}
		caller, err := calls()
		h.Check(t, err)
		// A gateway is never idle, since it carries the sidecars' pooled connections.
		stats = settledStats(t, sidecars)
		for s := range services {
			stats["the gateway at "+s.lan] = oracle.ParseStats(s.gateway.Get("/stats/prometheus").Body)
		}
		return stats, caller
	}
	fromConsul, consulsCaller := run(func(s *site) string { return s.GRPC })
	fromXDS, ourCaller := run(func(s *site) string { return ours[s] })
	equal(t, "what the app is told", ourCaller, consulsCaller)
	for name, stats := range fromXDS {
		if lines := oracle.CompareStats(fromConsul[name], stats, new(oracle.Seen)); len(lines) > 0 {
			t.Errorf("the stats of %s differ:\n%s", name, strings.Join(lines, "\n"))
		}
	}
}
