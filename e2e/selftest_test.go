package e2e

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/hashicorp/consul/api"

	h "github.com/xds/xds/e2e/harness"
)

// selftestPolicy is the one that the docs give.
const selftestPolicy = `service_prefix "xds-selftest-" { policy = "write" intentions = "write" } ` +
	`node_prefix "xds-selftest-" { policy = "write" } service "consul" { policy = "read" } node_prefix "" { policy = "read" }`

// selftester runs xds selftest with a temporary folder of its own, and a script as envoy that notes each start.
type selftester struct {
	*h.Mesh
	t *testing.T
	// bin holds the script and its notes. While it also has a file named hold, no sidecar starts. A file
	// named bootstrap is merged into each Envoy's.
	bin, temp string
	token     string
	// before is Consul's state before the last command.
	before string
}

func newSelftester(t *testing.T, m *h.Mesh) *selftester {
	s := &selftester{Mesh: m, t: t, bin: t.TempDir(), temp: t.TempDir()}
	if m.Token != "" {
		s.token = m.NewToken(selftestPolicy).SecretID
	}
	envoy, err := exec.LookPath("envoy")
	h.Check(t, err)
	script := fmt.Sprintf(`#!/bin/sh
echo $$ >> '%[1]s/pids'
(echo "$@"; env) >> '%[1]s/given'
while [ "$1" != --version ] && [ -e '%[1]s/hold' ]; do sleep 0.05; done
[ -e '%[1]s/bootstrap' ] && set -- "$@" --config-yaml "$(cat '%[1]s/bootstrap')"
exec '%[2]s' "$@"
`, s.bin, envoy)
	// Another process writes it: a fork of this one could hold it open, and it could then not be run.
	local.Run(t, h.Command("install", "-m", "755", h.WriteFile(t, "envoy", script), s.bin))
	return s
}

func (s *selftester) command(args ...string) *exec.Cmd {
	s.before = s.consulState()
	cmd := h.Command(binary, append([]string{"selftest", "--consul-addr", s.HTTP, "--server", s.XDS.GRPC}, args...)...)
	cmd.Env = append(cmd.Env, "PATH="+s.bin+":"+os.Getenv("PATH"), "TMPDIR="+s.temp, "XDS_CONSUL_TOKEN="+s.token)
	return cmd
}

// run also checks that the command leaves nothing behind.
func (s *selftester) run(args ...string) outcome {
	s.t.Helper()
	return s.finish(s.command(args...))
}

