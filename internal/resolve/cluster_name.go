package resolve

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

const (
	serviceSuffix = ".service.consul"
	virtualSuffix = ".virtual.consul"
)

// clusterName is a cluster of a user-run Envoy or the target of a gRPC client, named as in Consul DNS.
type clusterName struct {
	service string
	tag     string
	// subset is one of the service's resolver.
	subset string
	// site is a datacenter or a peer. SiteKind is "dc" or "peer" if the name says which.
	site     string
	siteKind string
	// virtual is set for a call through the mesh.
	virtual bool
	// glob is set when service holds a * that stands for any text.
	glob bool
	// before and after are the text around the service's label, up to the domain.
	before string
	after  string
	domain string
}

var portSuffix = regexp.MustCompile(`:\d+$`)

// CleanName undoes what typing and Host headers add to a name.
func CleanName(text string) string {
	name := strings.ToLower(strings.TrimSpace(text))
	return strings.TrimSuffix(portSuffix.ReplaceAllString(name, ""), ".")
}

// parseClusterName reads [TAG.]NAME.service[.DC].consul, _NAME._TAG.service[.DC].consul and NAME.virtual[.DC].consul.
// DC may also be a peer, PEER.peer or DC.dc. SUBSET.subset may stand before it, and any of some domains for consul.
func parseClusterName(text string, domains dnsDomains) (n clusterName, ok bool) {
	rest, domain, ok := domains.cut(CleanName(text))
	labels := strings.Split(rest, ".")
	if !ok || slices.Contains(labels, "") || strings.ContainsFunc(rest, func(r rune) bool { return r <= ' ' }) {
		return clusterName{}, false
	}
	kindAt := len(labels) - 1
	for kindAt > 0 && !n.readAfterService(labels[kindAt:]) {
		kindAt--
	}
	if kindAt == 0 {
		return clusterName{}, false
	}
	n.domain = domain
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
	n.after = "." + strings.Join(labels[serviceAt+1:], ".") + "."
	n.glob = strings.Contains(n.service, wildcard)

	service, err := url.PathUnescape(n.service)
	n.service = strings.ToLower(service)
	misplacedGlob := strings.Contains(n.tag+n.subset+n.site, wildcard)
	taggedVirtual := n.virtual && n.tag != ""
	return n, err == nil && !misplacedGlob && !taggedVirtual
}

// readAfterService takes the subset and the site from a name's last labels, if those start with service or virtual.
func (n *clusterName) readAfterService(labels []string) bool {
	if labels[0] != "service" && labels[0] != "virtual" {
		return false
	}
	var subset, site, siteKind string
	rest := labels[1:]
	if len(rest) >= 2 && rest[1] == "subset" {
		subset, rest = rest[0], rest[2:]
	}
	switch {
	case len(rest) == 1:
		site = rest[0]
	case len(rest) == 2 && (rest[1] == "peer" || rest[1] == "dc"):
		site, siteKind = rest[0], rest[1]
	case len(rest) > 0:
		return false
	}
	n.subset, n.site, n.siteKind = subset, site, siteKind
	return true
}

// nameOf returns the name of a service or a subset, in the mesh or outside it.
func nameOf(at subsetID, virtual bool) clusterName {
	n := clusterName{subset: at.subset, virtual: virtual, after: ".service.", domain: consulDomain}
	if virtual {
		n.after = ".virtual."
	}
	if at.subset != "" {
		n.after += at.subset + ".subset."
	}
	if at.service.Peer != "" {
		n.site, n.siteKind = at.service.Peer, "peer"
	} else if at.service.Datacenter != "" {
		n.site, n.siteKind = at.service.Datacenter, "dc"
	}
	if n.site != "" {
		n.after += n.site + "." + n.siteKind + "."
	}
	return n.with(at.service.Name)
}

func isSRVLabel(label string) bool { return len(label) > 1 && label[0] == '_' }

// readClusterName is parseClusterName for a client with an identity or none. It reports a name that cannot be served.
func readClusterName(
	text string, domains dnsDomains, identity mesh.ServiceID, subject mesh.Subject, problems *mesh.Problems,
) (clusterName, bool) {
	n, ok := parseClusterName(text, domains)
	if domain := ForeignDomain(text); !ok && domain != "" {
		problems.Report(mesh.InvalidClusterName, subject,
			fmt.Sprintf("%q is not known as Consul's DNS domain", domain),
			"end the name in .consul, give the token of xds agent:read, or set xds_dns_domain in proxy-defaults")
		return n, false
	}
	if !ok {
		problems.Report(mesh.InvalidClusterName, subject,
			"it is not the name of a cluster",
			"write NAME.service.consul, TAG.NAME.service.consul, NAME.service.DC.consul, "+
				"NAME.service.SUBSET.subset.consul, NAME.virtual.consul or NAME.virtual.PEER.consul")
		return n, false
	}
	if n.virtual && identity.IsZero() {
		problems.Report(mesh.NoIdentity, subject,
			"a call through the mesh needs a certificate",
			"set node.metadata.xds.identity, or --identity, to the service that this client acts as")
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
	return n.before + label + n.after + n.domain
}

// with returns the name that a pattern gives to one service.
func (n clusterName) with(service string) clusterName {
	n.service = strings.ToLower(service)
	n.glob = false
	return n
}

// serviceID returns the service in lower case, as the name has it.
func (n clusterName) serviceID(c *consul) mesh.ServiceID {
	if n.siteKind == "peer" || n.siteKind == "" && n.virtual && isOnlyAPeer(c, n.site) {
		return serviceOfPeer(n.site, n.service)
	}
	return c.serviceIn(n.site, n.service)
}

// isOnlyAPeer is false for a name that a datacenter has too, since such a cluster has always meant the datacenter.
func isOnlyAPeer(c *consul, site string) bool {
	if site == "" || site == c.cluster.Datacenter {
		return false
	}
	return slices.ContainsFunc(c.state.Peerings().List, func(p state.Peering) bool { return p.Name == site }) &&
		!slices.Contains(c.state.Datacenters().Value, site)
}

// spelledServiceID returns the service as its certificates spell it: DNS names have no letter case.
func (n clusterName) spelledServiceID(c *consul) mesh.ServiceID {
	service := n.serviceID(c)
	if service.Peer == "" {
		service.Name = c.state.Service(n.service).Name
	}
	return service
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
