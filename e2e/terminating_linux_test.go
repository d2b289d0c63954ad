package e2e

import (
	"crypto/tls"
	"errors"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestTransparentProxiesReachLinkedServicesAndDestinations(t *testing.T) {
	onBothServers(t, func(t *testing.T, gateways, sidecars func(*h.Mesh) string) {
		if !isolated(t) {
			return
		}
		// Only the gateway can reach the apps: they listen on the node's loopback, and the pod dials an unused address.
		const nowhere = "10.77.0.200"
		m := startOnNode(t, false)
		certificate := h.NewCertificate(t, "localhost")
		h.ServeHTTP(t, "site", local.Listen(t, "127.0.0.1:80"))
		h.ServeTCP("secure", tls.NewListener(local.Listen(t, "127.0.0.1:443"), &tls.Config{Certificates: []tls.Certificate{certificate.Pair}}))
		shell(t, local, "ip addr add 10.77.0.100/32 dev lo")
		h.ServeTCP("by-ip", local.Listen(t, "10.77.0.100:5432"))
		m.Register(`{Name: db, Address: 127.0.0.1, Port: %d}`, h.TCPApp(t, "db").Port)
		writeDocumented(t, m, "terminating.md", "destination.hcl", "www.example.com", "localhost")
		m.Write(`{Kind: service-defaults, Name: secure, Destination: {Addresses: [localhost], Port: 443}}`)
		m.Write(`{Kind: service-defaults, Name: by-ip, Destination: {Addresses: [10.77.0.100], Port: 5432}}`)
		m.Write(`{Kind: terminating-gateway, Name: egress, Services: [{Name: db}, {Name: site}, {Name: secure}, {Name: by-ip}]}`)
		m.Write(`{Kind: mesh, TransparentProxy: {MeshDestinationsOnly: true}}`)
		terminating(t, m, "egress", h.EnvoyOptions{IP: nodeIP, Server: gateways(m)})
		p, _ := transparentWeb(t, m, h.Service{Proxy: "Mode: transparent", EnvoyOptions: h.EnvoyOptions{Server: sidecars(m)}})

		instances, _, err := m.Client.Catalog().Service("egress", "", nil)
		h.Check(t, err)
		awaitPing(t, p.Host, instances[0].ServiceTaggedAddresses["consul-virtual:db"].Address+":9999", "db")
		awaitPing(t, p.Host, "10.77.0.100:5432", "by-ip")
		h.Check(t, h.Closed(p.Ping("10.77.0.100:5433", "by-ip")))
		awaitApp(t, h.Request{Host: p.Host, Address: nowhere + ":80", Authority: "localhost"}, "site")
		secure := func(name string) error {
			conn, err := dialTLS(p.Host, nowhere+":443", &tls.Config{ServerName: name, InsecureSkipVerify: true})
			if err != nil {
				return err
			}
			return errors.Join(conn.Ping("secure"), conn.Close())
		}
		h.Eventually(t, "the TLS destination", func() error { return secure("localhost") })
		h.Check(t, h.Closed(secure("other.test")))
		m.Intend("by-ip", "web deny")
		awaitClosed(t, p.Host, "10.77.0.100:5432", "by-ip")
	})
}