func (s *selftester) finish(cmd *exec.Cmd) outcome {
	s.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		h.Check(s.t, err)
	}
	s.expectNothingLeft()
	given, _ := os.ReadFile(filepath.Join(s.bin, "given")) // there is none if no Envoy ran
	if s.token != "" && strings.Contains(stdout.String()+stderr.String()+string(given), s.token) {
		s.t.Errorf("the token is in the output, or in Envoy's arguments or variables:\n%s%s", &stdout, &stderr)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// consulState has each entry's index, so it also differs after an edit that was undone.
func (s *selftester) consulState() string {
	paths := []string{"catalog/nodes", "catalog/services", "catalog/node/" + s.Node}
	for _, kind := range []string{"proxy-defaults", "mesh", "service-defaults", "service-intentions", "service-router", "service-resolver", "service-splitter"} {
		paths = append(paths, "config/"+kind)
	}
	state := map[string]any{}
	for _, path := range paths {
		var answer any
		_, err := s.Client.Raw().Query("/v1/"+path, &answer, nil)
		h.Check(s.t, err)
		state[path] = answer
	}
	// The agent edits its own node at any time.
	for _, node := range state["catalog/nodes"].([]any) {
		state["node "+node.(object)["Node"].(string)] = true
	}
	delete(state, "catalog/nodes")
	delete(state["catalog/node/"+s.Node].(object), "Node")
	return fmt.Sprint(state)
}

func (s *selftester) expectNothingLeft() {
	s.t.Helper()
	equal(s.t, "Consul afterwards", s.consulState(), s.before)
	s.expectNothingLeftHere()
}

func (s *selftester) expectNothingLeftHere() {
	s.t.Helper()
	files, err := os.ReadDir(s.temp)
	h.Check(s.t, err)
	equal(s.t, fmt.Sprint("the number of ", files), len(files), 0)
	for _, pid := range s.envoys() {
		if err := syscall.Kill(pid, 0); !errors.Is(err, syscall.ESRCH) {
			s.t.Errorf("the Envoy with the process ID %d is left", pid)
		}
	}
}

func (s *selftester) envoys() (pids []int) {
	notes, _ := os.ReadFile(filepath.Join(s.bin, "pids")) // there is none if no Envoy ran
	for field := range strings.FieldsSeq(string(notes)) {
		pid, err := strconv.Atoi(field)
		h.Check(s.t, err)
		pids = append(pids, pid)
	}
	return pids
}

// startStalled returns a run that has made all that it makes, and waits for a route that the server does not see.
func (s *selftester) startStalled() *h.Process {
	s.t.Helper()
	running := local.Start(s.t, "xds selftest", s.command("--timeout", "10m"))
	h.Eventually(s.t, "the router", func() error {
		routers, _, err := s.Client.ConfigEntries().List("service-router", nil)
		if len(routers) == 0 {
			return errors.Join(err, errors.New("there is none"))
		}
		return nil
	})
	return running
}

// startBlindTo starts a mesh whose xds sees no config entry of some kinds.
func startBlindTo(t *testing.T, options h.ConsulOptions, kinds ...string) *h.Mesh {
	need(t)
	t.Parallel()
	consul := h.StartConsul(t, options)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: consul.HTTP})
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	proxy.ModifyResponse = func(response *http.Response) error {
		asked := response.Request.URL.Path
		if response.StatusCode != http.StatusOK || path.Dir(asked) != "/v1/config" || !slices.Contains(kinds, path.Base(asked)) {
			return nil
		}
		return editBody(response, func(entries *[]object) { *entries = []object{} })
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del("Accept-Encoding")
		proxy.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	return consul.WithXDS(binary, "--consul-addr", server.URL)
}

type selftestReport struct {
	Result, Prefix string
	Consul         string   `json:"consul_version"`
	Envoy          string   `json:"envoy_version"`
	LeftBehind     []string `json:"left_behind"`
	Steps          []step
}

func readSelftestReport(t *testing.T, o outcome) (report selftestReport, results string) {
	t.Helper()
	h.Check(t, json.Unmarshal([]byte(o.stdout), &report))
	for _, step := range report.Steps {
		results += step.Name + "=" + step.Result + " "
	}
	return report, strings.TrimSpace(results)
}

