package e2e

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// readCerts checks that the files of xds certs fit together, as an app that reads them just now would.
func readCerts(dir string) (*x509.Certificate, error) {
	both, err := os.ReadFile(filepath.Join(dir, "leaf.pem"))
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(both, both)
	if err != nil {
		return nil, err
	}
	roots, err := os.ReadFile(filepath.Join(dir, "roots.pem"))
	if err != nil {
		return nil, err
	}
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
	options.Roots.AppendCertsFromPEM(roots)
	options.Intermediates.AppendCertsFromPEM(both)
	_, err = pair.Leaf.Verify(options)
	return pair.Leaf, err
}

func TestCertsKeepsPrivateFilesThroughOutagesAndRotations(t *testing.T) {
	m := start(t, h.ConsulOptions{ACL: true})
	token := m.ServiceToken("web")
	once := func(args ...string) outcome {
		return command(t, append([]string{"certs", "--once", "--server", m.XDS.GRPC, "--identity", "web", "--token", token, "--dir", t.TempDir()}, args...)...)
	}
	h.Check(t, once().is(0, "wrote the leaf", "wrote the roots"))
	h.Check(t, once("--identity", "api").is(1, `lacks service:write on "api"`))
	h.Check(t, once("--dir", "/dev/null/certs").is(1, "cannot make the folder"))
	h.Check(t, once("--server", h.Local(h.FreePort(t)), "--timeout", "1s").is(1, "no certificates were written", "connection refused"))

	dir, keeper := keepCerts(t, m, "web", token)
	first, err := readCerts(dir)
	h.Check(t, err)
	equal(t, "the leaf is web's", strings.HasSuffix(first.URIs[0].Path, "/svc/web"), true)
	underLoad(t, func() error { _, err := readCerts(dir); return err }, func() {
		m.XDS.Kill()
		keeper.AwaitOutput(t, "retrying")
		m.XDS.Start()
		awaitAnswer(t, m, "status web-certs", 0, "web-certs certs web - - serving - - synced", "Its mesh certificate expires")
		rotateRoot(t, m.Consul, true)
		h.Eventually(t, "a leaf of the new root", func() error {
			leaf, err := readCerts(dir)
			if err == nil && leaf.Issuer.String() == first.Issuer.String() {
				return fmt.Errorf("it is still of %s", leaf.Issuer)
			}
			return err
		})
	})
	keeper.Signal(syscall.SIGTERM)
	equal(t, "the exit code", keeper.ExitCode(t), 0)
	h.Check(t, lacks(keeper.Output(), token))

	var modes []string
	h.Check(t, filepath.Walk(dir, func(_ string, info os.FileInfo, err error) error {
		modes = append(modes, fmt.Sprint(info.Name(), " ", info.Mode()))
		return err
	}))
	equal(t, "the folder", strings.Join(modes, ", "), "certs drwx------, leaf.pem -rw-------, roots.pem -rw-------")
}

// Both ends have only files, the server speaks TLS, and nothing cross-signs the new root.
func TestGRPCAppLosesNoCallToAForcedRotation(t *testing.T) {
	onBothLibraries(t, func(t *testing.T, lib library) {
		cert, key := h.NewCertificate(t, "localhost").Files(t)
		port, _ := port(t)
		m := startPlain(t, "--listen", fmt.Sprint("tls://127.0.0.1:", port), "--tls-cert", cert, "--tls-key", key)
		expectNoRejection(t, m)
		run := func(name, mode string) (grpcApp, string) {
			toServer := []string{"--server", fmt.Sprint("localhost:", port), "--ca-file", cert}
			dir, _ := keepCerts(t, m, name, "", toServer...)
			bootstrap, _ := grpcBootstrap(t, m, "", append(toServer, "--identity", name, "--certs-dir", dir)...)
			return lib.run(t, bootstrap, mode, name), dir
		}
		server, _ := run("api", "-native")
		m.Register(`{Name: api, Port: %d, Connect: {Native: true}}`, server.port)
		client, dir := run("web", "-listen")
		awaitApp(t, client.to("api.virtual.consul"), "api")

		// Each spelling is a channel, and so a handshake, of its own.
		channels := 0
		newChannel := func() error {
			channels++
			return client.to(fmt.Sprint("api.virtual.consul:", channels)).Do().From("api")
		}
		rotateRoot(t, m.Consul, true)
		newRoot := activeRoot(t, m.Consul)
		h.Eventually(t, "both to present leaves of the new root", func() error {
			h.Check(t, newChannel())
			leaf, err := readCerts(dir)
			h.Check(t, err)
			if _, err := leaf.Verify(x509.VerifyOptions{Roots: newRoot}); err != nil {
				return err
			}
			conn, presented, err := dialMesh(server.address, leafOf(t, m.Consul, "web"))
			if err == nil {
				conn.Close()
				_, err = presented.Verify(x509.VerifyOptions{Roots: newRoot})
			}
			return err
		})
		h.Check(t, newChannel())
	})
}
