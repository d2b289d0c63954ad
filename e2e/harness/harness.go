// Package harness runs real Consul, the built xds binary, real Envoys and small apps on loopback, for the end-to-end
// tests, the demo and the benchmark.
package harness

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// T is the part of testing.T that the harness needs, so that other programs can stand in for it.
type T interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Failed() bool
	Logf(format string, args ...any)
	Errorf(format string, args ...any)
	Fatalf(format string, args ...any)
}

// Patience is how long a condition may take. It is generous: it bounds a failure, and measures nothing.
const Patience = 45 * time.Second

// Eventually waits until check returns nil. Envoy and Consul offer no event to wait on, so it asks again and again.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waiting for %s: %v", what, err)
		}
		time.Sleep(pause)
	}
}

// Check stops at an error.
func Check(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// WriteFile writes a file in a new temporary folder and returns its path.
func WriteFile(t T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Check(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

// PortPool is some ports below the ephemeral range. FreePort hands them out in turn, and programs that run at the same
// time have different pools, so nothing takes a port between FreePort and its use.
type PortPool struct{ first, count int }

// The demo and the tests of edits run beside the other tests.
var (
	usualPorts = PortPool{first: 10000, count: 6000}
	DemoPorts  = PortPool{first: 16000, count: 500}
	EditsPorts = PortPool{first: 16500, count: 1500}
)

var ports = struct {
	sync.Mutex
	PortPool
	next int
}{PortPool: usualPorts, next: rand.N(usualPorts.count)}

// UsePorts chooses the program's pool. It must come before the first FreePort.
func UsePorts(pool PortPool) { ports.PortPool = pool }

// FreePort returns a loopback port that nothing listens on.
func FreePort(t T) int {
	t.Helper()
	ports.Lock()
	defer ports.Unlock()
	for range ports.count {
		ports.next++
		port := ports.first + ports.next%ports.count
		if canBind(t, port) {
			return port
		}
	}
	t.Fatalf("no free port")
	return 0
}

func canBind(t T, port int) bool {
	t.Helper()
	// A child that is forked meanwhile would hold the port until it has started its program.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	Check(t, err)
	err = syscall.Bind(socket, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}})
	Check(t, syscall.Close(socket))
	return err == nil
}

// freePortRange returns the first and last of at least count ports in a row.
func freePortRange(t T, count int) (first, last int) {
	t.Helper()
	for {
		first = FreePort(t)
		for range count - 1 {
			last = FreePort(t)
		}
		// Otherwise the numbers have wrapped around in between.
		if first < last {
			return first, last
		}
	}
}

// Local returns a loopback address.
func Local(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// Host is a network stack. The zero Host is this machine's.
type Host struct {
	// Enter runs a function on a thread that is in the host's network namespace.
	Enter func(func())
}

// Do runs a function whose sockets and child processes belong to the host.
func (h Host) Do(f func()) {
	if h.Enter == nil {
		f()
		return
	}
	h.Enter(f)
}

// Dial connects from the host. An address that starts with / is a unix socket.
func (h Host) Dial(ctx context.Context, address string) (conn net.Conn, err error) {
	h.Do(func() { conn, err = new(net.Dialer).DialContext(ctx, networkOf(address), address) })
	return conn, err
}

func networkOf(address string) string {
	if filepath.IsAbs(address) {
		return "unix"
	}
	return "tcp"
}