func TestSelftestPassesInAnUnfriendlyMesh(t *testing.T) {
	cert, key := h.NewCertificate(t, "xds.test").Files(t)
	_, secure := port(t)
	s := newSelftester(t, start(t, h.ConsulOptions{ACL: true}, "--listen", "tls://"+secure, "--tls-cert", cert, "--tls-key", key))
	// An Envoy that listened on this port would fail.
	taken := h.HTTPApp(t, "another").Port
	s.Write(`{Kind: proxy-defaults, Name: global, Mode: transparent, TransparentProxy: {OutboundListenerPort: %[1]d},
		MeshGateway: {Mode: local}, Expose: {Checks: true, Paths: [{Path: /, ListenerPort: %[1]d, LocalPathPort: %[1]d}]},
		Config: {protocol: grpc, bind_address: 127.0.0.2, bind_port: %[1]d, xds_egress_port: %[1]d, xds_deny_at_handshake: true,
			xds_expose: [{listener_port: %[1]d, local_path_port: %[1]d, path: /other}]}}`, taken)
	s.Write(`{Kind: mesh, TransparentProxy: {MeshDestinationsOnly: true}}`)
	s.Intend("*", "* deny")
	s.Catalog(`{Node: xds-selftest-mine, Address: 127.0.0.1, Service: {Service: xds-selftest-mine}}`)

	o := s.run("--json", "--server", secure, "--ca-file", cert, "--tls-server-name", "xds.test")
	h.Check(t, o.is(0))
	report, results := readSelftestReport(t, o)
	equal(t, "the steps", results, "envoy=ok consul=ok server=ok register=ok proxies=ok origin=ok tcp=ok http=ok route=ok expose=ok deny=ok rejections=ok cleanup=ok")
	equal(t, "the result", report.Result, "ok")
	equal(t, "the number of Envoys, with that for the version", len(s.envoys()), 5)
	for program, text := range map[string]string{"consul": "v" + report.Consul + "\n", "envoy": "/" + report.Envoy + "/"} {
		if version := local.Run(t, h.Command(program, "--version")); !strings.Contains(version, text) {
			t.Errorf("the report has %q for %s", text, version)
		}
	}
	h.Check(t, outcome{stderr: o.stderr}.is(0, "registering 4 services as "+report.Prefix, "ok deny"))

	s.Intend("*", "* allow")
	h.Check(t, s.run().is(0, "ok deny", "xds works with Consul "+report.Consul+" and Envoy "+report.Envoy+"."))
	h.Check(t, s.run("--server", secure).is(1, "broken server", "a TLS port needs --ca-file"))
	h.Check(t, s.run("--server", secure, "--ca-file", cert).is(1, "broken server", "certificate"))
}

func TestSelftestRunsTwiceAtOnceWithoutACLs(t *testing.T) {
	socket := "unix://" + filepath.Join(shortDir(t), "xds.sock")
	s := newSelftester(t, startPlain(t, "--listen", socket))
	first, second := s.command(), s.command("--server", socket)
	for _, running := range []*h.Process{local.Start(t, "the first run", first), local.Start(t, "the second run", second)} {
		equal(t, "the exit code", running.ExitCode(t), 0)
	}
	s.expectNothingLeft()

	// Consul hands out a freed virtual IP before it takes a new one, and the runs took the first eight.
	s.Catalog(`{Node: later, Address: 127.0.0.1, Service: {Kind: connect-proxy, Service: p, Port: 1, Proxy: {DestinationServiceName: web}}}`)
	instances, _, err := s.Client.Catalog().Service("p", "", nil)
	h.Check(t, err)
	if ip := instances[0].ServiceTaggedAddresses["consul-virtual"].Address; len(ip) != len("240.0.0.1") || ip > "240.0.0.8" {
		t.Errorf("the next virtual IP is %q, so none was freed", ip)
	}
}

func TestSelftestKeepsItsPortsUntilItsEnvoysStart(t *testing.T) {
	s := newSelftester(t, startPlain(t))
	hold := filepath.Join(s.bin, "hold")
	h.Check(t, os.WriteFile(hold, nil, 0o644))
	running := local.Start(t, "xds selftest", s.command())
	h.Eventually(t, "the bootstraps", func() error {
		files, err := filepath.Glob(filepath.Join(s.temp, "*", "*"))
		if len(files) < 4 {
			return errors.Join(err, fmt.Errorf("there are %d", len(files)))
		}
		return nil
	})
	node := strings.TrimSuffix(strings.Fields(running.AwaitOutput(t, "registering"))[4], "-*")
	sidecars, _, err := s.Client.Catalog().NodeServiceList(node, &api.QueryOptions{Filter: "Kind == `connect-proxy`"})
	h.Check(t, err)
	equal(t, "the number of sidecars", len(sidecars.Services), 4)
	// The kernel would give any port that is free to some other connection.
	for _, sidecar := range sidecars.Services {
		dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: sidecar.Port}}
		if _, err := dialer.DialContext(t.Context(), "tcp", s.HTTP); !errors.Is(err, syscall.EADDRINUSE) {
			t.Errorf("a connection from the port of %s: %v, want it to be in use", sidecar.ID, err)
		}
	}
	h.Check(t, os.Remove(hold))
	equal(t, "the exit code", running.ExitCode(t), 0)
}

