package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// nomadUnit leaves the tasks running when the agent stops, as the unit of Nomad's own package does.
const nomadUnit = `[Service]
Environment=PATH=%s CHECKPOINT_DISABLE=1
ExecStart=/bin/sh -c "exec nomad agent -config /etc/nomad.d"
KillMode=process
KillSignal=SIGINT
`

// startNomadOnMachine runs the Nomad that nomad.md assumes, and the jobs api and dashboard on Consul's own xDS.
func startNomadOnMachine(t *testing.T, term *terminal, consul *h.Consul) {
	words := nomadWords(t, "127.0.0.1:8501", consul.Token, "?full=1", "")
	client := words.Replace(fmt.Sprintf(nomadConfig, `ssl = true
		ca_file = "/etc/consul.d/consul-agent-ca.pem"
		grpc_ca_file = "/etc/consul.d/consul-agent-ca.pem"
		grpc_address = "127.0.0.1:8503"`)) + "\nacl { enabled = true }\n"
	// The server is an agent of its own, so that a restart of the client leaves it up.
	server := strings.NewReplacer("/run/nomad", "/run/nomad-server", "client {\n  enabled           = true", "client {").Replace(client)
	term.save("server.hcl", server+"ports { http = 5646 }")
	term.run("nomad agent -config server.hcl &")
	term.save("nomad.hcl", strings.NewReplacer("server {\n  enabled          = true", "server {", "client {", "client {\nservers = [\""+nodeIP+"\"]").Replace(client))
	term.save("nomad.service", fmt.Sprintf(nomadUnit, os.Getenv("PATH")))
	term.export("NOMAD_ADDR=http://"+nodeIP+":5646", "NOMAD_TOKEN="+h.RootToken, "NOMAD_VAR_driver=raw_exec")
	term.await(`echo "$NOMAD_TOKEN" | nomad acl bootstrap -`, "Type = management")
	term.run("install -D -t /etc/nomad.d nomad.hcl && cp nomad.service /etc/systemd/system && systemctl daemon-reload && systemctl start nomad")
	term.await("nomad node status", "... ready")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(term.try("tail -n 12 /run/nomad/alloc/*/alloc/logs/xds.stderr.0"))
		}
	})
	consul.Write(`{Kind: service-defaults, Name: api, Protocol: http}`)
	consul.Intend("api", "dashboard allow")
	for _, job := range []string{"api", "dashboard"} {
		term.save(job+".hcl", words.Replace(readFile(t, "testdata/nomad/"+job+".hcl")))
		term.run("nomad job run -detach " + job + ".hcl")
	}
	awaitApp(t, throughDashboard, "api-v1")
}

func TestTheManualTakesNomadToProductionAndBack(t *testing.T) {
	cniPath(t)
	if !onAMachine(t, "nomad") {
		return
	}
	term := bootMachine(t)
	consul := startSecureConsul(t, term)
	startNomadOnMachine(t, term, consul)
	awaitStates := func(states string) {
		t.Helper()
		term.await(`xds status --json | jq -r '[.proxies[] | select(.kind == "connect-proxy").state] | sort | join(" ")'`, states)
	}
	server := func() string { return term.run("pgrep -f '^/usr/bin/xds serve --drain'") }
	envoys := term.run("pgrep -x envoy")

	term.follow("nomad.md#before-you-start", "nomad.md#2-make-a-token", "nomad.md#3-make-a-certificate", "nomad.md#4-ask-the-doctor")
	term.await("xds serve --check", "warning nomad Consul's gRPC port has TLS and no --listen does; ...")
	term.follow("nomad.md#5-check-the-settings", "nomad.md#6-start-xds-on-every-client", "nomad.md#read-its-log")
	equal(t, "the log has a warning", strings.Contains(term.run(`nomad alloc logs -stderr "$ALLOCATION"`), "WARN"), false)
	first := server()
	underLoad(t, func() error { return throughDashboard.Do().From("api-v1") }, func() {
		term.follow("nomad.md#7-point-one-client-at-xds")
		awaitStates("relayed relayed relayed")
		term.follow("nomad.md#8-serve-one-service", "nomad.md#9-serve-everything")
		awaitStates("serving serving serving")

		old := term.run("consul acl token read -self -token-file xds.token -format json | jq -r .AccessorID")
		term.run("consul acl token create -policy-name xds -format json | jq -r .SecretID > xds.token")
		term.follow("nomad.md#3-make-a-certificate", "nomad.md#5-check-the-settings", "nomad.md#renewing-the-token-or-the-certificate")
		term.await("openssl s_client -connect 127.0.0.1:18000 </dev/null 2>&1 | openssl x509 -noout -serial",
			strings.TrimSpace(term.run("openssl x509 -in xds-cert.pem -noout -serial")))
		term.run("consul acl token delete -id " + old)
		consul.Write(`{Kind: service-intentions, Name: api, Sources: [{Name: dashboard, Permissions: [
			{Action: deny, HTTP: {PathExact: /probe}}, {Action: allow, HTTP: {PathPrefix: /}}]}]}`)
		awaitStatus(t, h.Request{Address: throughDashboard.Address, Path: "/probe"}, 403)

		term.follow("nomad.md#the-way-back")
		awaitStates("relayed relayed relayed")
		equal(t, "the server's process", server(), first)

		// The new allocation starts with the mistyped item.
		term.run("nomad var get -out json nomad/jobs/xds | nomad var put -out none - onyl=api")
		term.follow("upgrading.md#in-nomad")
		term.run(blocksOf(t, "nomad.md#read-its-log")[0].Text)
		term.await(`nomad alloc logs -stderr "$ALLOCATION"`, `... cause="nothing reads XDS_UNKNOWN_ITEM_onyl" ...`, `... msg="in sync with Consul" ...`)
		awaitStates("relayed relayed relayed")
		equal(t, "the process is the old one", server() == first, false)
	})

	// The gateway's ports are free beside Nomad's jobs, and its Envoy is where the job looks for it.
	h.ServeHTTP(t, "shop", local.Listen(t, "127.0.0.1:9000"))
	certificate := h.NewCertificate(t, "shop.test")
	term.save("cert.pem", certificate.CertPEM)
	term.save("key.pem", certificate.KeyPEM)
	term.run("ln -s /run/envoy /usr/bin/envoy && cp xds.token gateway.token && consul services register -name shop -address 127.0.0.1 -port 9000 -tag xds-route=shop.test")
	term.follow("load-balancer.md#in-nomad")
	awaitTLS(t, nodeIP+":8443", "shop.test", certificate.Pool, "shop")
	term.run("nomad job stop gateway")

	underLoad(t, func() error { return throughDashboard.Do().From("api-v1") }, func() {
		term.follow("nomad.md#removing-xds")
		term.await("xds ready", "xds: no answer from the admin port ...")
		consul.Intend("api", "dashboard allow")
		awaitStatus(t, h.Request{Address: throughDashboard.Address, Path: "/probe"}, 200)
	})
	equal(t, "the Envoys' processes", term.run("pgrep -x envoy"), envoys)
}

