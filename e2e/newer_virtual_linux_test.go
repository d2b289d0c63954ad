package e2e

import (
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// assigningFrom stands in for a Consul with another range. It puts start in the place of "240.0.0." in virtual IPs.
func assigningFrom(start string) func(object) {
	return func(service object) {
		tags, _ := service["TaggedAddresses"].(object)
		if tag, ok := tags["consul-virtual"].(object); ok {
			tag["Address"] = strings.Replace(tag["Address"].(string), "240.0.0.", start, 1)
		}
	}
}

// virtualIPFrom is virtualIP under assigningFrom.
func virtualIPFrom(t *testing.T, m *h.Mesh, start, service string) string {
	t.Helper()
	ip, port, _ := net.SplitHostPort(virtualIP(t, m, service))
	return net.JoinHostPort(strings.Replace(ip, "240.0.0.", start, 1), port)
}

func TestACustomRangeOfVirtualIPs(t *testing.T) {
	if !isolated(t) {
		return
	}
	const start, cidr = "198.18.0.", "198.18.0.0/23"
	var shown atomic.Bool
	newer := layer{instance: assigningFrom(start), agent: func(config object) {
		if shown.Load() {
			config["ConnectVirtualIPCIDRv4"], config["ConnectVirtualIPCIDRv6"] = cidr, "2000::/3"
		}
	}}
	f := newPosingFront(t, newer.over(t, h.StartConsul(t, h.ConsulOptions{IP: nodeIP})), pose{version: "2.0.0"})
	// These answer if a connection is passed through.
	shell(t, local, "ip addr add 198.18.1.9/32 dev br0", "ip addr add 198.18.2.9/32 dev br0")
	h.ServeTCP("outside", local.Listen(t, ":80"))
	const unassigned, beyond = "198.18.1.9:80", "198.18.2.9:80"
	f.Sidecar(onNode("db", h.TCPApp(t, "db")))
	db := virtualIPFrom(t, f.Mesh, start, "db")
	p, _ := transparentWeb(t, f.Mesh, h.Service{Proxy: "Mode: transparent"})
	f.XDS.AwaitProblem("bad_address", strings.TrimSuffix(db, ":80"), "--virtual-ip-range")
	awaitAnswer(t, f.Mesh, "explain web db", 1, "outside the ranges", "--virtual-ip-range")
	h.Check(t, p.Ping(unassigned, "outside"))

	f.XDS.Restart("--virtual-ip-range", "10.99.0.0/16", "--virtual-ip-range", cidr)
	awaitPing(t, p.Host, db, "db")
	h.Check(t, h.Closed(p.Ping(unassigned, "outside")))
	h.Check(t, p.Ping(beyond, "outside"))
	thief := onNode("thief", h.TCPApp(t, "thief"))
	thief.Both = "TaggedAddresses: {virtual: {Address: 198.18.1.9}}"
	f.Sidecar(thief)
	f.XDS.AwaitProblem("conflict", "thief", "only Consul assigns addresses in "+cidr)
	awaitPing(t, p.Host, virtualIPFrom(t, f.Mesh, start, "thief"), "thief")
	h.Check(t, h.Closed(p.Ping(unassigned, "thief")))

	shown.Store(true)
	f.XDS.Restart()
	f.Sidecar(onNode("late", h.TCPApp(t, "late")))
	awaitPing(t, p.Host, virtualIPFrom(t, f.Mesh, start, "late"), "late")
	h.Check(t, command(t, "doctor", "--virtual-ip-range", "198.18.0.1").is(2, "is not a range"))
}

func TestAnIPv6MeshCarriesTraffic(t *testing.T) {
	if !isolated(t, "ip6tables") {
		return
	}
	const node, public, start = "fd77::1", "2001:db8::1", "2000::"
	shell(t, local, "ip addr add "+node+"/64 dev br0 nodad", "ip addr add "+public+"/128 dev br0 nodad",
		"ip addr add 2000::99/128 dev br0 nodad")
	h.ServeTCP("outside", local.Listen(t, "[::]:80"))
	consul := h.StartConsul(t, h.ConsulOptions{IP: nodeIP, Config: map[string]any{"bind_addr": node}})
	f := newPosingFront(t, layer{instance: assigningFrom(start)}.over(t, consul), pose{version: "1.22.0"})

	// Neither db nor its sidecar has an address, so callers dial the node's, and the sidecar dials ::1.
	app := h.ServeTCP("db", local.Listen(t, "[::1]:0"))
	f.Register(`{Kind: connect-proxy, Name: db-proxy, Port: %d, Proxy: {DestinationServiceName: db, LocalServicePort: %d}}`, h.FreePort(t), app.Port)
	f.Proxy("db-proxy", h.EnvoyOptions{}).AwaitReady()

	p := newPod(t, 2)
	// Consul 1.14.5 writes only the rules for IPv4.
	shell(t, p.Host, "ip addr add fd77::2/64 dev eth0 nodad", "ip -6 route add default via "+node,
		fmt.Sprintf("ip6tables -t nat -A OUTPUT -m owner --uid-owner %d -j RETURN", proxyUID),
		"ip6tables -t nat -A OUTPUT -d ::1/128 -j RETURN",
		"ip6tables -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 15001")
	p.sidecar(t, f.Mesh, h.Service{Name: "web", Upstreams: map[string]int{"db": 9001}, Proxy: "Mode: transparent"})
	awaitPing(t, p.Host, virtualIPFrom(t, f.Mesh, start, "db"), "db")
	h.Check(t, p.Ping("[::1]:9001", "db"))
	h.Check(t, h.Closed(p.Ping("[2000::99]:80", "outside")))
	h.Check(t, h.Closed(p.Ping("[::1]:15001", "")))
	// Consul's default range covers all public addresses, and those still pass, as IPv4 does.
	h.Check(t, p.Ping("["+public+"]:80", "outside"))
	h.Check(t, p.Ping(nodeIP+":80", "outside"))
	awaitAnswer(t, f.Mesh, "status", 0)
}

func TestManualVirtualIPsLeadToTheirService(t *testing.T) {
	if !isolated(t) {
		return
	}
	const manual = "10.96.0.7"
	var owner atomic.Value
	owner.Store("db")
	newer := layer{chain: func(chain object) {
		if chain["ServiceName"] == owner.Load() {
			chain["ManualVirtualIPs"] = []string{manual}
		}
	}}
	f := newPosingFront(t, newer.over(t, h.StartConsul(t, h.ConsulOptions{IP: nodeIP})), pose{version: "1.16.0"})
	f.Sidecar(onNode("db", h.TCPApp(t, "db")))
	cache := onNode("cache", h.TCPApp(t, "cache"))
	cache.Both = "TaggedAddresses: {virtual: {Address: " + manual + "}}"
	f.Sidecar(cache)
	f.Write(`{Kind: service-resolver, Name: alias, Redirect: {Service: cache}}`)
	p, _ := transparentWeb(t, f.Mesh, h.Service{Proxy: "Mode: transparent"})
	h.Check(t, p.Ping(manual+":80", "db"))
	h.Check(t, p.Ping(virtualIP(t, f.Mesh, "db"), "db"))
	f.XDS.AwaitProblem("conflict", "cache", "another service's manual virtual IP")

	owner.Store("alias")
	awaitPing(t, p.Host, manual+":80", "cache")
}
