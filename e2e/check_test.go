package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestCheckValidatesASetupBesideARunningServer(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	api := m.Sidecar(h.Service{Name: "api", App: h.TCPApp(t, "api")})
	good := []string{
		"CONSUL_HTTP_ADDR=" + m.HTTP, "CONSUL_HTTP_TOKEN=" + m.NewToken(h.ReadPolicy+` agent_prefix "" { policy = "read" }`).SecretID,
		"XDS_LISTEN=" + m.XDS.GRPC, "XDS_ADMIN=" + m.XDS.Admin, "XDS_FALLBACK=" + m.GRPC,
	}
	check := func(variables ...string) outcome {
		cmd := h.Command(binary, "serve", "--check")
		cmd.Env = slices.Concat(cmd.Env, good, variables)
		return outcomeOf(t, cmd)
	}
	_, free := port(t)
	socket := filepath.Join(shortDir(t), "xds.sock")
	h.Check(t, check().is(0, "ok ports all are in use", "ok token", "ok fallback", "xds serve can run with these settings."))
	h.Check(t, check("XDS_LISTEN="+free).is(0, "warning ports these are in use: "+m.XDS.Admin, "Read the warnings"))
	h.Check(t, check("XDS_LISTEN="+m.GRPC, "XDS_ADMIN="+m.HTTP).is(0, "warning ports these are in use"))
	h.Check(t, check("XDS_LISTEN=unix://"+socket, "XDS_ADMIN="+free).is(0, "all can be opened"))
	_, err := os.Stat(socket)
	equal(t, "the socket is gone", os.IsNotExist(err), true)

	cert, key := h.NewCertificate(t, "xds.test").Files(t)
	otherCert, otherKey := h.NewCertificate(t, "other.test").Files(t)
	withTLS := func(more ...string) []string {
		return append([]string{"XDS_LISTEN=tls://" + free, "XDS_TLS_CERT=" + cert, "XDS_TLS_KEY=" + key}, more...)
	}
	h.Check(t, check(withTLS("CONSUL_CACERT="+cert)...).is(0, "ok tls the certificate for xDS is valid until"))
	h.Check(t, check(withTLS("CONSUL_CACERT="+otherCert)...).is(0, "warning tls a sidecar that trusts only Consul's CA would refuse"))
	h.Check(t, check("XDS_ONLY=aip").is(0, `no proxy's service matches "aip"; did you mean "api"?`))
	for want, variables := range map[string][]string{
		"nothing reads XDS_FALBACK fix did you mean XDS_FALLBACK?": {"XDS_FALBACK=" + m.GRPC},
		"XDS_DRAIN_TIME":                                  {"XDS_DRAIN_TIME=soon"},
		"--token-recheck must be at least":                {"XDS_TOKEN_RECHECK=1ms"},
		"private key does not match":                      withTLS("XDS_TLS_KEY=" + otherKey),
		"cannot use --only-file":                          {"XDS_ONLY_FILE=" + socket},
		"TLS files for Consul":                            {"CONSUL_CACERT=" + key},
		"exists and is no socket":                         {"XDS_LISTEN=unix://" + cert},
		"broken ports":                                    {"XDS_LISTEN=unix://" + socket + "/in/no/folder"},
		"broken consul":                                   {"CONSUL_HTTP_ADDR=" + free},
		"refuses the token":                               {"CONSUL_HTTP_TOKEN=wrong"},
		"use the agent's gRPC port: --fallback " + m.GRPC: {"XDS_FALLBACK=" + free},
	} {
		h.Check(t, check(variables...).is(1, want))
	}
	equal(t, "the sidecar's connections to the server", api.Stat(`^cluster\.local_agent\.upstream_cx_total$`), 1)

	mistyped := runXDS(t, append(good, "XDS_FALBACK=x", "XDS_LISTEN="+free, "XDS_ADMIN=127.0.0.1:0"), "serve")
	mistyped.AwaitOutput(t, "WARN", "XDS_FALBACK", "did you mean XDS_FALLBACK?")
	mistyped.AwaitOutput(t, "in sync with Consul")
}

func TestAnUnreadableFileIsReportedWithUserModeAndAFixThatWorks(t *testing.T) {
	if os.Geteuid() != 0 {
		lacking(t, "root, to run xds as another user")
	}
	m := startPlain(t)
	const stranger = 54321
	dir := shortDir(t)
	certificate := h.NewCertificate(t, "xds.test")
	runIn(t, dir, []string{"CERT=" + certificate.CertPEM, "KEY=" + certificate.KeyPEM}, "sh", "-ec", `
		chmod 755 . && install "$0" xds && umask 077 && mkdir "it's"
		echo "$CERT" >cert.pem && chmod 644 cert.pem && echo "$KEY" >"it's/key.pem" && echo secret >token`, binary)
	serve := func(args ...string) outcome {
		cmd := h.Command(dir+"/xds", append([]string{
			"serve", "--log-level", "warn", "--consul-addr", m.HTTP, "--consul-token-file", dir + "/token", "--admin", "", "--listen", "tls://127.0.0.1:0",
			"--tls-cert", dir + "/cert.pem", "--tls-key", dir + "/it's/key.pem",
		}, args...)...)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: stranger, Gid: stranger}}
		return outcomeOf(t, cmd)
	}
	for _, want := range []string{
		"key.pem: the folder " + dir + "/it's belongs to root:root and has the mode 0700",
		"key.pem: the file belongs to root:root and has the mode 0600",
		"token: the file belongs to root:root and has the mode 0600",
	} {
		refused := serve()
		h.Check(t, refused.is(1, fmt.Sprint("the user ", stranger, " may not read"), want))
		h.Check(t, serve("--check").is(1, want))
		_, fix, _ := strings.Cut(refused.stderr, "as root, run: ")
		runIn(t, "", nil, "sh", "-ec", fix)
	}
	h.Check(t, serve("--check").is(0))
}
