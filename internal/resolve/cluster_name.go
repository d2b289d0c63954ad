package resolve

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
)

const (
	serviceSuffix = ".service.consul"
	virtualSuffix = ".virtual.consul"
)

// clusterName is a cluster of a user-run Envoy, named as in Consul DNS.
type clusterName struct {
	service string
	tag     string
	// site is a datacenter or a peer. SiteKind is "dc" or "peer" if the name says which.
	site     string
	siteKind string
	// virtual is set for a call through the mesh.
	virtual bool
	// glob is set when service holds a * that stands for any text.
	glob bool
	// before and after are the text around the service's label.
	before string
	after  string
}

var portSuffix = regexp.MustCompile(`:\d+$`)

// CleanName undoes what typing and Host headers add to a name.
func CleanName(text string) string {
	name := strings.ToLower(strings.TrimSpace(text))
	return strings.TrimSuffix(portSuffix.ReplaceAllString(name, ""), ".")
}

// parseClusterName reads [TAG.]NAME.service[.DC].consul, _NAME._TAG.service[.DC].consul and NAME.virtual[.DC].consul.
// DC may also be a peer, PEER.peer or DC.dc.
func parseClusterName(text string) (n clusterName, ok bool) {
	rest, ok := strings.CutSuffix(CleanName(text), ".consul")
	labels := strings.Split(rest, ".")
	if !ok || slices.Contains(labels, "") || strings.ContainsFunc(rest, func(r rune) bool { return r <= ' ' }) {
		return clusterName{}, false
	}
	isKind := func(i int) bool { return i > 0 && (labels[i] == "service" || labels[i] == "virtual") }
	kindAt := len(labels) - 1
	if !isKind(kindAt) {
		n.site = labels[kindAt]
		kindAt--
	}
	if kindAt > 0 && !isKind(kindAt) && (n.site == "peer" || n.site == "dc") {
		n.site, n.siteKind = labels[kindAt], n.site
		kindAt--
	}
	if !isKind(kindAt) {
		return clusterName{}, false
	}
	n.virtual = labels[kindAt] == "virtual"

	serviceAt := kindAt - 1
	if kindAt == 2 && isSRVLabel(labels[0]) && isSRVLabel(labels[1]) {
		serviceAt = 0
		n.before = "_"
		n.service = labels[0][1:]
		// As in Consul DNS, _tcp names the protocol and selects every instance.
		if labels[1] != "_tcp" {
			n.tag = labels[1][1:]
		}
	} else {
		n.service = labels[serviceAt]
		n.tag = strings.Join(labels[:serviceAt], ".")
		if n.tag != "" {
			n.before = n.tag + "."
		}
	}
	n.after = "." + strings.Join(labels[serviceAt+1:], ".") + ".consul"
	n.glob = strings.Contains(n.service, wildcard)

	service, err := url.PathUnescape(n.service)
	n.service = strings.ToLower(service)
	misplacedGlob := strings.Contains(n.tag+n.site, wildcard)
	taggedVirtual := n.virtual && n.tag != ""
	return n, err == nil && !misplacedGlob && !taggedVirtual
}

func isSRVLabel(label string) bool { return len(label) > 1 && label[0] == '_' }

// readClusterName is parseClusterName for a client with an identity or none. It reports a name that cannot be served.
func readClusterName(
	text string, identity mesh.ServiceID, subject mesh.Subject, problems *mesh.Problems,
) (clusterName, bool) {
	n, ok := parseClusterName(text)
	if !ok {
		problems.Report(mesh.InvalidClusterName, subject,
			"it is not the name of a cluster",
			"write NAME.service.consul, TAG.NAME.service.consul, NAME.service.DC.consul, NAME.virtual.consul "+
				"or NAME.virtual.PEER.consul")
		return n, false
	}
	if n.virtual && identity.IsZero() {
		problems.Report(mesh.NoIdentity, subject,
			"a call through the mesh needs a certificate",
			"set node.metadata.xds.identity to the service that this Envoy acts as")
		return n, false
	}
	return n, true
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
	n.service = strings.ToLower(service)
	n.glob = false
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
	if len(parts) == 1 {
		return text == pattern
	}
	rest, ok := strings.CutPrefix(text, parts[0])
	if !ok {
		return false
	}
	for _, part := range parts[1 : len(parts)-1] {
		_, after, found := strings.Cut(rest, part)
		if !found {
			return false
		}
		rest = after
	}
	return strings.HasSuffix(rest, parts[len(parts)-1])
}
