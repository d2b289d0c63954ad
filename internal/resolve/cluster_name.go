package resolve

import (
	"fmt"
	"net/url"
	"regexp"
	"strings"
)

const (
	serviceSuffix = ".service.consul"
	virtualSuffix = ".virtual.consul"
)

// clusterName is a cluster of a user-run Envoy, named as in Consul DNS.
type clusterName struct {
	service, tag, datacenter string
	virtual                  bool
	// glob is set when service holds a * that stands for any text.
	glob bool
	// before and after are the text around the service's label.
	before, after string
}

var portSuffix = regexp.MustCompile(`:\d+$`)

// CleanName undoes what typing and Host headers add to a name.
func CleanName(text string) string {
	return strings.TrimSuffix(portSuffix.ReplaceAllString(strings.ToLower(strings.TrimSpace(text)), ""), ".")
}

// parseClusterName reads [TAG.]NAME.service[.DC].consul, _NAME._TAG.service[.DC].consul and NAME.virtual[.DC].consul.
func parseClusterName(text string) (n clusterName, ok bool) {
	rest, ok := strings.CutSuffix(CleanName(text), ".consul")
	labels := strings.Split(rest, ".")
	kind := len(labels) - 1
	isKind := func(i int) bool { return i > 0 && (labels[i] == "service" || labels[i] == "virtual") }
	if !isKind(kind) {
		n.datacenter = labels[kind]
		kind--
	}
	if !ok || !isKind(kind) || strings.Contains("."+rest+".", "..") || strings.ContainsFunc(rest, func(r rune) bool { return r <= ' ' }) {
		return clusterName{}, false
	}
	n.virtual = labels[kind] == "virtual"
	at := kind - 1
	n.service, n.tag = labels[at], strings.Join(labels[:at], ".")
	n.before = strings.Join(append(labels[:at:at], ""), ".")
	if kind == 2 && len(labels[0]) > 1 && labels[0][0] == '_' && len(labels[1]) > 1 && labels[1][0] == '_' {
		at, n.before, n.service, n.tag = 0, "_", labels[0][1:], labels[1][1:]
		if n.tag == "tcp" {
			// As in Consul DNS, this names the protocol and selects every instance.
			n.tag = ""
		}
	}
	n.after = "." + strings.Join(labels[at+1:], ".") + ".consul"
	n.glob = strings.Contains(n.service, wildcard)
	service, err := url.PathUnescape(n.service)
	n.service = strings.ToLower(service)
	return n, err == nil && !strings.Contains(n.tag+n.datacenter, wildcard) && (!n.virtual || n.tag == "")
}

func (n clusterName) String() string {
	label := escapeLabel(n.service)
	if rest, ok := strings.CutPrefix(label, "_"); ok && n.before != "" && n.before != "_" {
		// After a tag, it could be read as the _TAG of the other form.
		label = "%5F" + rest
	}
	return n.before + label + n.after
}

// with returns the name that a pattern gives to one service.
func (n clusterName) with(service string) clusterName {
	n.service, n.glob = strings.ToLower(service), false
	return n
}

// escapeLabel writes a service's name as one label, safe in a pattern, a list and a Host header.
func escapeLabel(service string) string {
	var label strings.Builder
	for _, c := range []byte(service) {
		if c <= ' ' || c >= 0x7f || strings.IndexByte(".%*,:", c) >= 0 {
			fmt.Fprintf(&label, "%%%02X", c)
		} else {
			label.WriteByte(c)
		}
	}
	return label.String()
}

// MatchGlob knows only *, so that every other character of a name stays literal.
func MatchGlob(pattern, text string) bool {
	parts := strings.Split(pattern, wildcard)
	text, ok := strings.CutPrefix(text, parts[0])
	if !ok || len(parts) == 1 {
		return ok && text == ""
	}
	for _, part := range parts[1 : len(parts)-1] {
		if _, text, ok = strings.Cut(text, part); !ok {
			return false
		}
	}
	return strings.HasSuffix(text, parts[len(parts)-1])
}
