// Package netns reads what a network namespace holds: its processes, listening sockets and redirect rules.
// It changes nothing.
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
	// NFTablesErr is why Redirect holds at most the rules of iptables.
	NFTablesErr error

	addresses []netip.Addr
	listening []netip.AddrPort
}

// Process is one member of a Namespace.
type Process struct {
	PID    int
	Parent int
	Name   string
	// UID is the one that iptables matches.
	UID uint64
	// Ports are the TCP ports on which it listens.
	Ports []uint16
	// Envoy is set if its program is named like Envoy's.
	Envoy bool
	// NodeID is from an Envoy's bootstrap.
	NodeID string
	// Own is set if that bootstrap makes it a user-run Envoy.
	Own bool
}

func (p Process) String() string { return fmt.Sprintf("%q (process %d)", p.Name, p.PID) }

// IsAncestor reports whether one process started another, through members of the namespace.
func (ns Namespace) IsAncestor(ancestor, p Process) bool {
	if p.Parent == ancestor.PID {
		return true
	}
	parent := slices.IndexFunc(ns.Processes, func(other Process) bool { return other.PID == p.Parent })
	return parent >= 0 && ns.IsAncestor(ancestor, ns.Processes[parent])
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
		// The IPv6 wildcard takes both families.
		wildcard := l.Addr().IsUnspecified() && (l.Addr().Is6() || a.IP.Addr().Is4())
		return l.Port() == a.IP.Port() && (wildcard || l.Addr() == a.IP.Addr())
	})
}

// file returns where we find a path of the process, which may have a root and a working directory of its own.
func (p Process) file(path string) string {
	if len(path) > 0 && path[0] == '/' {
		return fmt.Sprintf("/proc/%d/root%s", p.PID, path)
	}
	return fmt.Sprintf("/proc/%d/cwd/%s", p.PID, path)
}
