package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	h "github.com/xds/xds/e2e/harness"
)

// nomad is one agent, both server and client, in the test's own namespaces.
type nomad struct {
	*h.Mesh
	t     *testing.T
	agent *h.Process
	// words fill in the jobs and the agent's config.
	words *strings.Replacer
}

const nomadConfig = `
disable_update_check = true
data_dir  = "/run/nomad"
bind_addr = "NODE_IP"
log_level = "warn"
server {
  enabled          = true
  bootstrap_expect = 1
}
client {
  enabled           = true
  network_interface = "br0"
  cni_path          = "CNI_PATH"
  cpu_total_compute = 20000
  memory_total_mb   = 20000
  options = {
    # These would ask the clouds' metadata addresses.
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean"
    "driver.allowlist"     = "raw_exec"
  }
}
plugin "raw_exec" {
  config {
    enabled    = true
    no_cgroups = true
  }
}
consul {
  address = "CONSUL_HTTP"
  token   = "CONSUL_TOKEN"
  %s
}`

// sidecarTask stands in for Nomad's Docker image. The bootstrap names its socket relative to the allocation's folder.
const sidecarTask = `sidecar_task {
  driver = "raw_exec"
  config {
    command = "/bin/sh"
    args    = ["-c", "cd .. && exec /run/envoy -c ${NOMAD_SECRETS_DIR}/envoy_bootstrap.json --concurrency 1 --disable-hot-restart -l warn --drain-time-s 3"]
  }
`

func cniPath(t *testing.T) string {
	program, err := exec.LookPath("nomad")
	h.Check(t, err)
	for _, dir := range []string{filepath.Join(program, "../../lib/cni"), "/opt/cni/bin", "/usr/lib/cni"} {
		if _, err := os.Stat(filepath.Join(dir, "portmap")); err == nil {
			return dir
		}
	}
	lacking(t, "the CNI plugins in /opt/cni/bin")
	return ""
}

// inNomadsNamespace is isolated, for a test that runs Nomad.
func inNomadsNamespace(t *testing.T) bool {
	need(t, "nomad", "pgrep", "nsenter", "curl")
	cniPath(t)
	grpcGo.command(t) // it is built outside, for all tests
	return isolated(t, "openssl")
}

// newNomad starts Consul, but not yet Nomad. Its xds is the one that the system job runs.
func newNomad(t *testing.T, acl bool, words ...string) *nomad {
	// CNI keeps its state in /var/lib. A fresh /sys shows our interfaces, and hides the machine's cgroups.
	shell(t, local, "mount -t tmpfs none /var/lib", "mount -t sysfs none /sys")
	consul := h.StartConsul(t, h.ConsulOptions{IP: nodeIP, ACL: acl})
	return &nomad{t: t, Mesh: &h.Mesh{Consul: consul, XDS: &h.XDS{Admin: "127.0.0.1:18001"}}, words: nomadWords(t, consul.HTTP, consul.Token, words...)}
}

// nomadWords fills in the jobs and the agent's config, with more pairs of words.
func nomadWords(t *testing.T, consul, token string, words ...string) *strings.Replacer {
	return strings.NewReplacer(append(words, "NODE_IP", nodeIP, "CNI_PATH", cniPath(t), `CONSUL_HTTP"`, consul+`"`, "CONSUL_TOKEN", token,
		"APP_PATH", build(t, "./demo/app"), "sidecar_task {\n", sidecarTask)...)
}

// start runs the agent, or restarts it, with more lines in its consul block. Tasks outlive it.
func (n *nomad) start(settings string) {
	if n.agent != nil {
		n.agent.Signal(os.Interrupt)
		n.agent.ExitCode(n.t)
	}
	config := h.WriteFile(n.t, "nomad.hcl", n.words.Replace(fmt.Sprintf(nomadConfig, settings)))
	n.agent = local.Start(n.t, "Nomad", h.Command("nomad", "agent", "-config", config))
	n.t.Cleanup(n.showLogs)
	h.Eventually(n.t, "Nomad", func() error {
		if reply := h.Get(nodeIP+":4646", "/v1/nodes"); !strings.Contains(reply.Body, `"Status":"ready"`) {
			return errors.Join(reply.Err, errors.New(reply.Body))
		}
		return nil
	})
}

func (n *nomad) showLogs() {
	if n.t.Failed() {
		events := regexp.MustCompile(`"DisplayMessage":"(?:[^"\\]|\\.)*(?i:fail|error|missing)(?:[^"\\]|\\.)*"`)
		n.t.Log(events.FindAllString(h.Get(nodeIP+":4646", "/v1/allocations").Body, 10))
	}
	logs, _ := filepath.Glob("/run/nomad/alloc/*/alloc/logs/*.0")
	for _, path := range logs {
		if content, _ := os.ReadFile(path); n.t.Failed() && len(content) > 0 {
			n.t.Logf("%s: %s", filepath.Base(path), content[max(len(content)-1000, 0):])
		}
	}
}

func (n *nomad) command(args ...string) string {
	n.t.Helper()
	return runIn(n.t, "", []string{"NOMAD_ADDR=http://" + nodeIP + ":4646"}, "nomad", args...)
}

// run submits a job of testdata/nomad.
func (n *nomad) run(job string, flags ...string) {
	n.t.Helper()
	file := h.WriteFile(n.t, job+".hcl", n.words.Replace(readFile(n.t, "testdata/nomad/"+job+".hcl")))
	n.command(append(append([]string{"job", "run"}, flags...), file)...)
}

// runXDS runs the system job that we ship, with its settings. With ACLs it joins a fleet too, as the docs say.
func (n *nomad) runXDS(settings ...string) {
	settings = append(settings, "CONSUL_HTTP_ADDR="+n.HTTP)
	if n.Token != "" {
		settings = append(settings, "CONSUL_HTTP_TOKEN="+n.NewToken(h.ReadPolicy).SecretID)
	}
	h.Eventually(n.t, "Nomad's keyring", func() error {
		return h.Command("nomad", append([]string{"var", "put", "-address", "http://" + nodeIP + ":4646", "nomad/jobs/xds"}, settings...)...).Run()
	})
	if n.Token != "" {
		newTerminal(n.t, local, "NOMAD_ADDR=http://"+nodeIP+":4646").follow("fleet.md#1-make-a-certificate", "fleet.md#with-the-nomad-job")
	}
	n.command("job", "run", "-detach", "-var", "driver=raw_exec", "-var", "binary="+binary, "../deploy/nomad/xds.nomad.hcl")
	n.awaitPassing("xds", 1)
}

// awaitPassing waits for an instance of a service that has so many checks of its own, all passing.
func (n *nomad) awaitPassing(service string, checks int) {
	n.t.Helper()
	h.Eventually(n.t, "the checks of "+service, func() error {
		found, _, err := n.Client.Health().Checks(service, nil)
		for _, check := range found {
			if check.Status != "passing" {
				return fmt.Errorf("%s: %s", check.Name, check.Output)
			}
		}
		if err == nil && len(found) != checks {
			return fmt.Errorf("it has %d", len(found))
		}
		return err
	})
}

// awaitStreams also waits until nothing is pending.
func (n *nomad) awaitStreams(state string, want int) {
	n.t.Helper()
	h.Eventually(n.t, fmt.Sprint(want, " streams to be ", state), func() error {
		reply := h.Get(n.XDS.Admin, "/v1/status", "X-Consul-Token: "+n.Token)
		if strings.Count(reply.Body, `"state":"`+state+`"`) != want || strings.Contains(reply.Body, `"pending"`) {
			return errors.New(reply.Body)
		}
		return nil
	})
}
