//go:build linux

package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/experimental/credentials"

	h "github.com/xds/xds/e2e/harness"
	"github.com/xds/xds/internal/loadtest"
)

// The servers. All but consul's own run beside a Consul.
const (
	ours   = "xds"
	consul = "consul"
	stock  = "stock"
	floor  = "floor"
)

// setup says what a rig runs.
type setup struct {
	loadtest.Options
	server string
	// http1 is plain HTTP to Consul, and otherwise it is HTTP/2 over TLS.
	http1 bool
	// secure turns on ACLs, a token for each proxy, and TLS on the xDS port.
	secure bool
}

// standard is the workload that the parts vary.
func standard(server string) setup {
	s := setup{server: server, Options: loadtest.Options{
		Prefix:    "bench",
		Proxies:   *proxies,
		Services:  20,
		Upstreams: 20,
		Instances: 5,
		Changes:   60,
		Timeout:   3 * time.Minute,
		Progress:  func(string, ...any) {},
	}}
	s.Client.Delta = true
	return s
}

// rig is a fresh Consul with a mesh in it, and a server for that mesh.
type rig struct {
	t      h.T
	setup  setup
	consul *h.Consul
	mesh   *loadtest.Mesh
	fleet  *loadtest.Fleet
	xds    *h.XDS
	// baseline is the stock or floor server.
	baseline    *h.Process
	certificate h.Certificate
	// https and consulTLS are Consul's secure ports for HTTP and for its own xDS.
	https     string
	consulTLS string
	// restingCores is the most that the server and Consul use while nothing happens.
	restingCores float64
	// consulBefore is Consul's memory with the mesh registered and nothing connected.
	consulBefore float64
}

// newRig returns a rig whose Consul has the standard mesh.
func newRig(t h.T, s setup) *rig {
	r := newEmptyRig(t, s)
	s.Consul = r.consul.Client
	s.Tokens = s.secure
	var err error
	r.mesh, err = loadtest.NewMesh(context.Background(), s.Options)
	h.Check(t, err)
	h.Check(t, r.mesh.Register(context.Background()))
	r.noteRegistered()
	return r
}

func newEmptyRig(t h.T, s setup) *rig {
	r := &rig{t: t, setup: s, certificate: h.NewCertificate(t, "bench.test"), restingCores: 0.05}
	cert, key := r.certificate.Files(t)
	files := map[string]any{"cert_file": cert, "key_file": key}
	ports := map[string]int{"https": h.FreePort(t), "grpc_tls": h.FreePort(t)}
	r.https = "https://" + h.Local(ports["https"])
	r.consulTLS = h.Local(ports["grpc_tls"])
	r.consul = h.StartConsul(t, h.ConsulOptions{ACL: s.secure, Config: map[string]any{
		"connect": map[string]any{"enabled": true, "ca_config": map[string]any{"csr_max_per_second": 0}},
		"xds":     map[string]any{"update_max_per_second": 1_000_000},
		"ports":   ports,
		"tls":     map[string]any{"https": files, "grpc": files},
	}})
	return r
}

// noteRegistered takes Consul's memory, once a mesh is in it.
func (r *rig) noteRegistered() {
	r.settle()
	r.consulBefore = memoryOf(r.t, r.consul.Process)
}

// takeRaftSnapshot has Consul take the snapshot that a large mesh's registration calls for. Left to itself, it
// takes it up to a minute later, in the middle of whatever is measured then.
func (r *rig) takeRaftSnapshot() {
	snapshot, _, err := r.consul.Client.Snapshot().Save(nil)
	h.Check(r.t, err)
	defer snapshot.Close()
	_, err = io.Copy(io.Discard, snapshot)
	h.Check(r.t, err)
}

func (r *rig) startServer() *rig {
	cert, key := r.certificate.Files(r.t)
	address := r.https
	if r.setup.http1 {
		address = r.consul.HTTP
	}
	client := &r.setup.Client
	if r.setup.secure {
		config := &tls.Config{RootCAs: r.certificate.Pool, ServerName: "bench.test", MaxVersion: tls.VersionTLS12}
		// Consul 1.14 names no protocol in its handshake.
		client.DialOptions = []grpc.DialOption{grpc.WithTransportCredentials(credentials.NewTLSWithALPNDisabled(config))}
	}
	switch r.setup.server {
	case consul:
		client.Address = r.consul.GRPC
		if r.setup.secure {
			client.Address = r.consulTLS
		}
	case ours:
		args := []string{
			"--consul-addr", address,
			"--consul-ca-file", cert,
			"--consul-tls-server-name", "bench.test",
			"--max-stream-rate", "1000000",
			"--pprof",
		}
		if r.setup.secure {
			client.Address = h.Local(h.FreePort(r.t))
			args = append(args, "--listen", "tls://"+client.Address, "--tls-cert", cert, "--tls-key", key)
		}
		r.xds = h.NewXDS(r.t, filepath.Join(*bin, "xds"), r.consul, args...)
		r.xds.Start()
		if !r.setup.secure {
			client.Address = r.xds.GRPC
		}
	default:
		client.Address = h.Local(h.FreePort(r.t))
		cmd := h.Command(filepath.Join(*bin, "baseline"), "-kind", r.setup.server, "-listen", client.Address)
		cmd.Env = append(cmd.Env,
			"CONSUL_HTTP_ADDR="+address, "CONSUL_CACERT="+cert, "CONSUL_TLS_SERVER_NAME=bench.test")
		r.baseline = h.Host{}.Start(r.t, r.setup.server, cmd)
		r.baseline.AwaitOutput(r.t, "ready")
	}
	r.settle()
	return r
}

