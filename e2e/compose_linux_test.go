package e2e

import (
	"errors"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

func TestComposeFileIsValidAndPublishesOnlyOnLoopback(t *testing.T) {
	need(t, "docker-compose")
	config := runIn(t, "..", nil, "docker-compose", "--profile", "load", "config")
	equal(t, "ports on loopback", strings.Count(config, "host_ip: 127.0.0.1"), strings.Count(config, "published:"))
	printed := command(t, "bootstrap", "--grpc", "--identity", "grpc-client", "--certs-dir", "/certs", "--server", "xds:18000")
	equal(t, "the gRPC client's bootstrap", readFile(t, "demo/grpc/bootstrap.json"), printed.stdout)
	equal(t, "images that are not pinned", strings.Contains(config, ":latest"), false)
}

// TestComposeRunsOnARealEngine runs the real files. Only the images that they start from are stand-ins, made of this
// machine's programs, so that no registry is needed.
func TestComposeRunsOnARealEngine(t *testing.T) {
	if !isolated(t, "dockerd", "docker", "docker-compose", "prometheus", "promtool") {
		return
	}
	state := "/run/engine"
	variables := []string{
		"DOCKER_HOST=unix://" + state + "/docker.sock", "DOCKER_CONFIG=" + state, "DOCKER_BUILDKIT=0",
		"GO_IMAGE=stand-in/go", "CONSUL_IMAGE=stand-in/consul", "ENVOY_IMAGE=stand-in/envoy", "PROMETHEUS_IMAGE=stand-in/prometheus",
	}
	run := func(program string, args ...string) string { return runIn(t, "..", variables, program, args...) }
	local.Start(t, "dockerd", h.Command("dockerd", "--host", "unix://"+state+"/docker.sock", "--data-root", state+"/data", "--exec-root", state+"/exec",
		"--pidfile", state+".pid", "--config-file", h.WriteFile(t, "daemon.json", "{}"), "--log-level", "warn"))
	h.Eventually(t, "the engine", func() error { return h.Get(state+"/docker.sock", "/_ping").Is(200) })

	// The build fetches its modules from this machine's cache.
	downloads := filepath.Join(strings.TrimSpace(run("go", "env", "GOMODCACHE")), "cache/download")
	modules := &http.Server{Handler: http.FileServer(http.Dir(downloads))}
	go func() { _ = modules.Serve(local.Listen(t, nodeIP+":3000")) }()
	goRoot := strings.TrimSpace(run("go", "env", "GOROOT"))
	standIn := func(name, settings string, files []string, programs ...string) {
		for _, program := range programs {
			path, err := exec.LookPath(program)
			h.Check(t, err)
			files = append(files, path)
		}
		run("bash", append([]string{"e2e/testdata/stand-in", "stand-in/" + name, settings}, files...)...)
	}
	standIn("go", "GOPROXY=http://"+nodeIP+":3000 HOME=/tmp PATH=/bin:"+goRoot+"/bin", []string{goRoot, "/etc/ssl/certs/ca-certificates.crt"}, "sh")
	extensions, _ := filepath.Glob("/usr/lib/*/xtables")
	standIn("consul", "PATH=/bin", extensions, "consul", "iptables")
	standIn("envoy", "PATH=/bin", nil, "envoy", "bash")
	standIn("prometheus", "PATH=/bin", nil, "prometheus", "promtool")

	t.Cleanup(func() {
		if t.Failed() {
			t.Log(run("docker-compose", "logs", "--tail", "8"))
		}
		// The containers' cgroups are outside our namespaces.
		run("docker-compose", "--profile", "load", "down", "--volumes", "--timeout", "0")
	})
	// Without BuildKit each service would compile the same stage, side by side.
	run("docker-compose", "build", "xds")
	run("docker-compose", "up", "--build", "--wait")
	awaitApp(t, h.Request{Address: "127.0.0.1:8080", Authority: "web.example.com"}, "api")
	awaitApp(t, h.Request{Address: "127.0.0.1:8081", Authority: "api"}, "api")
	awaitApp(t, h.Request{Address: "127.0.0.1:8082"}, "api")
	awaitApp(t, h.Request{Address: "127.0.0.1:8083", Authority: "greeter.virtual.consul"}, "greeter")
	awaitStatus(t, h.Request{Address: "127.0.0.1:8080", Authority: "web.example.com", Path: "/admin"}, 403)
	for path, want := range map[[2]string]string{
		{"127.0.0.1:8500", "/v1/health/checks/api"}:                      `/health: 200 OK`,
		{"127.0.0.1:9090", "/api/v1/query?query=sum(xds_streams)"}:       `"8"]`,
		{"127.0.0.1:9090", "/api/v1/rules"}:                              "XdsLostConsul",
		{"127.0.0.1:18001", "/v1/status"}:                                `"problems":[]`,
		{"127.0.0.1:18001", "/v1/explain?source=client&destination=api"}: "its virtual IP",
	} {
		h.Eventually(t, path[1]+" to hold "+want, func() error {
			if reply := h.Get(path[0], path[1]); !strings.Contains(reply.Body, want) {
				return errors.Join(reply.Err, errors.New(reply.Body))
			}
			return nil
		})
	}
	run("docker-compose", "exec", "-T", "xds", "xds", "explain", "ingress", "web")
	h.Check(t, outcome{stdout: run("docker-compose", "run", "--rm", "load")}.is(0, "of 100 proxies"))
	image := run("docker", "image", "inspect", "--format", "{{.Config.User}} {{.Size}}", "xds-demo-xds")
	t.Log("the user and size of the image:", image)
	equal(t, "the image runs as its own user", strings.HasPrefix(image, "65532:65532 "), true)
}
