package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	h "github.com/xds/xds/e2e/harness"
)

const (
	insideVariable = "E2E_IN_NAMESPACE"
	// nodeIP is the bridge's address, where Consul and xds listen.
	nodeIP = "10.77.0.1"
	// proxyUID is exempt from the redirect rules. Stock Envoy and nginx images both run as it.
	proxyUID = 101
)

// isolated runs a test again in network, mount and PID namespaces of its own, where it may use iptables and virtual
// IPs freely and leaves nothing behind. It returns true in there, and false outside once that run has passed.
func isolated(t testing.TB, programs ...string) bool {
	t.Helper()
	if os.Getenv(insideVariable) != "" {
		prepareNamespace(t)
		return true
	}
	need(t, append(programs, "unshare", "ip", "iptables")...)
	if os.Geteuid() != 0 {
		lacking(t, "root, to make network namespaces")
	}
	if test, ok := t.(*testing.T); ok {
		test.Parallel()
	}
	return runIsolated(t)
}

// runIsolated is the outer half of isolated, and so returns false.
func runIsolated(t testing.TB, variables ...string) bool {
	t.Helper()
	selection := []string{"-test.run", "^" + strings.ReplaceAll(t.Name(), "/", "$/^") + "$"}
	if _, benchmark := t.(*testing.B); benchmark {
		selection = []string{"-test.run", "^$", "-test.bench", "^" + t.Name() + "$", "-test.benchtime", "1x"}
	}
	cmd := h.Command("unshare", append([]string{"-n", "-m", "-p", "-f", "--mount-proc", "--kill-child", os.Args[0], "-test.v"}, selection...)...)
	cmd.Env = append(append(cmd.Env, variables...), insideVariable+"=1", binaryVariable+"="+binary)
	output, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(output), t.Name()) {
		t.Fatalf("in its namespace: %v\n%s", err, output)
	}
	t.Logf("%s", output)
	if _, benchmark := t.(*testing.B); benchmark {
		fmt.Printf("%s", output)
	}
	return false
}

func shell(t testing.TB, host h.Host, lines ...string) {
	t.Helper()
	for _, line := range lines {
		words := strings.Fields(line)
		host.Run(t, h.Command(words[0], words[1:]...))
	}
}

func prepareNamespace(t testing.TB) {
	t.Helper()
	envoy, err := exec.LookPath("envoy")
	h.Check(t, err)
	// The proxies' user must be able to read Envoy and its files, wherever root keeps them.
	shell(t, local, "mount -t tmpfs -o mode=1777 none /run", "touch /run/envoy")
	local.Run(t, h.Command("mount", "--bind", envoy, "/run/envoy"))
	shell(t, local, "ip link set lo up", "ip link add br0 type bridge", "ip addr add "+nodeIP+"/24 dev br0", "ip link set br0 up",
		// An idle port keeps the bridge up before the first pod joins.
		"ip link add idle0 type veth peer name idle1", "ip link set idle0 master br0 up", "ip link set idle1 up")
	// Like a real network, the node drops what nobody redirected.
	shell(t, local, "ip route add blackhole 240.0.0.0/4")
}

// pod is a network namespace on the bridge, like a Nomad allocation.
type pod struct {
	h.Host
	ip string
}

func newPod(t testing.TB, n int) pod {
	t.Helper()
	name, p := fmt.Sprintf("pod%d", n), pod{ip: fmt.Sprintf("10.77.0.%d", n)}
	shell(t, local, "ip netns add "+name, "ip link add "+name+" type veth peer name eth0 netns "+name, "ip link set "+name+" master br0 up")
	inside, err := os.Open("/run/netns/" + name)
	h.Check(t, err)
	outside, err := os.Open("/proc/thread-self/ns/net")
	h.Check(t, err)
	p.Enter = func(f func()) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		h.Check(t, unix.Setns(int(inside.Fd()), unix.CLONE_NEWNET))
		defer func() { h.Check(t, unix.Setns(int(outside.Fd()), unix.CLONE_NEWNET)) }()
		f()
	}
	shell(t, p.Host, "ip link set lo up", "ip addr add "+p.ip+"/24 dev eth0", "ip link set eth0 up", "ip route add default via "+nodeIP)
	return p
}

// asProxyUser makes a command run as proxyUID, and lets that user read the files among its arguments.
func asProxyUser(t testing.TB) func(*exec.Cmd) {
	return func(cmd *exec.Cmd) {
		if filepath.Base(cmd.Path) == "envoy" {
			cmd.Path = "/run/envoy"
		}
		for _, arg := range cmd.Args[1:] {
			if _, err := os.Stat(arg); err == nil && filepath.IsAbs(arg) {
				h.Check(t, os.Chmod(filepath.Dir(filepath.Dir(arg)), 0o755))
			}
		}
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: proxyUID, Gid: proxyUID}
	}
}

// sidecar starts a transparent service's Envoy in the pod.
func (p pod) sidecar(t testing.TB, m *h.Mesh, s h.Service) *h.Sidecar {
	t.Helper()
	options := p.behindRedirect(t, m, cmp.Or(s.ID, s.Name)+"-sidecar-proxy")
	s.Host, s.IP, s.Prepare = options.Host, options.IP, options.Prepare
	return m.Sidecar(s)
}

// behindRedirect has Consul's own command write the iptables rules just before Envoy starts. Any later, they would
// break its connection to xds.
func (p pod) behindRedirect(t testing.TB, m *h.Mesh, proxyID string) h.EnvoyOptions {
	return h.EnvoyOptions{Host: p.Host, IP: p.ip, Prepare: func(envoy *exec.Cmd) {
		p.redirect(t, m, proxyID)
		asProxyUser(t)(envoy)
	}}
}

func (p pod) redirect(t testing.TB, m *h.Mesh, proxyID string) {
	t.Helper()
	p.Run(t, h.Command("consul", "connect", "redirect-traffic", "-http-addr", m.HTTP, "-token", m.Token,
		"-proxy-id", proxyID, "-proxy-uid", strconv.Itoa(proxyUID)))
}

// onNode is a service whose sidecar runs outside any pod.
func onNode(name string, app *h.App) h.Service {
	return h.Service{Name: name, App: app, EnvoyOptions: h.EnvoyOptions{IP: nodeIP}}
}

// virtualIP returns the address that Consul gave to a service, with a port: any port leads there.
func virtualIP(t testing.TB, m *h.Mesh, service string) string {
	t.Helper()
	instances, _, err := m.Client.Catalog().Connect(service, "", nil)
	h.Check(t, err)
	return instances[0].ServiceTaggedAddresses["consul-virtual"].Address + ":80"
}
