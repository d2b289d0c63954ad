package diagnose

import (
	"net/netip"
	"strings"

	"github.com/xds/xds/internal/resolve"
)

// dial is how an app makes a call.
type dial struct {
	// address is an upstream's Dial.
	address    string
	usesTLS    bool
	host, path string
}

func (d dial) String() string {
	text := d.address
	if d.usesTLS {
		text += " over TLS"
	}
	if d.host != "" {
		text += " with Host: " + d.host + d.path
	}
	return text
}

// covers reports whether every call that is made as another dial says arrives at this one too.
func (d dial) covers(other dial) bool {
	bound, _ := netip.ParseAddrPort(d.address)
	dialled, _ := netip.ParseAddrPort(other.address)
	takesAddress := d.address == other.address ||
		bound.Addr().IsUnspecified() && bound.Addr().Is4() == dialled.Addr().Is4() && bound.Port() == dialled.Port()
	takesHost := resolve.MatchGlob(strings.ToLower(d.host), strings.ToLower(other.host))
	return takesAddress && takesHost && d.usesTLS == other.usesTLS && d.path == other.path
}
