package e2e

import (
	"crypto/x509"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

const toXDS = `grpc_address = "127.0.0.1:18000"`

var throughDashboard = h.Request{Address: nodeIP + ":9002"}

func TestNomadJobsRunUnchanged(t *testing.T) {
	for _, mode := range []string{"plain", "ACLs-and-TLS"} {
		t.Run(mode, func(t *testing.T) {
			if inNomadsNamespace(t) {
				runNomadJobs(t, mode != "plain")
			}
		})
	}
}

func runNomadJobs(t *testing.T, secure bool) {
	url, setting, variables := "127.0.0.1:18000", toXDS, []string(nil)
	var toServer []string
	if secure {
		cert, key := h.NewCertificate(t, "xds.test", "localhost").Files(t)
		toServer = []string{"XDS_SERVER=localhost:18000", "XDS_CA_FILE=" + cert}
		variables = []string{"XDS_LISTEN=tls://" + url, "XDS_TLS_CERT=" + cert, "XDS_TLS_KEY=" + key}
		url, setting = "https://"+url, fmt.Sprintf("%s\ngrpc_ca_file = %q", toXDS, cert)
	}
	n := newNomad(t, secure, "XDS_URL", url, "GRPC_PROGRAM", grpcGo.command(t).Path)
	n.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	n.start(setting)
	n.runXDS(variables...)
	for _, job := range []string{"api", "dashboard", "ingress", "native"} {
		n.run(job, "-detach")
	}
	n.awaitPassing("api", 4)
	if secure {
		awaitStatus(t, throughDashboard, 403)
		n.Intend("api", "dashboard allow", "bridge-ingress allow", "host-ingress allow")
		n.Intend("native", "dashboard allow")
	}
	awaitApp(t, throughDashboard, "api-v1")
	awaitApp(t, h.Request{Address: nodeIP + ":9003"}, "native")
	awaitApp(t, h.Request{Address: nodeIP + ":8080", Authority: "api.test"}, "api-v1")
	awaitApp(t, h.Request{Address: nodeIP + ":8090", Authority: "api.test"}, "api-v1")
	n.awaitStreams("serving", 5)
	h.Check(t, ask(t, n.Mesh, "status").is(0))
	h.Check(t, ask(t, n.Mesh, "explain", "dashboard", "native").is(0, "Connect-native"))
	checkNomadNames(t, n)
	h.Check(t, h.Get(nodeIP+":18003", "/metrics").Is(200))
	h.Check(t, h.Get(nodeIP+":18003", "/v1/status").Is(404))
	if secure {
		replicas := answerOf[fleetStatus](t, n.Mesh, "/v1/status").Replicas
		equal(t, "the replicas, of which the server has verified itself", fmt.Sprint(replicas), "[{node-1  true}]")
	}

	underLoad(t, func() error { return throughDashboard.Do().Is(200) }, func() {
		// Without -detach the command follows the rolling update to its end.
		n.run("api", "-var", "name=api-v2")
		awaitApps(t, throughDashboard, "api-v2")
	})
	runOwnClients(t, n, toServer)
}

// checkNomadNames finds a sidecar by what Nomad's own commands show of it.
func checkNomadNames(t *testing.T, n *nomad) {
	allocation := n.command("job", "allocs", "-t", "{{(index . 0).ID}}", "dashboard")
	allocation = strings.TrimSpace(allocation)
	name := "dashboard.dashboard." + allocation[:8]
	status := ask(t, n.Mesh, "status")
	h.Check(t, status.is(0, name+" connect-proxy dashboard"))
	equal(t, "status shows Nomad's IDs", strings.Contains(status.stdout, "_nomad-task"), false)
	for _, prefix := range []string{name, allocation[:6], "dashboard.d", "_nomad-task-" + allocation[:6]} {
		h.Check(t, ask(t, n.Mesh, "status", prefix).is(0, "JOB dashboard GROUP dashboard ALLOCATION "+allocation))
		h.Check(t, ask(t, n.Mesh, "config", prefix).is(0, "listeners:"))
		h.Check(t, ask(t, n.Mesh, "explain", prefix, "api").is(0, fmt.Sprintf("%q on", name)))
	}
	h.Check(t, ask(t, n.Mesh, "status", "_nomad").is(2, "could be any of 5 proxies"))
}

// runOwnClients runs the gateway that we ship, and the gRPC app of the docs, with some more of their flags.
func runOwnClients(t *testing.T, n *nomad, toServer []string) {
	put := func(path string, items ...string) {
		n.command(slices.Concat([]string{"var", "put", "-force", path}, toServer, items)...)
	}
	var reader string
	if n.Token != "" {
		reader = n.NewToken(h.ReadPolicy).SecretID
		n.Intend("greeter", "web allow")
	}
	present := func() *x509.CertPool {
		certificate := h.NewCertificate(t, "shop.test")
		put("nomad/jobs/gateway", "XDS_TOKEN="+reader, "cert="+certificate.CertPEM, "key="+certificate.KeyPEM)
		return certificate.Pool
	}
	first := present()
	n.command("job", "run", "-detach", "-var", "driver=raw_exec", "-var", "binary="+binary, "-var", "envoy=/run/envoy",
		"-var", "http_port=8180", "../deploy/nomad/gateway.nomad.hcl")
	n.run("shop", "-detach")

	n.Write(`{Kind: service-defaults, Name: greeter, Protocol: grpc}`)
	n.run("greeter", "-detach")
	put("nomad/jobs/web", "XDS_LOG_LEVEL=info", "XDS_TOKEN="+n.ServiceToken("web"))
	job := strings.NewReplacer(`"exec"`, `"raw_exec"`, "/usr/bin/xds", binary, "/usr/bin/web", grpcGo.command(t).Path+" -listen :9004")
	n.command("job", "run", "-detach", h.WriteFile(t, "web.hcl", job.Replace(documented(t, "grpc.md", "grpc.nomad.hcl"))))

	call := h.Request{Address: nodeIP + ":8180", Authority: "shop.test"}
	awaitApp(t, call, "shop")
	h.Check(t, h.Request{Address: call.Address, Authority: "shop.service.consul"}.Do().Is(404))
	h.Check(t, getTLS(nodeIP+":8443", "shop.test", first).From("shop"))
	held := hold(t, local, call.Address)
	h.Check(t, held.Do(call).From("shop"))
	awaitTLS(t, nodeIP+":8443", "shop.test", present(), "shop")
	h.Check(t, held.Do(call).From("shop"))
	n.awaitPassing("gateway", 1)

	awaitApp(t, h.Request{Address: nodeIP + ":9004", Authority: "greeter.virtual.consul"}, "greeter")
	awaitAnswer(t, n.Mesh, "status", 0, "web grpc web", "web-certs certs web")
}

func TestNomadsSidecarsMoveFromConsulAndBackUnderLoad(t *testing.T) {
	if !inNomadsNamespace(t) {
		return
	}
	// Consul matches an exposed path together with its query, and so never.
	n := newNomad(t, false, "?full=1", "")
	n.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	toConsul := fmt.Sprintf("grpc_address = %q", n.GRPC)
	n.start(toConsul)
	n.runXDS()
	n.run("api", "-detach")
	n.run("dashboard", "-detach")
	n.awaitPassing("api", 4)
	awaitApp(t, throughDashboard, "api-v1")
	envoys := func() string { return local.Run(t, h.Command("pgrep", "-x", "envoy")) }
	before := envoys()

	// A new intention shows that the server of the moment is the one that configures them.
	probe := h.Request{Address: throughDashboard.Address, Path: "/probe"}
	underLoad(t, func() error { return throughDashboard.Do().From("api-v1") }, func() {
		n.start(toXDS)
		n.awaitStreams("serving", 3)
		n.Write(`{Kind: service-intentions, Name: api, Sources: [{Name: dashboard, Permissions: [{Action: deny, HTTP: {PathExact: /probe}}]}]}`)
		awaitStatus(t, probe, 403)
		awaitDrained(t)

		n.start(toConsul)
		n.awaitStreams("absent", 3)
		n.Delete("service-intentions", "api")
		awaitStatus(t, probe, 200)
		awaitDrained(t)
	})
	equal(t, "the Envoys' processes", envoys(), before)
	n.awaitPassing("api", 4)
}

// awaitDrained waits until no sidecar has anything of its former server left.
func awaitDrained(t *testing.T) {
	t.Helper()
	for _, pid := range strings.Fields(local.Run(t, h.Command("pgrep", "-x", "envoy"))) {
		bootstrap := strings.Split(readFile(t, "/proc/"+pid+"/cmdline"), "\x00")[2]
		admin := "127.0.0.2:" + regexp.MustCompile(`"port_value": (190\d\d)`).FindStringSubmatch(readFile(t, bootstrap))[1]
		h.Eventually(t, "Envoy's old listeners to go", func() error {
			stats := local.Run(t, h.Command("nsenter", "-n", "-t", pid, "curl", "-sS", admin+"/stats?filter=draining$|warming|update_rejected$"))
			for line := range strings.Lines(stats) {
				if strings.TrimSpace(line) != "" && !strings.HasSuffix(line, ": 0\n") && !strings.Contains(line, "warming_state") {
					return fmt.Errorf("it has %s", line)
				}
			}
			return nil
		})
	}
}
