package resolve

import (
	"errors"
	"fmt"
	"math"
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

func isPort(n int) bool { return n > 0 && n <= math.MaxUint16 }

func socketAddress(path string) (mesh.Address, error) {
	if len(path) > maxSocketPath {
		return mesh.Address{}, fmt.Errorf("its socket path is longer than %d bytes", maxSocketPath)
	}
	return mesh.Address{Path: path}, nil
}

var errSlow = errors.New("the lookup has not answered yet")

// locate turns a host into addresses, reporting what goes wrong. The error is errSlow or nil.
func locate(r *state.Reader, p *problems, subject, host string, port int) ([]netip.AddrPort, error) {
	host = strings.TrimSpace(host)
	ip, literal := parseIP(host)
	ips := []netip.Addr{ip}
	switch {
	case !isPort(port):
		p.report(mesh.BadAddress, subject, fmt.Sprintf("its port is %d", port), "register it with the port that it listens on")
		return nil, nil
	case !literal && (!hostname.MatchString(host) || strings.Trim(host, "0123456789.") == ""):
		p.report(mesh.BadAddress, subject, fmt.Sprintf("its address %q is neither an IP address nor a hostname", host),
			"register it with an address alone, without a scheme or a port")
		return nil, nil
	case !literal:
		lookup := r.Host(host)
		if lookup.Err != "" {
			p.report(mesh.LookupFailed, named("hostname", host), lookup.Err, "make the name resolve where xds runs, or register an IP address")
		} else if !lookup.Answered {
			return nil, errSlow
		}
		ips = lookup.Value
	}
	addresses := make([]netip.AddrPort, len(ips))
	for i, ip := range ips {
		addresses[i] = netip.AddrPortFrom(ip, uint16(port))
	}
	return addresses, nil
}

type boundAddress struct {
	address mesh.Address
	subject string
}

// bind reserves an address for a listener. The first to ask wins, since Envoy would reject the second.
func (b *builder) bind(subject string, address mesh.Address) bool {
	for _, other := range b.bound {
		if overlap(other.address, address) {
			b.report(mesh.Conflict, subject, fmt.Sprintf("%s already listens on %s", other.subject, other.address),
				"give one of them another port")
			return false
		}
	}
	b.bound = append(b.bound, boundAddress{address, subject})
	return true
}

func overlap(a, b mesh.Address) bool {
	if a.Path != "" || b.Path != "" {
		return a.Path == b.Path
	}
	x, y := a.IP.Addr(), b.IP.Addr()
	return a.IP.Port() == b.IP.Port() && (x == y || x.Is4() == y.Is4() && (x.IsUnspecified() || y.IsUnspecified()))
}

func ipAddress(ip netip.Addr, port uint16) mesh.Address {
	return mesh.Address{IP: netip.AddrPortFrom(ip, port)}
}

// serviceIP is where a proxy listens by default. A hostname says nothing about local interfaces, so it means all.
func (p *registered) serviceIP() netip.Addr {
	if ip, ok := parseIP(p.Service.Address); ok {
		return ip
	}
	return netip.IPv4Unspecified()
}
