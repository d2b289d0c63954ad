package e2e

import (
	"fmt"
	"testing"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

// defaultWatches is the default of --consul-watches.
const defaultWatches = 60

// fillCatalog registers so many names.
func fillCatalog(consul *h.Consul, names int) {
	for i := range names {
		consul.Catalog(`{Node: crowd, Address: 127.0.0.1, Service: {Kind: connect-proxy, Service: p%d, Port: 1, Proxy: {DestinationServiceName: s%[1]d}}}`, i)
	}
}

// servesOthers returns an error unless the agent answers on 20 connections that are open at once.
func servesOthers(consul *h.Consul) error {
	for i := range 20 {
		conn, err := local.Connect(consul.HTTP)
		if err != nil {
			return err
		}
		defer conn.Close()
		if err := conn.Do(h.Request{Path: "/v1/status/leader"}).Is(200); err != nil {
			return fmt.Errorf("connection %d: %w", i+1, err)
		}
	}
	return nil
}

func TestServersThatCrowdAnAgentMakeRoomForOthers(t *testing.T) {
	m := startPlain(t)
	tr := startTraffic(t, m, h.EnvoyOptions{})
	// With Consul's name and the four of the traffic, each server uses all of its watches.
	fillCatalog(m.Consul, defaultWatches-5)
	tr.during(func() {
		servers := []*h.Mesh{m}
		for range 3 {
			servers = append(servers, &h.Mesh{Consul: m.Consul, XDS: h.NewXDS(t, binary, m.Consul)})
		}
		started := time.Now()
		for _, server := range servers[1:] {
			server.XDS.Launch()
		}
		// This one meets the agent at its fullest.
		m.WithXDS(binary)
		h.Eventually(t, "a server to say that it gives way", func() (err error) {
			for _, server := range servers {
				if err = ask(t, server, "status").is(1, "429", "watches at most", "http_max_conns_per_client"); err == nil {
					break
				}
			}
			return err
		})
		h.Eventually(t, "room for others", func() error { return servesOthers(m.Consul) })
		t.Logf("the agent serves 20 others %s after the servers started", time.Since(started).Round(10*time.Millisecond))
		tr.change(m.Consul)("a write to a crowded agent")
		for _, server := range servers {
			awaitReadiness(t, server.XDS, 200)
		}
	})
}
