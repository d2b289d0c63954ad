package netns

import (
	"slices"
	"strconv"
	"strings"
)

// Redirect is what the NAT rules do with the connections that processes open.
type Redirect struct {
	// Port is where they go. It is zero if no rule redirects them.
	Port       uint16
	ExemptUIDs []uint64
}

// rule is the words of one line of iptables-save.
type rule []string

// value returns the argument of a flag. It is empty if the flag is absent or negated.
func (r rule) value(flag string) string {
	i := slices.Index(r, flag)
	if i <= 0 || i+1 == len(r) || r[i-1] == "!" {
		return ""
	}
	return r[i+1]
}

// parseRules reads the output of iptables-save. It follows jumps from OUTPUT, since a chain that nothing jumps to does
// nothing.
func parseRules(saved string) Redirect {
	chains := map[string][]rule{}
	var table string
	for line := range strings.Lines(saved) {
		words := strings.Fields(line)
		switch {
		case strings.HasPrefix(line, "*"):
			table = words[0]
		case table == "*nat" && len(words) > 2 && words[0] == "-A":
			chain := words[1]
			chains[chain] = append(chains[chain], words)
		}
	}
	var redirect Redirect
	redirect.follow(chains, "OUTPUT")
	return redirect
}

// follow reads a chain and those that it jumps to, up to the first redirect. It removes them, so each is read once.
func (r *Redirect) follow(chains map[string][]rule, chain string) {
	rules := chains[chain]
	delete(chains, chain)
	for _, rule := range rules {
		target := rule.value("-j")
		uid, uidErr := strconv.ParseUint(rule.value("--uid-owner"), 10, 32)
		port, portErr := strconv.ParseUint(rule.value("--to-ports"), 10, 16)
		switch {
		case r.Port != 0:
			return
		case target == "RETURN" && uidErr == nil:
			r.ExemptUIDs = append(r.ExemptUIDs, uid)
		case rule.value("--dport") != "" || rule.value("-d") != "":
			// A rule for one port or destination, such as that for DNS, is not the catch-all.
		case target == "REDIRECT" && portErr == nil:
			r.Port = uint16(port)
		default:
			r.follow(chains, target)
		}
	}
}
