package resolve

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// maxSocketPath is what fits in a sockaddr_un on Linux. Envoy rejects a whole update for a longer path.
const maxSocketPath = 107

var hostname = regexp.MustCompile(`^(?i)[a-z0-9_][a-z0-9_-]*(\.[a-z0-9_][a-z0-9_-]*)*\.?$`)

func loopback() netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 0, 1}) }

// parseIP reads an address as people type it, with spaces or brackets.
func parseIP(text string) (netip.Addr, bool) {
	text = strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(text), "["), "]")
	if strings.EqualFold(text, "localhost") {
		return loopback(), true
	}
	ip, err := netip.ParseAddr(text)
	return ip.Unmap(), err == nil && ip.Zone() == ""
}

// isHostname is false for a mistyped IP address.
func isHostname(text string) bool {
	text = strings.TrimSpace(text)
	return strings.Trim(text, "0123456789.") != "" && hostname.MatchString(text)
}

// cleanHostname undoes what typing adds to a hostname.
func cleanHostname(text string) string {
	return strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), ".")
}

func ipAddress(ip netip.Addr, port uint16) mesh.Address {
	return mesh.Address{IP: netip.AddrPortFrom(ip, port)}
}

func socketAddress(path string) (mesh.Address, error) {
	if len(path) > maxSocketPath {
		return mesh.Address{}, fmt.Errorf("its socket path is longer than %d bytes", maxSocketPath)
	}
	return mesh.Address{Path: path}, nil
}

// hostPort is an address as it was registered.
type hostPort struct {
	host string
	port int
}

// lookUp returns the addresses that it stands for, and reports why there are none. Pending is set while the lookup of a
// hostname has yet to answer.
func (h hostPort) lookUp(
	r *state.Reader, subject mesh.Subject, problems *mesh.Problems,
) (_ []netip.AddrPort, pending bool) {
	if !mesh.IsPort(h.port) {
		problems.Report(mesh.InvalidPort, subject,
			fmt.Sprintf("its port is %d", h.port),
			"register it with the port that it listens on")
		return nil, false
	}
	host := strings.TrimSpace(h.host)
	if ip, literal := parseIP(host); literal {
		return []netip.AddrPort{netip.AddrPortFrom(ip, uint16(h.port))}, false
	}
	if !isHostname(host) {
		problems.Report(mesh.InvalidAddress, subject,
			fmt.Sprintf("its address %q is neither an IP address nor a hostname", host),
			"register it with an address alone, without a scheme or a port")
		return nil, false
	}
	lookup := r.Host(cleanHostname(host))
	if lookup.Err != "" {
		problems.Report(mesh.NoAnswer, mesh.AboutHostname.Named(host),
			lookup.Err,
			"make the name resolve where xds runs, or register an IP address")
	} else if !lookup.Answered {
		return nil, true
	}
	addresses := make([]netip.AddrPort, len(lookup.Value))
	for i, ip := range lookup.Value {
		addresses[i] = netip.AddrPortFrom(ip, uint16(h.port))
	}
	return addresses, false
}
