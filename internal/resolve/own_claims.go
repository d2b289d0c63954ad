package resolve

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// This file decides which service gets each host and path that tags claim.

// routeClaim is a service's claim to the requests for a host, at a path and below it.
type routeClaim struct {
	// service is in lower case.
	service string
	// text is as it was written.
	text string
	// since is as in state.RouteTag, and zero for a claim that the Envoy's own metadata makes.
	since uint64
	place
}

// place is what can be claimed. The host may be * or start with *., and the path is empty or has no slash at its end.
type place struct{ host, path string }

func (c routeClaim) subject() mesh.Subject {
	subject := mesh.Subject{Kind: mesh.AboutTag, Service: mesh.Local(c.service), Name: c.text}
	if c.since == 0 {
		return subject.Worded("the route %q of %q in node.metadata.xds", c.text, c.service)
	}
	return subject.Worded("the tag %q of %q", state.RouteTagKey+"="+c.text, c.service)
}

// taggedClaims returns the claims of some sorted services, as far as the token may read them.
func taggedClaims(c *client, services []string) (claims []routeClaim) {
	for _, service := range c.consul.state.Services() {
		name := state.Fold(service.Name)
		if _, wanted := slices.BinarySearch(services, name); !wanted || len(service.RouteTags) == 0 {
			continue
		}
		if c.token.seesPlain(mesh.Local(name)) {
			for _, tag := range service.RouteTags {
				claims = append(claims, routeClaim{service: name, text: tag.Value, since: max(tag.Since, 1)})
			}
		}
	}
	return claims
}

// pinnedClaims returns those in the metadata. One that names its service stands while that is away, or else a tag would
// take the route then.
func (own OwnEnvoy) pinnedClaims(services []string) (claims []routeClaim) {
	for _, override := range own.overrides {
		holders := []string{override.pattern}
		if strings.Contains(override.pattern, wildcard) {
			holders = services
		}
		for _, service := range holders {
			if MatchGlob(override.pattern, service) {
				for _, text := range override.routes {
					claims = append(claims, routeClaim{service: service, text: text})
				}
			}
		}
	}
	return claims
}

func (own OwnEnvoy) pinsRoutes() bool {
	return slices.ContainsFunc(own.overrides, func(override ownOverride) bool { return len(override.routes) > 0 })
}

// heldClaims returns one claim for each place: the oldest.
func (b ownClusters) heldClaims(services []string) []routeClaim {
	claims := b.own.pinnedClaims(services)
	if b.own.publishesTags {
		claims = append(claims, derive(b.client, services, taggedClaims)...)
	}
	slices.SortStableFunc(claims, func(x, y routeClaim) int { return cmp.Compare(x.since, y.since) })

	holders := map[place]routeClaim{}
	for _, claim := range claims {
		claim, ok := claim.read(b.client.consul.dnsDomains(), &b.out.Problems)
		holder, taken := holders[claim.place]
		switch {
		case !ok:
		case !taken:
			holders[claim.place] = claim
		case holder.service != claim.service:
			b.out.Problems.Report(mesh.RouteTaken, claim.subject(),
				fmt.Sprintf("%q claims that route too, and holds it", holder.service),
				"remove the tag from one of them")
		}
	}
	return slices.SortedFunc(maps.Values(holders), compareClaims)
}

// compareClaims puts the claim first that a request should meet first: by host, and then by path.
func compareClaims(a, b routeClaim) int {
	wildcards := func(c routeClaim) int { return strings.Count(c.host, wildcard) }
	return cmp.Or(
		cmp.Compare(wildcards(a), wildcards(b)),
		cmp.Compare(len(b.host), len(a.host)),
		cmp.Compare(a.host, b.host),
		cmp.Compare(len(b.path), len(a.path)),
		cmp.Compare(a.path, b.path),
	)
}

// read returns the claim with its place, or reports why it has none.
func (c routeClaim) read(domains dnsDomains, problems *mesh.Problems) (_ routeClaim, ok bool) {
	var mistake string
	c.place, mistake = parsePlace(c.text, domains)
	if mistake != "" {
		problems.Report(mesh.InvalidRouteTag, c.subject(),
			mistake+", so it is ignored",
			"write HOST, HOST/PATH or /PATH, such as shop.example.com/api")
	}
	return c, mistake == ""
}

// parsePlace reads HOST, HOST/PATH or /PATH, or says why it cannot.
func parsePlace(text string, domains dnsDomains) (_ place, mistake string) {
	const longest = 1024
	host, path, _ := strings.Cut(text, "/")
	p := place{host: cmp.Or(CleanName(host), wildcard), path: strings.TrimRight("/"+path, "/")}
	_, _, inConsulDomain := domains.cut(p.host)
	switch {
	case text == "":
		return p, "it names no host or path"
	case len(text) > longest:
		return p, fmt.Sprintf("it is longer than %d bytes", longest)
	case strings.Contains(text, "://") || portSuffix.MatchString(strings.TrimSpace(host)):
		return p, "it has a scheme or a port, and routes look at neither"
	case !isHostPattern(p.host) || strings.HasSuffix(p.host, ".*"):
		return p, fmt.Sprintf("%q is not a host name", host)
	case p.host != wildcard && !strings.Contains(p.host, "."):
		return p, "a host without a dot is kept for the service of that name"
	case inConsulDomain && (mesh.IsLikeDNSName(p.host) || strings.HasPrefix(p.host, wildcard)):
		return p, "the names in Consul's DNS are kept for their services"
	case !isPlainPath("/"+path) || strings.ContainsAny(path, "?#*"):
		return p, "its path has a space, a query, a * or a character outside ASCII"
	}
	return p, ""
}

// covers reports whether a request for another place's host has this one's too.
func (p place) covers(host string) bool {
	suffix, isWildcard := strings.CutPrefix(p.host, wildcard)
	return p.host == host || isWildcard && strings.HasSuffix(host, suffix)
}
