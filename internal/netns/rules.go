package netns

import "slices"

// Redirect is what the NAT rules do with the connections that processes open.
type Redirect struct {
	// Port is where they go. It is zero if no rule redirects them.
	Port       uint16
	ExemptUIDs []uint64
	// DNSPorts are where the queries to port 53 go.
	DNSPorts []uint16
}

// rule is a NAT rule of iptables or nftables.
type rule struct {
	// exempt holds the UIDs for which it ends the chain.
	exempt []uint64
	// narrow marks a rule for some ports or destinations, and dns one for port 53.
	narrow, dns bool
	// At most one of these is set: the port to which it redirects or translates, or the chain to which it jumps.
	redirect, translate uint16
	jump                string
}

// chains holds rules by the name of their chain.
type chains map[string][]rule

// redirectFrom follows jumps from the chains that outbound packets enter, since a chain that nothing jumps to does
// nothing.
func (c chains) redirectFrom(entries ...string) (redirect Redirect) {
	for _, chain := range entries {
		redirect.follow(c, chain)
	}
	return redirect
}

// follow reads a chain and those that it jumps to. It removes them, so each is read once.
func (r *Redirect) follow(all chains, chain string) {
	rules := all[chain]
	delete(all, chain)
	for _, rule := range rules {
		switch port := max(rule.redirect, rule.translate); {
		case rule.dns:
			r.addDNSPorts(port, all[rule.jump])
		case r.Port != 0 || rule.narrow:
			// Only the first catch-all counts.
		case len(rule.exempt) > 0:
			r.ExemptUIDs = append(r.ExemptUIDs, rule.exempt...)
		case rule.redirect != 0:
			r.Port = rule.redirect
		default:
			r.follow(all, rule.jump)
		}
	}
}

// addDNSPorts takes in where a rule for DNS leads: to a port, or to a chain of rules that name one.
func (r *Redirect) addDNSPorts(port uint16, next []rule) {
	if port != 0 && !slices.Contains(r.DNSPorts, port) {
		r.DNSPorts = append(r.DNSPorts, port)
	}
	for _, rule := range next {
		r.addDNSPorts(max(rule.redirect, rule.translate), nil)
	}
}
