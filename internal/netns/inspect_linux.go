package netns

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	"sigs.k8s.io/yaml"
)

// Inspect reads the network namespace of a process.
func Inspect(ctx context.Context, pid int) (ns Namespace, err error) {
	id, err := os.Readlink(linkOf(pid))
	if errors.Is(err, fs.ErrNotExist) {
		return ns, fmt.Errorf("there is no process %d", pid)
	} else if err != nil {
		return ns, fmt.Errorf("%w; run as root", err)
	}
	ports, err := ns.readSockets(pid)
	if err != nil {
		return ns, err
	}
	all, err := procfs.AllProcs()
	for _, p := range all {
		if other, _ := os.Readlink(linkOf(p.PID)); other == id && p.PID != os.Getpid() {
			// A process that has just ended is left out.
			if process, err := describe(p, ports); err == nil {
				ns.Processes = append(ns.Processes, process)
			}
		}
	}
	ns.RulesErr = within(pid, func() error { return ns.readFromInside(ctx) })
	return ns, err
}

func linkOf(pid int) string { return fmt.Sprintf("/proc/%d/ns/net", pid) }

// readSockets also returns the port of each listening socket, by the name that a file descriptor shows.
func (ns *Namespace) readSockets(pid int) (map[string]uint16, error) {
	files, err := procfs.NewFS(fmt.Sprintf("/proc/%d", pid))
	if err != nil {
		return nil, err
	}
	four, err := files.NetTCP() //nolint:staticcheck // unlike netlink, this needs no entry into the namespace
	six, _ := files.NetTCP6()   //nolint:staticcheck // as above; a kernel may lack IPv6
	ports := map[string]uint16{}
	for _, socket := range append(four, six...) {
		if ip, _ := netip.AddrFromSlice(socket.LocalAddr); socket.St == unix.BPF_TCP_LISTEN {
			ns.listening = append(ns.listening, netip.AddrPortFrom(ip.Unmap(), uint16(socket.LocalPort)))
			ports[fmt.Sprintf("socket:[%d]", socket.Inode)] = uint16(socket.LocalPort)
		}
	}
	return ports, err
}

func describe(p procfs.Proc, ports map[string]uint16) (Process, error) {
	stat, statErr := p.Stat()
	status, statusErr := p.NewStatus()
	args, _ := p.CmdLine()
	program, _ := p.Executable()
	// The last UID is the file system's, which sockets take.
	process := Process{PID: p.PID, Parent: stat.PPID, Name: stat.Comm, UID: status.UIDs[3]}
	files, _ := p.FileDescriptorTargets()
	for _, file := range files {
		if port, ok := ports[file]; ok && !slices.Contains(process.Ports, port) {
			process.Ports = append(process.Ports, port)
		}
	}
	if process.Envoy = strings.HasPrefix(filepath.Base(program), "envoy"); process.Envoy {
		process.readBootstrap(args)
	}
	return process, cmp.Or(statErr, statusErr)
}

func (p *Process) readBootstrap(args []string) {
	const largest = 4 << 20
	i := slices.IndexFunc(args, func(arg string) bool { return arg == "-c" || arg == "--config-path" })
	if i < 0 || i+1 == len(args) {
		return
	}
	// consul connect envoy passes a pipe, which must not be read or waited for.
	path := p.file(args[i+1])
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return
	}
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, largest))
	var bootstrap struct {
		Node struct {
			ID       string
			Metadata map[string]any
		}
	}
	_ = yaml.Unmarshal(content, &bootstrap) // without an ID, the caller asks for one
	_, p.Own = bootstrap.Node.Metadata["xds"]
	p.NodeID = bootstrap.Node.ID
}

// within runs work in the network namespace of a process, on a thread that ends with it.
func within(pid int, work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		namespace, err := os.Open(linkOf(pid))
		if err == nil {
			defer namespace.Close()
			err = os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET))
		}
		if err == nil {
			err = work()
		}
		done <- err
	}()
	return <-done
}

func (ns *Namespace) readFromInside(ctx context.Context) error {
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		if prefix, err := netip.ParsePrefix(address.String()); err == nil {
			ns.addresses = append(ns.addresses, prefix.Addr())
		}
	}
	// Each backend shows only its own rules. Naming a table would make the kernel load it, so none is named.
	var failure error
	read := false
	for _, program := range []string{"iptables-nft-save", "iptables-legacy-save", "iptables-save"} {
		saved, err := exec.CommandContext(ctx, program).Output()
		if read, failure = read || err == nil, err; ns.Redirect.Port == 0 {
			ns.Redirect = parseRules(string(saved))
		}
	}
	if read {
		return nil
	}
	return failure
}