func TestSelftestFailsWhenARouteAndADenyHaveNoEffect(t *testing.T) {
	s := newSelftester(t, startBlindTo(t, h.ConsulOptions{}, "service-router", "service-intentions"))
	o := s.run("--json", "--timeout", "24s")
	h.Check(t, o.is(1, `-http" answered, not "xds-selftest-`, "the TCP call still passes"))
	_, results := readSelftestReport(t, o)
	equal(t, "the steps", results, "envoy=ok consul=ok server=ok register=ok proxies=ok origin=ok tcp=ok http=ok route=broken expose=ok deny=broken rejections=ok cleanup=ok")
}

func TestSelftestTakesNoFailingCallForADeny(t *testing.T) {
	s := newSelftester(t, startBlindTo(t, h.ConsulOptions{ACL: true}, "service-intentions"))
	h.Check(t, s.run("--timeout", "24s").is(1, "broken tcp", "closed without an answer", "broken http", "403", "unknown route", "unknown deny", "The test fails"))
}

func TestSelftestCleansUpWhenItIsStopped(t *testing.T) {
	s := newSelftester(t, startBlindTo(t, h.ConsulOptions{ACL: true}, "service-router"))
	for _, signal := range []os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP} {
		running := s.startStalled()
		files, err := filepath.Glob(filepath.Join(s.temp, "*", "*"))
		h.Check(t, err)
		equal(t, "the number of bootstraps", len(files), 4)
		for _, file := range append(files, filepath.Dir(files[0])) {
			info, err := os.Stat(file)
			h.Check(t, err)
			equal(t, "the rights of others to "+file, info.Mode().Perm()&0o077, 0)
		}
		running.Signal(signal)
		equal(t, "the exit code after "+signal.String(), running.ExitCode(t), 2)
		running.AwaitOutput(t, "unknown", "route", "interrupted")
		s.expectNothingLeft()
	}

	// The reader goes away once the services are registered.
	hold := filepath.Join(s.bin, "hold")
	h.Check(t, os.WriteFile(hold, nil, 0o644))
	cmd := s.command("--timeout", "10m")
	stdout, err := cmd.StdoutPipe()
	h.Check(t, err)
	h.Check(t, cmd.Start())
	for lines := bufio.NewScanner(stdout); !strings.Contains(lines.Text(), "register"); {
		if !lines.Scan() {
			t.Fatal("the output ends before the services are registered")
		}
	}
	h.Check(t, errors.Join(stdout.Close(), os.Remove(hold)))
	_ = cmd.Wait() // the status is in ProcessState
	equal(t, "the exit code with a closed stdout", cmd.ProcessState.ExitCode(), 2)
	s.expectNothingLeft()

	// A token that is gone can remove nothing from Consul.
	token := s.NewToken(selftestPolicy)
	s.token = token.SecretID
	running := s.startStalled()
	_, err = s.Client.ACL().TokenDelete(token.AccessorID, nil)
	h.Check(t, err)
	running.Signal(os.Interrupt)
	equal(t, "the exit code with something left", running.ExitCode(t), 1)
	running.AwaitOutput(t, "broken", "cleanup", "service-router xds-selftest-", "node xds-selftest-", "service-defaults xds-selftest-")
	s.expectNothingLeftHere()
	fix := strings.TrimPrefix(strings.TrimSpace(running.AwaitOutput(t, "fix", "consul config delete")), "fix")
	byHand := h.Command("sh", "-ec", fix)
	byHand.Env = append(byHand.Env, "CONSUL_HTTP_ADDR="+s.HTTP, "CONSUL_HTTP_TOKEN="+s.Token, "no_proxy=*")
	local.Run(t, byHand)
	s.expectNothingLeft()
}

