package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// gatewayPatience is how long a gateway may take to be ready before the benchmark gives up on it.
const gatewayPatience = 4 * time.Minute

// Half of the services speak HTTP. Both servers configure the same gateway in turn, first with no export and then with *.
func BenchmarkMeshGateway(b *testing.B) {
	if !isolated(b) {
		b.SkipNow() // the figures above are those of the run in the namespace
	}
	home, partner := startSite(b, siteOptions{number: 2}, byXDS), startSite(b, siteOptions{number: 3}, byConsul)
	home.open(home.lan, peeringPort)
	partner.peerWith(home, "home", "partner")
	crowd(home.Mesh, 1000)
	for i := range 1000 {
		home.Catalog(`{Node: crowd, Address: 10.77.0.99, Service: {Service: crowd-%d}}`, i)
	}
	home.registerGateway("")
	token, ours := home.gatewayToken(), home.XDS.GRPC
	measure := func(exports, awaited string, servers ...controlPlane) {
		for _, by := range servers {
			home.XDS.GRPC = map[controlPlane]string{byXDS: ours, byConsul: home.GRPC}[by]
			home.launchGateway(token)
			started := time.Now()
			// Envoy also says that it is ready when it has given up waiting for its configuration.
			for home.gateway.Get("/ready").Status != 200 || !strings.Contains(home.gateway.Get("/listeners").Body, "default:") {
				if time.Since(started) > gatewayPatience {
					b.Logf("with %s and %s, the gateway is not ready after %s", by, exports, gatewayPatience)
					break
				}
				time.Sleep(20 * time.Millisecond)
			}
			b.ReportMetric(time.Since(started).Seconds(), fmt.Sprintf("s-to-ready/%s/%s", exports, by))
			if by == byXDS {
				home.gateway.AwaitAdmin("/config_dump?resource=dynamic_listeners", awaited, true)
			}
			home.gateway.Kill()
		}
	}
	measure("no-export", "crowd-999.default.dc1", byXDS, byConsul)
	home.export("* partner")
	partner.importedIP("home", "crowd-999")
	const lastExport = "crowd-999.default.default.partner"
	measure("all-exported", lastExport, byXDS, byConsul)

	// These two show what the time goes to.
	register := func(config string) {
		home.Register(`{Kind: mesh-gateway, Name: %s, Address: %s, Port: %d, TaggedAddresses: {wan: {Address: %s, Port: %[3]d}},
			Proxy: {Config: {%[5]s}}}`, gatewayName, home.lan, gatewayPort, home.ip, config)
	}
	register("")
	measure("one-listener", lastExport, byXDS)
	register(`envoy_gateway_bind_tagged_addresses: true, envoy_stats_config_json: "{}"`)
	measure("default-tags", lastExport, byXDS)
	b.ReportMetric(0, "ns/op")
}