// connect returns what the first configuration cost.
func (r *rig) connect() usage {
	return r.measure("connect", func() {
		r.mesh.Client = r.setup.Client
		r.fleet = r.mesh.Connect(context.Background())
		r.t.Cleanup(r.fleet.Close)
		h.Check(r.t, r.fleet.AwaitConfig())
	})
}

func (r *rig) makeChanges() (loadtest.Report, usage) {
	used := r.measure("changes", func() { h.Check(r.t, r.fleet.MakeChanges()) })
	h.Check(r.t, r.fleet.Verify())
	return r.fleet.Report(), used
}

func (r *rig) server() *h.Process {
	if r.xds != nil {
		return r.xds.Process
	}
	return r.baseline
}

// usage is CPU time in milliseconds.
type usage struct{ server, consul float64 }

func (u usage) total() float64 { return u.server + u.consul }

func (r *rig) usageSince(before usage) usage {
	return usage{
		server: cpuOf(r.t, r.server()) - before.server,
		consul: cpuOf(r.t, r.consul.Process) - before.consul,
	}
}

// measure counts the CPU of some work, and of all that follows from it.
func (r *rig) measure(name string, work func()) usage {
	if *profiles != "" && r.xds != nil && name != "edit" {
		h.Check(r.t, os.MkdirAll(*profiles, 0o750))
		defer r.profile(name+".heap", "heap")
		// The standard workload connects within this time, and any other lasts longer.
		length := 1 + r.setup.Proxies/1000
		if name != "connect" || r.mesh == nil {
			length = 8
		}
		go r.profile(name+".cpu", fmt.Sprint("profile?seconds=", length))
	}
	before := r.usageSince(usage{})
	work()
	r.settle()
	return r.usageSince(before)
}

// isResting watches the server and Consul for longer than Consul's coalescing delay.
func (r *rig) isResting() bool {
	const quiet = 400 * time.Millisecond
	before := r.usageSince(usage{})
	time.Sleep(quiet)
	return cores(r.usageSince(before).total(), quiet) < r.restingCores
}

func (r *rig) settle() {
	for deadline := time.Now().Add(fleetPatience); time.Now().Before(deadline); {
		if r.isResting() {
			return
		}
	}
	r.t.Fatalf("%s and Consul do not come to rest", r.setup.server)
}

// addedMemory is all of the server's, and what Consul has gained since the mesh was registered.
func (r *rig) addedMemory() float64 {
	own := memoryOf(r.t, r.server())
	gained := max(memoryOf(r.t, r.consul.Process)-r.consulBefore, 0)
	fmt.Printf("  the server holds %.0f MB, and Consul has gained %.0f\n", own, gained)
	return own + gained
}

func (r *rig) profile(name, path string) {
	request, _ := http.NewRequest(http.MethodGet, "http://"+r.xds.Admin+"/debug/pprof/"+path, nil)
	request.Header.Set("X-Consul-Token", r.consul.Token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return
	}
	defer response.Body.Close()
	content, _ := io.ReadAll(response.Body)
	_ = os.WriteFile(filepath.Join(*profiles, fmt.Sprintf("%d-%s", r.xds.PID(), name)), content, 0o644)
}

// cpuOf reads the process's CPU clock, since /proc counts only hundredths of a second.
func cpuOf(t h.T, p *h.Process) float64 {
	if p == nil {
		return 0
	}
	var used unix.Timespec
	// This is how Linux derives the ID of a process's CPU clock.
	clock := int32(^p.PID()<<3 | 2)
	h.Check(t, unix.ClockGettime(clock, &used))
	return float64(used.Nano()) / 1e6
}

// memoryOf returns the resident megabytes.
func memoryOf(t h.T, p *h.Process) float64 {
	if p == nil {
		return 0
	}
	process, err := procfs.NewProc(p.PID())
	h.Check(t, err)
	status, err := process.NewStatus()
	h.Check(t, err)
	return float64(status.VmRSS) / 1e6
}
