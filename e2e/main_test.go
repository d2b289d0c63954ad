// Package e2e tests the built binary against real Consul and real Envoy. Every test also checks, through the harness,
// that no Envoy rejected an update and that xds logged no error.
package e2e

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	h "github.com/xds/xds/e2e/harness"
)

// binaryVariable passes the built binary on to a test that runs again in a namespace.
const binaryVariable = "E2E_XDS_BINARY"

var binary = os.Getenv(binaryVariable)

func TestMain(m *testing.M) { os.Exit(run(m)) }

func run(m *testing.M) int {
	// The tests mostly wait for other processes. A -parallel on the command line still wins.
	_ = flag.Set("test.parallel", "3")
	if binary != "" {
		return m.Run()
	}
	dir, err := os.MkdirTemp("", "xds-e2e")
	if err != nil {
		fmt.Println(err)
		return 1
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "xds")
	if output, err := exec.Command("go", append(buildArgs(binary), "../cmd/xds")...).CombinedOutput(); err != nil {
		fmt.Printf("building xds: %v\n%s", err, output)
		return 1
	}
	return m.Run()
}

// buildArgs builds a program with the race detector if the tests have it.
func buildArgs(output string) []string {
	args := []string{"build", "-o", output}
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args = append(args, "-race")
	}
	return args
}

// build compiles a helper program.
func build(t *testing.T, pkg string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), filepath.Base(pkg))
	local.Run(t, h.Command("go", append(buildArgs(program), pkg)...))
	return program
}

// lacking skips a test for users, and fails it in CI.
func lacking(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatal("this test needs " + what)
	}
	t.Skip("this test needs " + what)
}

func need(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range append(programs, "consul", "envoy") {
		if _, err := exec.LookPath(program); err != nil {
			lacking(t, program+" on PATH; make test installs Consul and Envoy, and .ci/run the rest")
		}
	}
}

// keepsConnections marks a test of what the classic shape gives up.
func keepsConnections(t *testing.T) {
	t.Helper()
	if h.Classic() {
		t.Skip("a classic Envoy drains a TCP service's connections when its intentions change")
	}
}

// unlessClassic returns a check of a held TCP connection, which a classic Envoy is not asked to pass.
func unlessClassic(check func() error) func() error {
	if h.Classic() {
		return func() error { return nil }
	}
	return check
}

func start(t *testing.T, options h.ConsulOptions, args ...string) *h.Mesh {
	t.Helper()
	need(t)
	t.Parallel()
	return h.StartMesh(t, binary, options, args...)
}

func startPlain(t *testing.T, args ...string) *h.Mesh {
	t.Helper()
	return start(t, h.ConsulOptions{}, args...)
}

// port returns a free port and its loopback address.
func port(t *testing.T) (int, string) {
	p := h.FreePort(t)
	return p, h.Local(p)
}

func awaitApp(t *testing.T, r h.Request, app string) (reply h.Reply) {
	t.Helper()
	h.Eventually(t, fmt.Sprintf("%s to answer %s%s", app, r.Authority, r.Path), func() error {
		reply = r.Do()
		return reply.From(app)
	})
	return reply
}

func awaitStatus(t *testing.T, r h.Request, status int) {
	t.Helper()
	h.Eventually(t, fmt.Sprintf("status %d for %s%s", status, r.Authority, r.Path), func() error { return r.Do().Is(status) })
}

func awaitPing(t *testing.T, host h.Host, address, app string) {
	t.Helper()
	h.Eventually(t, app+" to answer at "+address, func() error { return host.Ping(address, app) })
}

// awaitClosed waits until a proxy accepts the connections to an address and ends them.
func awaitClosed(t *testing.T, host h.Host, address, app string) {
	t.Helper()
	h.Eventually(t, "calls to "+app+" to be closed", func() error { return h.Closed(host.Ping(address, app)) })
}

func hold(t *testing.T, host h.Host, address string) *h.Conn {
	t.Helper()
	conn, err := host.Connect(address)
	h.Check(t, err)
	t.Cleanup(func() { conn.Close() })
	return conn
}

// spread counts who answers n requests. Failures count under their status.
func spread(r h.Request, n int) map[string]int {
	counts := map[string]int{}
	for range n {
		if reply := r.Do(); reply.Status == 200 {
			counts[reply.Seen.App]++
		} else {
			counts[fmt.Sprint(reply.Status)]++
		}
	}
	return counts
}

// awaitApps waits until exactly the given apps, in order of name, answer.
func awaitApps(t *testing.T, r h.Request, apps ...string) {
	t.Helper()
	h.Eventually(t, fmt.Sprint(apps, " to share ", r.Authority, r.Path), func() error {
		if got := spread(r, 24); !slices.Equal(slices.Sorted(maps.Keys(got)), apps) {
			return fmt.Errorf("got %v", got)
		}
		return nil
	})
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

// underLoad repeats a call while change runs, and fails the test if any call fails.
func underLoad(t *testing.T, call func() error, change func()) {
	t.Helper()
	const mostCalls = 200_000
	var stop atomic.Bool
	var done sync.WaitGroup
	calls := 0
	done.Go(func() {
		for ; !stop.Load() && calls < mostCalls; calls++ {
			if err := call(); err != nil {
				t.Errorf("call %d under load: %v", calls+1, err)
				return
			}
			time.Sleep(2 * time.Millisecond) // leaves the two cores to the proxies
		}
	})
	defer func() {
		stop.Store(true)
		done.Wait()
		if calls == 0 {
			t.Error("no call was made")
		}
	}()
	change()
}
