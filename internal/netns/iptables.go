package netns

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// parseIPTables reads the output of iptables-save.
func parseIPTables(saved string) Redirect {
	all := chains{}
	var table string
	for line := range strings.Lines(saved) {
		words := strings.Fields(line)
		switch {
		case strings.HasPrefix(line, "*"):
			table = words[0]
		case table == "*nat" && len(words) > 2 && words[0] == "-A":
			all[words[1]] = append(all[words[1]], iptablesRule(words))
		}
	}
	return all.redirectFrom("OUTPUT")
}

func iptablesRule(words []string) rule {
	// value is empty if a flag is absent or negated.
	value := func(flag string) string {
		i := slices.Index(words, flag)
		if i <= 0 || i+1 == len(words) || words[i-1] == "!" {
			return ""
		}
		return words[i+1]
	}
	r := rule{narrow: value("--dport") != "" || value("-d") != "", dns: value("--dport") == "53"}
	switch target := value("-j"); target {
	case "RETURN":
		if uid, err := strconv.ParseUint(value("--uid-owner"), 10, 32); err == nil {
			r.exempt = []uint64{uid}
		}
	case "REDIRECT":
		if port, err := strconv.ParseUint(value("--to-ports"), 10, 16); err == nil {
			r.redirect = uint16(port)
		}
	case "DNAT":
		to, _ := netip.ParseAddrPort(value("--to-destination")) // without a port it is of no interest
		r.translate = to.Port()
	default:
		r.jump = target
	}
	return r
}
