package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	h.Check(t, err)
	return string(content)
}

// runIn runs a command in a folder, with more variables.
func runIn(t *testing.T, dir string, variables []string, program string, args ...string) string {
	t.Helper()
	cmd := h.Command(program, args...)
	cmd.Dir, cmd.Env = dir, append(cmd.Env, variables...)
	return local.Run(t, cmd)
}

func TestAProgramInAnotherModuleServesEnvoyFromTheStockCache(t *testing.T) {
	need(t)
	t.Parallel()
	checkout, err := filepath.Abs("..")
	h.Check(t, err)
	dir := filepath.Dir(h.WriteFile(t, "main.go", readFile(t, "../examples/stock-cache/main.go")))
	for _, name := range []string{"go.mod", "go.sum"} {
		h.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(strings.Replace(readFile(t, "../"+name), module, "example.test/other", 1)), 0o644))
	}
	runIn(t, dir, nil, "go", "mod", "edit", "-require", module+"@v0.0.0", "-replace", module+"="+checkout)
	runIn(t, dir, nil, "go", buildArgs("example")...)

	consul := h.StartConsul(t, h.ConsulOptions{})
	m := &h.Mesh{Consul: consul, XDS: h.NewXDS(t, binary, consul)}
	cmd := h.Command(filepath.Join(dir, "example"), "-listen", m.XDS.GRPC)
	cmd.Env = append(cmd.Env, "CONSUL_HTTP_ADDR="+consul.HTTP)
	example := local.Start(t, "the example", cmd)
	example.AwaitOutput(t, "in sync")
	for _, variant := range []string{"delta", "sotw"} {
		plainService(t, consul, variant, variant+"1", "")
		_, call := gateway(t, m, variant, "--node-id", variant, "--services", variant+".service.consul")
		awaitApps(t, call(variant), variant+"1")
		plainService(t, consul, variant, variant+"2", "")
		consul.Deregister(variant + "1")
		awaitApps(t, call(variant), variant+"2")
	}
	m.Bootstrapped("--identity", "edge")
	example.AwaitOutput(t, "identity needs a certificate")
}
