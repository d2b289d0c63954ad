package resolve

import (
	"regexp"
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// Own resolves a user-run Envoy. Asked holds the clusters, endpoints and secrets that it has asked for by name.
func Own(r *state.Reader, own OwnEnvoy, asked []string, scope string, profile mesh.Profile) mesh.Proxy {
	c, out := newClient(r, own.Identity, scope, profile)
	clusters := ownClusters{clusterBuilder: newClusterBuilder(c, newReservations(), &out), own: own}
	out.Problems.Add(own.Problems...)
	for _, files := range own.certificates {
		out.CertificateFiles = append(out.CertificateFiles, files.CertificateFiles)
	}
	clusters.addSelected()
	for _, name := range asked {
		clusters.addAsked(name)
	}
	return out.proxyOf(c)
}

// addSelected serves what the Envoy's metadata selects.
func (b ownClusters) addSelected() {
	c, out := b.client, b.out
	patterns := readPatterns(c, b.own, &out.Problems)
	out.Implicit = slices.ContainsFunc(patterns, func(pattern clusterName) bool {
		return pattern.glob && pattern.virtual
	})
	names := derive(c, patterns, expandPatterns)
	if b.own.Explicit && len(names) == 0 {
		out.Problems.Add(hiddenPatternProblems(c, patterns)...)
	}
	out.Problems.Add(b.own.mistypedOverrides(c.consul, names)...)
	// These get their names before the clusters that only routes lead to.
	for _, n := range names {
		b.addNamed(n.String(), n, false)
	}
	forwarded := b.addForwarded()
	table, upstreams := b.readyTable(names)
	out.Routes = []mesh.RouteTable{table}
	out.Upstreams = append(upstreams, forwarded...)
}

// addForwarded adds the clusters of the Envoy's TCP listeners, and returns their upstreams.
func (b ownClusters) addForwarded() (upstreams []mesh.Upstream) {
	c := b.client
	for _, text := range b.own.Forwarded {
		subject := mesh.AboutCluster.Named(text).Worded("%q in node.metadata.xds.forwarded", text)
		n, ok := readClusterName(text, c.consul.dnsDomains(), c.identity, subject, &b.out.Problems)
		if ok && n.glob {
			b.out.Problems.Add(forwardedPattern(subject))
		} else if ok {
			upstream := ownUpstream(c.consul, n, b.addNamed(text, n, false))
			upstream.Forwarded = true
			upstreams = append(upstreams, upstream)
		}
	}
	return upstreams
}

func forwardedPattern(subject mesh.Subject) mesh.Problem {
	return mesh.NewProblem(mesh.InvalidClusterName, subject, "a TCP port leads to one service", "name one, without a *")
}

func readPatterns(c *client, own OwnEnvoy, problems *mesh.Problems) (patterns []clusterName) {
	for _, text := range own.patterns() {
		subject := mesh.AboutCluster.Named(text).Worded("%q in node.metadata.xds.services", text)
		pattern, ok := readClusterName(text, c.consul.dnsDomains(), c.identity, subject, problems)
		if !ok {
			continue
		}
		if pattern.glob && pattern.serviceID(c.consul).Datacenter != "" {
			problems.Report(mesh.RemotePattern, subject,
				"a pattern cannot list another datacenter",
				"name each service of that datacenter")
			continue
		}
		if peer := pattern.serviceID(c.consul).Peer; pattern.glob && peer != "" {
			problems.Add(c.consul.peer(peer).problems()...)
		}
		patterns = append(patterns, pattern)
	}
	return patterns
}

// expandPatterns returns the names in order. One that is written out is served even when no such service exists.
func expandPatterns(c *client, patterns []clusterName) (names []clusterName) {
	for _, pattern := range patterns {
		switch {
		case !pattern.glob:
			names = append(names, pattern)
		case pattern.serviceID(c.consul).Peer != "":
			for _, id := range importedServices(c.consul) {
				wanted := id.Peer == pattern.site && MatchGlob(pattern.service, id.Name) && c.token.seesImports()
				if wanted && (!pattern.virtual || importOf(c.consul, id).exists) {
					names = append(names, pattern.with(id.Name))
				}
			}
		case pattern.virtual:
			for _, service := range meshServices(c.consul).sorted() {
				id := mesh.Local(service.Name)
				if MatchGlob(pattern.service, id.Folded().Name) && c.mayCall(id) && c.token.seesInMesh(id) {
					names = append(names, pattern.with(service.Name))
				}
			}
		default:
			for _, service := range c.consul.state.Services() {
				id := mesh.Local(service.Name)
				tagged := pattern.tag == "" || slices.Contains(service.Tags, pattern.tag)
				if service.Plain && tagged && MatchGlob(pattern.service, id.Folded().Name) && c.token.seesPlain(id) {
					names = append(names, pattern.with(service.Name))
				}
			}
		}
	}
	slices.SortFunc(names, func(a, b clusterName) int { return strings.Compare(a.String(), b.String()) })
	return slices.CompactFunc(names, func(a, b clusterName) bool { return a.String() == b.String() })
}

// hiddenPatternProblems reports the patterns that would select a plain service, but for the token.
func hiddenPatternProblems(c *client, patterns []clusterName) (problems mesh.Problems) {
	for _, pattern := range patterns {
		isHidden := func(service state.Service) bool {
			if !service.Plain || !MatchGlob(pattern.service, state.Fold(service.Name)) {
				return false
			}
			hidden, _ := c.token.firstHidden(mesh.ServiceID{}, []string{service.Name})
			return hidden != ""
		}
		isLocal := pattern.serviceID(c.consul).IsLocal()
		if c.token.scope != "" && !pattern.virtual && isLocal && slices.ContainsFunc(c.consul.state.Services(), isHidden) {
			problems.Report(mesh.TokenMayNotRead, mesh.AboutKey.Described("node.metadata.xds.services"),
				"the Envoy's token may read none of the services that it selects",
				"give it a token with service:read on them")
		}
	}
	return problems
}

// addAsked serves a name as it was spelled, since that is how Envoy will look for it. A mesh cluster also gets a
// validation context of that name, for a user who writes the cluster by hand.
func (b ownClusters) addAsked(text string) {
	c, out := b.client, b.out
	roots := c.consul.roots
	// The clusters behind a router or splitter are asked for under Consul's names, also just after they are gone.
	isConsulName := roots.TrustDomain != "" && strings.HasSuffix(text, roots.TrustDomain)
	isOurs := isConsulName || importedClusterName.MatchString(text) || numberedName.MatchString(text)
	isSecret := text == mesh.LeafSecret ||
		text == mesh.RootsSecret ||
		strings.HasPrefix(text, mesh.PeerRootsPrefix) ||
		slices.ContainsFunc(b.own.certificates, func(files certificateFiles) bool { return files.Secret == text })
	if isOurs || isSecret {
		return
	}
	subject := mesh.AboutCluster.Named(text).Worded("the requested name %q", text)
	n, ok := readClusterName(text, c.consul.dnsDomains(), c.identity, subject, &out.Problems)
	if !ok {
		return
	}
	if b.reserved.clusterNamed(text) == nil {
		out.Upstreams = append(out.Upstreams, ownUpstream(c.consul, n, b.addNamed(text, n, true)))
	}
	if n.virtual && roots.PEM != "" {
		context := handWrittenContext(c.consul, b.reserved.clusterNamed(text).Servers)
		context.Name = text
		out.ValidationContexts = append(out.ValidationContexts, context)
	}
}

// numberedName matches what reservations makes of a name that is taken.
var numberedName = regexp.MustCompile(`^\d+~`)

// importedClusterName matches Consul's name for the cluster of a peer's service.
var importedClusterName = regexp.MustCompile(`\.default\.[^.]+\.external\.([0-9a-f-]{36}|unknown)\.consul$`)

// handWrittenContext accepts those of a cluster's servers that have the roots of the first.
func handWrittenContext(c *consul, servers []mesh.ServerIdentity) mesh.ValidationContext {
	context := mesh.ValidationContext{RootPEM: c.roots.PEM}
	if peer, ok := strings.CutPrefix(servers[0].Roots, mesh.PeerRootsPrefix); ok {
		context = c.peer(peer).rootsSecret()
	}
	for _, server := range servers {
		if server.Roots == servers[0].Roots {
			context.SPIFFEIDs = append(context.SPIFFEIDs, server.SPIFFEIDs...)
		}
	}
	return context
}

func ownUpstream(c *consul, n clusterName, cluster string) mesh.Upstream {
	service := n.spelledServiceID(c)
	return mesh.Upstream{
		Service:  service,
		Dial:     cluster,
		Protocol: c.protocolOf(service),
		Routes:   []mesh.Route{mesh.RouteTo(cluster)},
	}
}
