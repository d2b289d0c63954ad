package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// library is one of gRPC's implementations, with demo/grpcapp written in it.
type library string

const (
	grpcGo library = "go"
	cCore  library = "c-core"
)

func onBothLibraries(t *testing.T, test func(t *testing.T, lib library)) {
	t.Helper()
	t.Parallel()
	for _, lib := range []library{grpcGo, cCore} {
		t.Run(string(lib), func(t *testing.T) { test(t, lib) })
	}
}

// grpcAppPath builds demo/grpcapp once. It has no race detector, since it is all the library's code.
var grpcAppPath = sync.OnceValues(func() (string, error) {
	path := filepath.Join(filepath.Dir(binary), "grpcapp")
	if _, err := os.Stat(path); err == nil {
		// This is a test that runs again in a namespace.
		return path, nil
	}
	if output, err := exec.Command("go", "build", "-o", path, "./demo/grpcapp").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return path, nil
})

func (lib library) command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	if lib == grpcGo {
		path, err := grpcAppPath()
		h.Check(t, err)
		return h.Command(path, args...)
	}
	if h.Command("python3", "-c", "import grpc").Run() != nil {
		lacking(t, "Python's grpcio; make test installs it")
	}
	return h.Command("python3", append([]string{"testdata/grpcapp.py"}, args...)...)
}

// grpcApp is a running client or server.
type grpcApp struct {
	*h.Process
	// address is the HTTP port of a client, or the gRPC port of a server.
	address string
	port    int
}

// to returns the request that makes a client call a target.
func (a grpcApp) to(target string, headers ...string) h.Request {
	return h.Request{Address: a.address, Authority: target, Headers: headers}
}

func (a grpcApp) method(target, method string, headers ...string) h.Request {
	request := a.to(target, headers...)
	request.Path = method
	return request
}

// run starts the app on a bootstrap. The mode is -listen, -native or, in Go, -serve.
func (lib library) run(t testing.TB, bootstrap, mode, name string, variables ...string) grpcApp {
	t.Helper()
	app := grpcApp{port: h.FreePort(t)}
	app.address = h.Local(app.port)
	cmd := lib.command(t, "-name", name, mode, app.address)
	cmd.Env = append(append(cmd.Env, variables...), "GRPC_XDS_BOOTSTRAP="+h.WriteFile(t, "grpc.json", bootstrap))
	app.Process = local.Start(t, name+" on gRPC", cmd)
	h.Eventually(t, name+" to listen", func() error {
		conn, err := local.Connect(app.address)
		if err == nil {
			conn.Close()
		}
		return err
	})
	return app
}

// grpcBootstrap runs xds bootstrap --grpc. With an identity it also keeps xds certs running, and returns the token.
func grpcBootstrap(t testing.TB, m *h.Mesh, identity string, args ...string) (bootstrap, token string) {
	t.Helper()
	args = append([]string{"bootstrap", "--grpc", "--server", m.XDS.GRPC}, args...)
	if identity != "" {
		token = m.ServiceToken(identity)
		dir, _ := keepCerts(t, m, identity, token)
		args = append(args, "--identity", identity, "--certs-dir", dir, "--token", token)
	}
	return local.Run(t, h.Command(binary, args...)), token
}

// keepCerts returns once xds certs has written both files.
func keepCerts(t testing.TB, m *h.Mesh, identity, token string, args ...string) (dir string, _ *h.Process) {
	t.Helper()
	dir = filepath.Join(t.TempDir(), "certs")
	args = append([]string{"certs", "--server", m.XDS.GRPC, "--identity", identity, "--token", token, "--dir", dir}, args...)
	keeper := local.Start(t, "xds certs", h.Command(binary, args...))
	keeper.AwaitOutput(t, "wrote the leaf")
	keeper.AwaitOutput(t, "wrote the roots")
	return dir, keeper
}

// expectNoRejection fails the test at its end if a client has rejected anything.
func expectNoRejection(t *testing.T, m *h.Mesh) {
	t.Cleanup(func() {
		if line := regexp.MustCompile(`.*rejected an update.*`).FindString(m.XDS.Output()); line != "" {
			t.Error(line)
		}
	})
}

// expectNoToken looks for a token in all that the server shows.
func expectNoToken(t *testing.T, m *h.Mesh, token, id string) {
	t.Helper()
	for _, words := range []string{"status --json", "status --json " + id, "config --json " + id, "explain --json " + id + " api"} {
		o := ask(t, m, strings.Fields(words)...)
		equal(t, "xds "+words+" answers", strings.HasPrefix(o.stdout, "{"), true)
		equal(t, "the token is in xds "+words, strings.Contains(o.stdout+o.stderr, token), false)
	}
	equal(t, "the token is in the log", strings.Contains(m.XDS.Output(), token), false)
}

func holds(text, part string) error {
	if !strings.Contains(text, part) {
		return fmt.Errorf("%q is not in: %.500s", part, text)
	}
	return nil
}

func lacks(text, part string) error {
	if strings.Contains(text, part) {
		return fmt.Errorf("%q is in: %.500s", part, text)
	}
	return nil
}
