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

// parseRules reads the output of iptables-save. It follows jumps from OUTPUT, since a chain that nothing jumps to does
// nothing.
func parseRules(saved string) (r Redirect) {
	chains, table := map[string][][]string{}, ""
	for line := range strings.Lines(saved) {
		if words := strings.Fields(line); strings.HasPrefix(line, "*") {
			table = words[0]
		} else if table == "*nat" && len(words) > 2 && words[0] == "-A" {
			chains[words[1]] = append(chains[words[1]], words)
		}
	}
	r.follow(chains, "OUTPUT")
	return r
}

func (r *Redirect) follow(chains map[string][][]string, chain string) {
	rules := chains[chain]
	delete(chains, chain)
	for _, rule := range rules {
		value := func(flag string) string {
			if i := slices.Index(rule, flag); i > 0 && i+1 < len(rule) && rule[i-1] != "!" {
				return rule[i+1]
			}
			return ""
		}
		uid, uidErr := strconv.ParseUint(value("--uid-owner"), 10, 32)
		port, portErr := strconv.ParseUint(value("--to-ports"), 10, 16)
		switch target := value("-j"); {
		case r.Port != 0:
			return
		case target == "RETURN" && uidErr == nil:
			r.ExemptUIDs = append(r.ExemptUIDs, uid)
		// A rule for one port or destination, such as that for DNS, is not the catch-all.
		case value("--dport") != "" || value("-d") != "":
		case target == "REDIRECT" && portErr == nil:
			r.Port = uint16(port)
		default:
			r.follow(chains, target)
		}
	}
}
