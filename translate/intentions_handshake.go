package translate

import (
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	tlsv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"

	"github.com/xds/xds/internal/mesh"
)

// clientsSecret returns the validation context for a service's callers. It travels over SDS, so it changes without a
// drain. The filters behind it still apply, and check the trust domain.
func clientsSecret(name string, access mesh.Access) *tlsv3.Secret {
	context := &tlsv3.CertificateValidationContext{TrustedCa: inlineText(access.RootPEM)}
	if len(access.Peers) > 0 {
		// Package resource takes the first bundle of several for the mesh's own.
		bundles := []*tlsv3.SPIFFECertValidatorConfig_TrustDomain{trustBundle(access.TrustDomain, access.RootPEM)}
		for _, peer := range access.Peers {
			bundles = append(bundles, trustBundle(peer.TrustDomain, peer.RootPEM))
		}
		context = perTrustDomain(bundles...)
	}
	if access.Handshake != nil {
		context.MatchTypedSubjectAltNames = admittedAtHandshake(access)
	}
	return secretOf(name, context)
}

func admittedAtHandshake(access mesh.Access) (admitted []*tlsv3.SubjectAltNameMatcher) {
	if !access.Others.AllowsConnection() {
		// An empty list would admit anyone, and a list can only allow.
		admitted = uriSANs("xds:nobody")
	}
	for _, domain := range withPeers(access) {
		if domain.Others.AllowsConnection() {
			admitted = append(admitted, uriSANLike(mesh.ValueMatch{Regex: anyoneBut(domain)}))
			continue
		}
		for _, caller := range domain.Exceptions() {
			match := mesh.ValueMatch{Suffix: "/svc/" + asInID(caller)}
			if len(access.Peers) > 0 {
				// The name alone would admit its namesakes.
				match = mesh.ValueMatch{Regex: idPattern(domain) + regexp.QuoteMeta(asInID(caller))}
			}
			admitted = append(admitted, uriSANLike(match))
		}
	}
	return admitted
}

func uriSANLike(match mesh.ValueMatch) *tlsv3.SubjectAltNameMatcher {
	return &tlsv3.SubjectAltNameMatcher{SanType: tlsv3.SubjectAltNameMatcher_URI, Matcher: stringMatcher(match)}
}

// asInID returns a name, or the start of one, as a SPIFFE ID spells it.
func asInID(name string) string {
	return (&url.URL{Path: "/" + name}).EscapedPath()[1:]
}

// deniedName is a name as a SPIFFE ID spells it, or the start of all names that are denied.
type deniedName struct {
	text    string
	isStart bool
}

// anyoneBut returns an expression for the IDs, in any datacenter, of all callers but the denied ones.
func anyoneBut(access mesh.Access) string {
	var denied []deniedName
	limit := access.Handshake.PrefixBytes
	for _, name := range access.Exceptions() {
		isStart := limit > 0 && len(name) >= limit
		if isStart {
			name = name[:limit]
		}
		denied = append(denied, deniedName{text: asInID(name), isStart: isStart})
	}
	slices.SortFunc(denied, func(a, b deniedName) int { return strings.Compare(a.text, b.text) })
	return idPattern(access) + noneOf(denied, 0)
}

// noneOf returns an expression for the rest of any name that is not denied. The denied names are sorted, and share
// their first bytes up to at. RE2 has no negation, so a byte is either one that no denied name goes on with, or leads
// on.
func noneOf(denied []deniedName, at int) string {
	if len(denied) == 0 {
		return ".*"
	}
	var choices []string
	if len(denied[0].text) > at {
		// The name may end here.
		choices = append(choices, "")
	}
	var taken strings.Builder
	for _, group := range groupByByte(denied, at) {
		next := fmt.Sprintf(`\x%02x`, group[0].text[at])
		taken.WriteString(next)
		if !group[0].isStart || len(group[0].text) > at+1 {
			choices = append(choices, next+noneOf(group, at+1))
		}
	}
	if taken.Len() == 0 {
		return ".+"
	}
	return "(?:" + strings.Join(append(choices, "[^"+taken.String()+"].*"), "|") + ")"
}

// groupByByte groups sorted names by their byte at an index, and leaves out those that have ended.
func groupByByte(names []deniedName, at int) (groups [][]deniedName) {
	for _, name := range names {
		last := len(groups) - 1
		switch {
		case len(name.text) <= at:
		case last >= 0 && groups[last][0].text[at] == name.text[at]:
			groups[last] = append(groups[last], name)
		default:
			groups = append(groups, []deniedName{name})
		}
	}
	return groups
}
