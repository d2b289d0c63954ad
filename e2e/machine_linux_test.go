package e2e

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	h "github.com/xds/xds/e2e/harness"
)

// cgroupVariable passes a machine's own cgroup into the test's namespace.
const cgroupVariable = "E2E_CGROUP"

// onAMachine is isolated, for a test that boots systemd.
func onAMachine(t *testing.T, programs ...string) bool {
	if os.Getenv(insideVariable) != "" {
		return isolated(t)
	}
	need(t, append(programs, "systemctl", "dbus-daemon", "dpkg", "nsenter", "pgrep", "findmnt", "curl", "jq", "openssl", "userdel", "hostname")...)
	if os.Geteuid() != 0 {
		lacking(t, "root, to boot systemd in namespaces")
	}
	mounts, _ := h.Command("findmnt", "-nt", "cgroup2", "-o", "TARGET").Output()
	if len(mounts) == 0 {
		lacking(t, "a mounted cgroup2")
	}
	_, own, _ := strings.Cut(readFile(t, "/proc/self/cgroup"), "0::")
	cgroup, err := os.MkdirTemp(filepath.Join(strings.Fields(string(mounts))[0], strings.TrimSpace(own)), "xds-e2e")
	h.Check(t, err)
	t.Cleanup(func() { h.Eventually(t, "the cgroup to go", func() error { return removeCgroup(cgroup) }) })
	t.Parallel()
	packages(t)
	return runIsolated(t, cgroupVariable+"="+cgroup)
}

func removeCgroup(top string) error {
	var groups []string
	err := filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			groups = append(groups, path)
		}
		return err
	})
	for _, group := range slices.Backward(groups) {
		err = unix.Rmdir(group)
	}
	return err
}

// bootMachine starts a real systemd, and returns root's terminal there. The package is installed as the manual says.
// Whatever is written to the system's folders ends with the test.
func bootMachine(t *testing.T) *terminal {
	boot, err := filepath.Abs("testdata/boot")
	h.Check(t, err)
	outer := local.Start(t, "systemd", h.Command("bash", boot, os.Getenv(cgroupVariable)))
	var pid string
	h.Eventually(t, "systemd", func() error {
		if !outer.Running() {
			t.Fatal("the machine has ended")
		}
		found, err := h.Command("pgrep", "-x", "-P", fmt.Sprint(outer.PID()), "systemd").Output()
		pid = strings.TrimSpace(string(found))
		return err
	})
	term := newTerminal(t, local)
	term.enter = []string{"nsenter", "--target", pid, "--mount", "--pid", "--uts"}
	term.export("PATH=" + os.Getenv("PATH"))
	term.await("systemctl is-system-running", "running")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(term.try("journalctl -n 40 -o cat"))
		}
	})
	term.run("ln -s " + packages(t) + " dist")
	term.follow("install.md#on-each-machine")
	return term
}

// startSecureConsul starts the Consul that nomad.md assumes, with its CA in the terminal's folder.
func startSecureConsul(t *testing.T, term *terminal) *h.Consul {
	term.run("consul tls ca create && consul tls cert create -server && install -D -m 644 -t /etc/consul.d consul-agent-ca.pem")
	files := map[string]any{
		"ca_file": term.dir + "/consul-agent-ca.pem", "cert_file": term.dir + "/dc1-server-consul-0.pem", "key_file": term.dir + "/dc1-server-consul-0-key.pem",
	}
	term.export("CONSUL_HTTP_TOKEN=" + h.RootToken)
	return h.StartConsul(t, h.ConsulOptions{ACL: true, IP: nodeIP, Config: map[string]any{
		"client_addr": "0.0.0.0", "ports": map[string]int{"https": 8501, "grpc": -1, "grpc_tls": 8503}, "tls": map[string]any{"defaults": files},
	}})
}
