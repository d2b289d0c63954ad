package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// unservedGateway goes into the catalog, since an agent of Consul 1.14 does not know its kind.
const unservedGateway = `{Node: edge, Address: 127.0.0.1, Service: {Kind: future-gateway, ID: border, Service: border, Port: 1}}`

func TestDoctorChecksConsulBeforeAMove(t *testing.T) {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, h.ConsulOptions{ACL: true, Config: map[string]any{"limits": map[string]int{"http_max_conns_per_client": 100}}})
	m, reader := &h.Mesh{Consul: consul}, consul.NewToken(h.ReadPolicy).SecretID
	doctor := func(token string, args ...string) outcome {
		return command(t, append([]string{"doctor", "--consul-addr", m.HTTP, "--consul-token", token}, args...)...)
	}
	m.RegisterService(h.Service{Name: "web", Upstreams: map[string]int{"api": h.FreePort(t)}}, h.FreePort(t))
	h.Check(t, doctor(reader).is(0, "calls with no intention are denied", "warning connections", "1 are registered, and xds would serve all in full",
		"warning export exports cannot be seen", "warning peering peerings cannot be seen"))
	h.Check(t, doctor(m.Token).is(1, "the agent allows 100 connections from one address, and xds needs up to 124"))
	h.Check(t, doctor(m.Token, "--consul-watches", "30").is(0, "ok connections"))
	h.Check(t, doctor("nonsense").is(1, "refuses the token"))
	narrow := m.NewToken(`service "consul" { policy = "read" } node_prefix "" { policy = "read" }`).SecretID
	h.Check(t, doctor(narrow).is(1, `add to its policy: service_prefix "" { policy = "read" }`))
	m.Catalog(`{Node: secret, Address: 127.0.0.1}`)
	h.Check(t, doctor(m.NewToken(h.ReadPolicy+` node "secret" { policy = "deny" }`).SecretID).is(1, "ACLs hide some services or nodes"))
	h.Check(t, doctor(reader, "--consul-addr", h.Local(h.FreePort(t))).is(1, "does not answer"))
	h.Check(t, doctor(reader, "--consul-addr", "https://"+m.HTTP).is(1, "speaks plain HTTP"))
	h.Check(t, doctor(reader, "--admin", h.Local(h.FreePort(t))).is(1, "broken server"))
	h.Check(t, doctor(reader, "--pid", "0").is(2))

	m.Catalog(unservedGateway)
	m.RegisterService(h.Service{Name: "api", Both: "Meta: {external-source: nomad}", Proxy: "Config: {protocl: http}"}, h.FreePort(t))
	m.Catalog(`{Node: odd, Address: "http://x", Service: {Kind: connect-proxy, Service: api-odd, Port: 1, Proxy: {DestinationServiceName: api}}}`)
	h.Check(t, doctor(m.Token, "--consul-watches", "30").is(1, "Nomad's default image is Envoy 1.24", "proxies of the kind future-gateway", "--fallback",
		`key "protocl"`, "for api-sidecar-proxy on node-1", `its address "http://x"`))
	var report struct {
		Result   string
		Problems []struct{ Code string }
	}
	h.Check(t, json.Unmarshal([]byte(doctor(reader, "--json").stdout), &report))
	equal(t, "the result", report.Result, "broken")
	equal(t, fmt.Sprint("the number of ", report.Problems), len(report.Problems), 3)
}

func TestDoctorKnowsWhatTheFallbackTakes(t *testing.T) {
	m := startPlain(t)
	doctor := func(args ...string) outcome {
		return command(t, append([]string{"doctor", "--consul-addr", m.HTTP}, args...)...)
	}
	m.Catalog(unservedGateway)
	m.RegisterService(h.Service{Name: "api", App: h.TCPApp(t, "api")}, h.FreePort(t))
	m.RegisterService(h.Service{Name: "web", Proxy: "Upstreams: [{DestinationName: api, DestinationNamespace: partner, LocalBindPort: 9000}]"}, h.FreePort(t))
	h.Check(t, doctor().is(1, "future-gateway", `upstream "api"`))
	h.Check(t, doctor("--fallback", m.GRPC).is(0, "2 proxies", `"border", because`, `"web-sidecar-proxy", because upstream "api"`, "1 more are registered"))
	h.Check(t, doctor("--fallback", m.GRPC, "--only", "web").is(0, "3 proxies", "does not match --only"))
	for address, cause := range map[string]string{h.Local(h.FreePort(t)): "connection refused", m.XDS.GRPC: "leads to an xds", m.HTTP: "does not answer"} {
		h.Check(t, doctor("--fallback", address).is(1, "broken fallback", cause, "future-gateway"))
	}
}

func TestEachCommandThatTheDoctorAdvisesLeadsOn(t *testing.T) {
	m := startPlain(t)
	m.Catalog(unservedGateway)
	m.RegisterService(h.Service{Name: "it's"}, h.FreePort(t))
	follow := func(last outcome) outcome {
		lines := strings.Split(strings.TrimSpace(last.stdout), "\n")
		next, found := strings.CutPrefix(lines[len(lines)-1], "Next: xds ")
		equal(t, "the last line is a command", found, true)
		return outcomeOf(t, h.Command("sh", "-c", `"$0" `+next, binary))
	}
	alone := command(t, "doctor", "--consul-addr", m.HTTP, "--timeout", "50s", "--serve-newer")
	h.Check(t, alone.is(1, "cannot serve every proxy in full", "--fallback "+m.GRPC+" --serve-newer --timeout 50s"))
	h.Check(t, follow(alone).is(0, "xds can serve this mesh."))

	ca, _ := h.NewCertificate(t, "consul.test").Files(t)
	wrongPort := command(t, "doctor", "--consul-addr", m.HTTP, "--fallback", "https://"+m.GRPC, "--fallback-ca-file", ca, "--only", "it's,w*", "--admin", m.XDS.Admin)
	h.Check(t, wrongPort.is(1, "cannot work with these settings"))
	corrected := follow(wrongPort)
	h.Check(t, corrected.is(0, `no proxy's service matches "w*" fix`, "Next: xds status --admin "+m.XDS.Admin))
	h.Check(t, follow(corrected).is(0, "border"))

	withToken := command(t, "doctor", "--consul-addr", m.HTTP, "--consul-token", "s3cret", "--fallback", m.GRPC)
	h.Check(t, withToken.is(0, "Next: xds serve --check --consul-addr "+m.HTTP+" --consul-token TOKEN --fallback"))
}

func TestReadyKnowsTheAdminPortFromAnother(t *testing.T) {
	m := startPlain(t)
	h.Check(t, command(t, "ready", "--admin", m.XDS.Admin).is(0))
	h.Check(t, command(t, "ready", "--admin", h.Local(h.HTTPApp(t, "other").Port)).is(1, "is not the admin port of xds"))
}
