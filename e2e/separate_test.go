package e2e

import (
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"

	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/internal/load"
)

func TestOwnEnvoyWithoutADSUsesTheSeparateServices(t *testing.T) {
	onBothVariants(t, func(t *testing.T, variant string) {
		m := start(t, h.ConsulOptions{ACL: true})
		startHTTPServices(t, m, "api", "next")
		m.Intend("*", "edge allow")
		plainService(t, m.Consul, "shop", "shop", "")
		token := m.NewToken(`service "edge" { policy = "write" } ` + h.ReadPolicy).SecretID
		envoy, address := ownEnvoy(t, m, "separate.yaml", variant, token)
		envoy.AwaitReady()
		api, shop := h.Request{Address: address, Authority: "api"}, h.Request{Address: address, Authority: "shop"}
		h.Check(t, api.Do().From("api"))
		h.Check(t, shop.Do().From("shop"))
		equal(t, "answers over LDS", envoy.Stat(`^listener_manager.lds.update_success$`), 1)

		plainService(t, m.Consul, "shop", "shop-2", "")
		awaitApps(t, shop, "shop", "shop-2")
		m.Write(`{Kind: service-router, Name: api, Routes: [{Match: {HTTP: {PathPrefix: /next}}, Destination: {Service: next}}]}`)
		api.Path = "/next"
		awaitApp(t, api, "next")

		m.XDS.Restart()
		m.Deregister("shop")
		awaitApps(t, shop, "shop-2")
		h.Check(t, api.Do().From("next"))
		sent := ask(t, m, "config", "edge-4")
		h.Check(t, sent.is(0))
		equal(t, "the token is in what xds shows", strings.Contains(fmt.Sprint(sent), token), false)
	})
}

// countingListener counts the connections that it accepts.
type countingListener struct {
	net.Listener
	accepted atomic.Int64
}

func (l *countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err == nil {
		l.accepted.Add(1)
	}
	return conn, err
}

func TestRelayedProxiesShareAConnectionToConsul(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{})
	_, address := port(t)
	front := &countingListener{Listener: local.Listen(t, address)}
	relay(t, front, consul.GRPC)
	m := consul.WithXDS(binary, "--fallback", address, "--only", "nothing")
	const proxies = 120
	for i := range proxies {
		m.Register(`{Kind: connect-proxy, Name: web-proxy, ID: web-%d, Port: %d, Proxy: {DestinationServiceName: web, LocalServicePort: 1}}`, i, 1000+i)
	}
	var all []*load.Proxy
	for i := range proxies {
		proxy, err := load.Connect(t.Context(), load.Config{Address: m.XDS.GRPC, Delta: true, Node: &corev3.Node{Id: fmt.Sprint("web-", i)}})
		h.Check(t, err)
		t.Cleanup(proxy.Close)
		all = append(all, proxy)
	}
	for _, proxy := range all {
		h.Check(t, proxy.Wait(t.Context(), func(s load.State) bool { return s.Ready }))
	}
	equal(t, "streams relayed", m.XDS.Metric(`xds_streams{state="relayed"}`), proxies)
	equal(t, "connections to Consul", front.accepted.Load(), 1)

	// The end of one stream leaves the others alone.
	all[0].Close()
	m.Register(`{Kind: connect-proxy, Name: web-proxy, ID: web-1, Port: 999, Proxy: {DestinationServiceName: web, LocalServicePort: 1}}`)
	h.Check(t, all[1].Wait(t.Context(), func(s load.State) bool { return s.Resources[load.Listener]["public_listener:0.0.0.0:999"].Name != "" }))
	equal(t, "connections to Consul", front.accepted.Load(), 1)
}