func TestSelftestSaysWhyItCannotRun(t *testing.T) {
	s := newSelftester(t, start(t, h.ConsulOptions{ACL: true}))
	// None of these may wait for the timeout.
	run := func(args ...string) outcome { return s.run(append(args, "--timeout", "5m")...) }
	nobody := h.Local(h.FreePort(t))
	h.Check(t, run("--server", nobody).is(1, "broken server", "connection refused", "start xds serve"))
	h.Check(t, run("--server", s.XDS.Admin).is(1, "broken server", "does not answer in gRPC"))
	h.Check(t, run("--server", "nonsense").is(2, "is not HOST:PORT"))
	h.Check(t, run("--consul-addr", nobody).is(1, "broken consul", "does not answer"))
	h.Check(t, run("--consul-token", s.NewToken(h.ReadPolicy).SecretID).is(2, "the token may not write service-defaults", selftestPolicy))
	h.Check(t, run("--consul-token", "nonsense").is(2, "Consul does not know the token"))
	noNode := s.NewToken(`service_prefix "" { policy = "write" intentions = "write" }`).SecretID
	h.Check(t, run("--consul-token", noNode).is(2, "warning consul", "the token may not register a service", "ok cleanup"))
	h.Check(t, s.run("--timeout", "0s").is(2, "--timeout must be positive"))

	cmd := s.command("--json")
	cmd.Env = append(cmd.Env, "PATH="+t.TempDir())
	o := s.finish(cmd)
	h.Check(t, o.is(2, "there is no envoy on PATH"))
	_, results := readSelftestReport(t, o)
	equal(t, "the steps", results, "envoy=unknown")

	broken := t.TempDir()
	crashes := "#!/bin/sh\n[ $1 = --version ] && exec " + s.bin + "/envoy $1\ngrep -o 'x-consul-token[^}]*' $2 >&2; exit 3\n"
	local.Run(t, h.Command("install", "-m", "755", h.WriteFile(t, "envoy", crashes), broken))
	cmd = s.command("--timeout", "5m")
	cmd.Env = append(cmd.Env, "PATH="+broken+":"+os.Getenv("PATH"))
	h.Check(t, s.finish(cmd).is(1, "broken proxies", "ended (exit status 3)", "[token]"))

	other := h.StartMesh(t, binary, h.ConsulOptions{ACL: true})
	h.Check(t, run("--server", other.XDS.GRPC).is(1, "the server refuses the Envoy of", "watches this Consul"))

	s.Write(`{Kind: proxy-defaults, Name: global, Config: {envoy_listener_tracing_json: %s}}`,
		asOverride(t, `{%sextensions.filters.network.http_connection_manager.v3.HttpConnectionManager.Tracing, provider: {name: nonesuch}}`, envoyType))
	h.Check(t, run().is(1, "broken rejections", "rejected an update", "nonesuch"))
	s.Write(`{Kind: proxy-defaults, Name: global, Config: {envoy_public_listener_json: "{}"}}`)
	h.Check(t, run().is(2, "proxy-defaults sets envoy_public_listener_json"))
}

func TestSelftestCannotTellWithAServerThatDoesNotServeIt(t *testing.T) {
	s := newSelftester(t, startPlain(t))
	// A server that mirrors another Consul never has these proxies.
	other := h.StartMesh(t, binary, h.ConsulOptions{})
	h.Check(t, s.run("--server", other.XDS.GRPC, "--timeout", "6s").is(2, "the --timeout of 6s ran out", "watches this Consul", "ok cleanup"))

	// Consul 1.14 crashes here if a registration has a null or an empty list in its Config.
	s.XDS.Restart("--fallback", s.GRPC, "--only", "nothing")
	h.Check(t, s.run("--timeout", "3m").is(2, "unknown origin", "ok deny", "cannot tell"))
}
