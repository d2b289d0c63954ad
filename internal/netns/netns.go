// Package netns reads what a network namespace holds: its processes, listening sockets and redirect rules. It changes nothing.
package netns

import (
	"fmt"
	"net/netip"
	"os"
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// Namespace is a network namespace at one moment.
type Namespace struct {
	Processes []Process
	Redirect  Redirect
	// RulesErr is why Redirect is not known.
	RulesErr error

	addresses []netip.Addr
	listening []netip.AddrPort
}

// Process is one member of a Namespace.
type Process struct {
	PID, Parent int
	Name        string
	// UID is the one that iptables matches.
	UID uint64
	// Ports are the TCP ports on which it listens.
	Ports []uint16
	// NodeID is from an Envoy's bootstrap, and Own is set if that makes it a user-run Envoy.
	Envoy, Own bool
	NodeID     string
}

func (p Process) String() string { return fmt.Sprintf("%q (process %d)", p.Name, p.PID) }

// IsAncestor reports whether one process started another, through members of the namespace.
func (ns Namespace) IsAncestor(ancestor, p Process) bool {
	i := slices.IndexFunc(ns.Processes, func(other Process) bool { return other.PID == p.Parent })
	return p.Parent == ancestor.PID || i >= 0 && ns.IsAncestor(ancestor, ns.Processes[i])
}

// Has reports whether an address is in the namespace.
func (ns Namespace) Has(a mesh.Address) bool {
	ip := a.IP.Addr()
	return a.Path != "" || ip.IsLoopback() || ip.IsUnspecified() || slices.Contains(ns.addresses, ip)
}

// Listens reports whether a socket takes connections to an address.
func (ns Namespace) Listens(a mesh.Address) bool {
	if a.Path != "" {
		return slices.ContainsFunc(ns.Processes, func(p Process) bool {
			info, err := os.Stat(p.file(a.Path))
			return err == nil && info.Mode().Type() == os.ModeSocket
		})
	}
	return slices.ContainsFunc(ns.listening, func(l netip.AddrPort) bool {
		return l.Port() == a.IP.Port() && (l.Addr() == a.IP.Addr() || l.Addr().IsUnspecified() && (l.Addr().Is6() || a.IP.Addr().Is4()))
	})
}

// file returns the way to a path as the process sees it.
func (p Process) file(path string) string {
	if len(path) > 0 && path[0] == '/' {
		return fmt.Sprintf("/proc/%d/root%s", p.PID, path)
	}
	return fmt.Sprintf("/proc/%d/cwd/%s", p.PID, path)
}
