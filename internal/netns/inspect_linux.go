package netns

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// Inspect reads the network namespace of a process.
func Inspect(ctx context.Context, pid int) (ns Namespace, err error) {
	id, err := os.Readlink(namespacePath(pid))
	if errors.Is(err, fs.ErrNotExist) {
		return ns, fmt.Errorf("there is no process %d", pid)
	}
	if err != nil {
		return ns, fmt.Errorf("%w; run as root", err)
	}
	ports, err := ns.readSockets(pid)
	if err != nil {
		return ns, err
	}
	all, err := procfs.AllProcs()
	for _, p := range all {
		otherID, _ := os.Readlink(namespacePath(p.PID))
		if otherID != id || p.PID == os.Getpid() {
			continue
		}
		process, err := describe(p, ports)
		// A process that has just ended is left out.
		if err == nil {
			ns.Processes = append(ns.Processes, process)
		}
	}
	ns.RulesErr = within(pid, func() error {
		ns.readAddresses()
		return ns.readRules(ctx)
	})
	return ns, err
}

func namespacePath(pid int) string { return fmt.Sprintf("/proc/%d/ns/net", pid) }

// readSockets finds the listening sockets. It returns the port of each, by the name that a file descriptor shows.
func (ns *Namespace) readSockets(pid int) (map[string]uint16, error) {
	files, err := procfs.NewFS(fmt.Sprintf("/proc/%d", pid))
	if err != nil {
		return nil, err
	}
	ipv4, err := files.NetTCP() //nolint:staticcheck // unlike netlink, this needs no entry into the namespace
	ipv6, _ := files.NetTCP6()  //nolint:staticcheck // as above; a kernel may lack IPv6
	ports := map[string]uint16{}
	for _, socket := range append(ipv4, ipv6...) {
		if socket.St != unix.BPF_TCP_LISTEN {
			continue
		}
		ip, _ := netip.AddrFromSlice(socket.LocalAddr)
		port := uint16(socket.LocalPort)
		ns.listening = append(ns.listening, netip.AddrPortFrom(ip.Unmap(), port))
		ports[fmt.Sprintf("socket:[%d]", socket.Inode)] = port
	}
	return ports, err
}

// within runs work in the network namespace of a process, on a thread that ends with it.
func within(pid int, work func() error) error {
	done := make(chan error)
	go func() {
		// The thread stays locked, so that no other goroutine ever runs on it.
		runtime.LockOSThread()
		if err := enter(pid); err != nil {
			done <- err
			return
		}
		done <- work()
	}()
	return <-done
}

// enter moves the current thread into the network namespace of a process.
func enter(pid int) error {
	namespace, err := os.Open(namespacePath(pid))
	if err != nil {
		return err
	}
	defer namespace.Close()
	return os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET))
}

// readAddresses reads the interfaces of the current thread's namespace.
func (ns *Namespace) readAddresses() {
	addresses, _ := net.InterfaceAddrs()
	for _, address := range addresses {
		prefix, err := netip.ParsePrefix(address.String())
		if err == nil {
			ns.addresses = append(ns.addresses, prefix.Addr())
		}
	}
}

// readRules reads the NAT rules of the current thread's namespace. It fails only if neither nft nor any backend of
// iptables answers.
func (ns *Namespace) readRules(ctx context.Context) error {
	// A Consul that writes nftables leaves the iptables rules of an older one behind, so nftables comes first.
	listed, err := exec.CommandContext(ctx, "nft", "--json", "list", "ruleset").Output()
	ns.NFTablesErr = err
	ns.Redirect = parseNFTables(listed)
	// Each backend shows only its own rules. Naming a table would make the kernel load it, so none is named.
	for _, program := range []string{"iptables-nft-save", "iptables-legacy-save", "iptables-save"} {
		saved, saveErr := exec.CommandContext(ctx, program).Output()
		if err != nil {
			err = saveErr
		}
		if found := parseIPTables(string(saved)); ns.Redirect.Port == 0 {
			found.DNSPorts = append(found.DNSPorts, ns.Redirect.DNSPorts...)
			ns.Redirect = found
		}
	}
	return err
}
