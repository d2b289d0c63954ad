package edits

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// generator makes edits to a small mesh. A proxy's own values are never those of a config entry, since the catalog
// cannot tell the two apart.
type generator struct {
	*rand.Rand
	// forClient fills in all of an upstream's blocks. A client agent of Consul 1.14 cannot fetch one that has a gap.
	forClient bool
}

func (g generator) oneOf(choices ...string) string { return choices[g.IntN(len(choices))] }

// some returns about a third of the parts.
func (g generator) some(parts ...string) string {
	var chosen []string
	for _, part := range parts {
		if g.IntN(3) == 0 {
			chosen = append(chosen, part)
		}
	}
	return strings.Join(chosen, " ")
}

func (g generator) service() string { return g.oneOf("a", "b", "c", "d") }

func (g generator) protocol() string { return g.oneOf("http", "http", "http", "http", "grpc", "tcp") }

func (g generator) gatewayMode() string {
	return fmt.Sprintf(`MeshGateway{Mode=%q}`, g.oneOf("local", "remote"))
}

// step returns an edit, and its KIND/NAME.
func (g generator) step() (step, string) {
	name := g.service()
	kind := g.oneOf("proxy-defaults", "service-defaults", "service-defaults", "service-router", "service-splitter",
		"service-resolver", "service-resolver", "service-intentions", "ingress-gateway", "service")
	switch kind {
	case "proxy-defaults":
		name = "global"
	case "ingress-gateway":
		name = "ingress"
	case "service":
		name = g.oneOf("a2", "b2", "c1")
	}
	id := kind + "/" + name
	switch {
	// A service that loses its last instance frees its virtual IP, which the state does not show.
	case g.IntN(5) == 0 && name != "c1":
		return step("delete " + id), id
	case kind == "service":
		return g.definition(name), id
	}
	return step(fmt.Sprintf("Kind=%q Name=%q %s", kind, name, g.fields(kind))), id
}

func (g generator) fields(kind string) string {
	switch kind {
	case "proxy-defaults":
		config := g.some(fmt.Sprintf("local_connect_timeout_ms=%d", 1+g.IntN(3)), fmt.Sprintf("xds_keepalive{probes=%d}", 1+g.IntN(3)))
		return fmt.Sprintf("Config{protocol=%q %s} %s", g.protocol(), config, g.proxyFields())
	case "service-defaults":
		return fmt.Sprintf("Protocol=%q %s ", g.oneOf("", g.protocol(), g.protocol()), g.proxyFields()) + g.some(
			fmt.Sprintf("MaxInboundConnections=%d LocalConnectTimeoutMs=4", 1+g.IntN(3)),
			fmt.Sprintf("UpstreamConfig{%s}", g.upstreamConfig()),
		)
	case "service-router":
		return fmt.Sprintf(`Routes{Match{HTTP{PathPrefix="/x"}} Destination{%s}}`, g.target())
	case "service-splitter":
		return fmt.Sprintf(`Splits=[{Weight=33.333 %s},{Weight=66.667 %s}]`, g.target(), g.oneOf("", g.target()))
	case "service-resolver":
		return g.oneOf("", `Subsets{v1{}}`, `Subsets{v1{}} DefaultSubset="v1"`) + " " + g.oneOf("",
			fmt.Sprintf("Redirect{%s}", g.target()),
			fmt.Sprintf(`Failover %q {%s}`, g.oneOf("*", "v1"), g.target()),
			fmt.Sprintf(`Failover "*" {Targets=[{%s},{%s}]}`, g.target(), g.target()),
		)
	case "service-intentions":
		rule := g.oneOf(`Action="allow"`, `Permissions{Action="allow" HTTP{PathPrefix="/"}}`)
		return fmt.Sprintf(`Sources=[{Name="*" Action="deny"},{Name=%q %s}]`, g.service(), rule)
	}
	return fmt.Sprintf(`Listeners{Port=8080 Protocol=%q Services{Name=%q}}`, g.protocol(), g.service())
}

func (g generator) target() string {
	return fmt.Sprintf("Service=%q %s", g.service(), g.some(`ServiceSubset="v1"`))
}

func (g generator) proxyFields() string {
	return g.some(
		`Mode="transparent"`,
		g.gatewayMode(),
		fmt.Sprintf("TransparentProxy{OutboundListenerPort=%d DialedDirectly=%t}", 15001+g.IntN(2), g.IntN(2) == 0),
		fmt.Sprintf(`Expose{Paths{Path="/m" ListenerPort=%d LocalPathPort=80}}`, 22000+g.IntN(2)),
	)
}

func (g generator) upstreamConfig() string {
	var otherLimits, enforcing string
	if g.forClient {
		otherLimits = "MaxPendingRequests=7 MaxConcurrentRequests=8"
		enforcing = "EnforcingConsecutive5xx=50"
	}
	settings := func() string {
		return g.some(
			fmt.Sprintf("Protocol=%q", g.protocol()),
			fmt.Sprintf("ConnectTimeoutMs=%d", 1+g.IntN(3)),
			fmt.Sprintf("Limits{MaxConnections=%d %s}", 1+g.IntN(3), otherLimits),
			fmt.Sprintf("PassiveHealthCheck{%s %s}", g.oneOf(`Interval="2s"`, "MaxFailures=3"), enforcing),
		)
	}
	// Into Defaults without a mode, a server writes the one that it has worked out, though only in its memory.
	defaults := fmt.Sprintf("Defaults{%s %s}", settings(), g.gatewayMode())
	override := fmt.Sprintf("Overrides{Name=%q %s %s}", g.service(), settings(), g.some(g.gatewayMode()))
	return g.oneOf(defaults, override, defaults+" "+override)
}

// definition returns the instance of a service whose name is the ID's first letter.
func (g generator) definition(id string) step {
	proxy := g.some(
		`mode="direct"`,
		`mesh_gateway{mode="none"}`,
		`config{local_connect_timeout_ms=99 xds_keepalive{interval_ms=9000}}`,
		`expose{paths{path="/own" listener_port=22099 local_path_port=80}}`,
	)
	for i, name := range []string{"a", "b", "c", "d"} {
		own := g.some(`datacenter="dc2"`, `config{connect_timeout_ms=99 limits{max_connections=99}}`)
		proxy += " " + g.oneOf("", fmt.Sprintf("upstreams{destination_name=%q local_bind_port=%d %s}", name, 9000+i, own))
	}
	return step(fmt.Sprintf(`service{name=%q id=%q port=80 %s connect{sidecar_service{%s check{ttl="1h" status="passing"} proxy{%s}}}}`,
		id[:1], id, g.some(`address="127.0.0.2"`, `tags=["t"]`, `meta{k="v"}`, `weights{passing=3}`), g.some(`tags=["own"]`), proxy))
}