func TestTheManualRunsTheUnitWithTLS(t *testing.T) {
	if !onAMachine(t, "promtool") {
		return
	}
	term := bootMachine(t)
	// The first release ran with no user of its own. An upgrade must make one all the same.
	term.run("userdel xds && systemctl start xds")
	term.follow("install.md#on-each-machine")
	term.run("systemctl stop xds && grep '^xds:' /etc/passwd")
	consul := startSecureConsul(t, term)
	term.follow("nomad.md#before-you-start", "nomad.md#2-make-a-token", "nomad.md#3-make-a-certificate",
		"systemd.md#1-put-the-files-in-place", "systemd.md#2-write-the-settings")

	term.run("chown root:root /etc/xds/xds-key.pem && chmod 600 /etc/xds/xds-key.pem")
	refusal, _ := term.try(blocksOf(t, "systemd.md#3-check-them")[0].Exchanges()[0].Command)
	h.Check(t, outcome{stdout: refusal}.is(0, "the user xds may not read /etc/xds/xds-key.pem: the file belongs to root:root and has the mode 0600"))
	_, fix, _ := strings.Cut(refusal, "as root, run: ")
	term.run(strings.Split(fix, "\n")[0])
	term.follow("systemd.md#3-check-them", "systemd.md#4-start-it", "systemd.md#3-check-them")
	server := term.run("pgrep -u xds -x xds")

	h.ServeHTTP(t, "api", local.Listen(t, "127.0.0.1:9001"))
	term.follow("sidecars.md#2-register-two-services", "sidecars.md#with-tls")
	term.await("xds status", "api-sidecar-proxy is relayed: ...")
	term.follow("systemd.md#changing-the-canary-or-a-file")
	term.await("xds status", "api-sidecar-proxy ... serving ...")
	term.await("journalctl -u xds -o cat", "... msg=\"read the files again; ...\" failed=0")
	equal(t, "the server's process", term.run("pgrep -u xds -x xds"), server)

	// Your own Envoy must be told of the TLS too.
	consul.Intend("api", "edge allow")
	term.save("routes.yaml", strings.Replace(documented(t, "own-envoy.md", "routes.yaml"), "TOKEN", consul.ServiceToken("edge"), 1)+
		documented(t, "own-envoy.md", "to-xds-with-tls.yaml"))
	term.run("envoy -c routes.yaml --disable-hot-restart &")
	awaitApp(t, h.Request{Address: "127.0.0.1:8080", Path: "/api"}, "api")

	term.follow("fleet.md#1-make-a-certificate", "fleet.md#with-systemd", "upgrading.md#under-systemd", "fleet.md#3-ask-any-server", "runbook.md#setting-up-the-alerts")
}
