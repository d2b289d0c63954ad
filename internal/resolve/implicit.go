package resolve

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/state"
)

// maxEagerServices is the most services whose clusters are sent without being asked for. With the stats tags of
// Consul's bootstrap, each cluster costs Envoy tens of milliseconds of CPU.
const maxEagerServices = 16

// implicitService is a service that a sidecar may call without naming it.
type implicitService struct {
	id mesh.ServiceID
	// These are found only for a transparent proxy. Virtual addresses lead to the service as a whole, and direct ones
	// to one instance. The problems say why others that it claims do not.
	virtual  []netip.Addr
	direct   []netip.Addr
	problems mesh.Problems
}

// implicitUpstream is how a sidecar calls such a service.
type implicitUpstream struct {
	implicitService
	config upstreamConfig
	routes []mesh.Route
}

// implicitUpstreams serves transparent mode and the egress port, which both reach all that intentions allow. Outbound
// holds the addresses of the transparent listeners, if there are any.
func implicitUpstreams(p *registered, reserved *reservations, outbound []mesh.Address) (out additions) {
	if !p.hasImplicitUpstreams() {
		if p.config.upstreams.narrowed {
			out.Problems.Report(mesh.NothingToNarrow, mesh.AboutKey.Named("xds_upstreams"),
				"this proxy has no implicit upstreams to narrow",
				"set transparent mode or xds_egress_port, or remove the key")
		}
		return out
	}
	out.Implicit = true
	out.Problems.Add(implicitUpstreamProblems(p)...)
	if p.transparent && !p.config.upstreams.narrowed || p.config.upstreams.namesImports() {
		out.Problems.Add(hiddenImportProblems(p)...)
	}
	question := implicitQuestion{wanted: p.config.upstreams, withAddresses: len(outbound) > 0, narrowing: p.narrowing}
	callable := derive(p.client, question, implicitServices)
	clusters := newClusterBuilder(p.client, reserved, &out)
	out.Clusters = slices.Grow(out.Clusters, len(callable))
	out.Assignments = slices.Grow(out.Assignments, len(callable))
	upstreams := make([]implicitUpstream, len(callable))
	for i, service := range callable {
		config := implicitUpstreamConfig(p, service.id, &out.Problems)
		config.lazy = len(callable) > maxEagerServices
		upstreams[i] = implicitUpstream{
			implicitService: service,
			config:          config,
			routes:          clusters.routesTo(service.id, config),
		}
	}
	if len(outbound) > 0 {
		out.add(transparentListener(p, reserved, outbound, upstreams))
	}
	if p.config.egressPort != 0 {
		out.add(egressListener(p, reserved, upstreams))
	}
	return out
}

func (p *registered) hasImplicitUpstreams() bool { return p.transparent || p.config.egressPort != 0 }

type implicitQuestion struct {
	wanted        upstreamFilter
	withAddresses bool
	narrowing     *Narrowing
}

// Narrowing leaves out most of a proxy's implicit upstreams, for a question that does not concern them.
type Narrowing struct {
	// Wanted names the services that stay, with those that lead to them.
	Wanted []string
	// Others is how many more stay.
	Others int
	// OnlyInbound leaves out all upstreams of a sidecar, also those that it names.
	OnlyInbound bool
}

// implicitCatalog is what the implicit upstreams of all clients are drawn from.
type implicitCatalog struct {
	imports []implicitService
	// services is sorted, and folded holds their lower-case names.
	services []state.Service
	folded   []string
	// indexes is by lower-case name, and allIndexes has them in order.
	indexes    map[string]int
	allIndexes []int
	claims     addressClaims
}

func newImplicitCatalog(c *consul, question implicitQuestion) *implicitCatalog {
	index := meshServices(c)
	catalog := &implicitCatalog{imports: implicitImports(c, question, index), indexes: map[string]int{}}
	if question.withAddresses && c.cluster.ChainIPs {
		index.addChainIPs(c)
	}
	catalog.services = index.sorted()
	for i, service := range catalog.services {
		name := state.Fold(service.Name)
		catalog.folded = append(catalog.folded, name)
		catalog.indexes[name] = i
		catalog.allIndexes = append(catalog.allIndexes, i)
	}
	if question.withAddresses {
		catalog.claims = newAddressClaims(c, catalog.services)
	}
	return catalog
}

// implicitServices returns the wanted services that a client may call and see, by name, and then the imported ones.
func implicitServices(c *client, question implicitQuestion) (callable []implicitService) {
	type catalogKey struct {
		withAddresses bool
		imports       string
	}
	key := catalogKey{withAddresses: question.withAddresses}
	if len(importedServices(c.consul)) > 0 {
		key.imports = fmt.Sprintf("%#v", question.wanted)
	}
	catalog := state.Shared(c.consul.state, key, func(r *state.Reader) *implicitCatalog {
		return newImplicitCatalog(newConsul(r), question)
	})
	stays, others := narrow(c.consul, question.narrowing)
	for _, i := range c.mayBeAllowed(catalog) {
		name := catalog.folded[i]
		if others == 0 && !stays[name] {
			continue
		}
		summary := catalog.services[i]
		service := implicitService{id: mesh.Local(summary.Name)}
		if !question.wanted.keeps(service.id) || !c.mayCall(service.id) || !c.token.seesInMesh(service.id) {
			continue
		}
		if !stays[name] {
			others--
		}
		if question.withAddresses {
			service.virtual, service.direct = catalog.claims.owned(summary, &service.problems)
		}
		callable = append(callable, service)
	}
	return append(callable, catalog.imports...)
}

// narrow returns the lower-case names that stay, and how many others do.
func narrow(c *consul, narrowing *Narrowing) (stays map[string]bool, others int) {
	if narrowing == nil {
		return nil, math.MaxInt
	}
	return allNamesLeadingTo(c, narrowing.Wanted), narrowing.Others
}

// implicitImports returns the wanted mesh services of all peers. Only a peer knows its intentions, so those narrow
// nothing. An import takes its virtual IP from a local service that no longer has it.
func implicitImports(c *consul, question implicitQuestion, local serviceIndex) (imports []implicitService) {
	taken := map[netip.Addr]bool{}
	for _, id := range importedServices(c) {
		if !question.wanted.keeps(id) {
			continue
		}
		found := importOf(c, id)
		service := implicitService{id: id}
		ip := found.virtualIP
		if question.withAddresses && c.cluster.VirtualRanges.Contains(ip) && !taken[ip] && local.freeVirtualIP(ip, "") {
			service.virtual = []netip.Addr{ip}
			taken[ip] = true
		}
		if found.exists {
			imports = append(imports, service)
		}
	}
	return imports
}

// upstreamFilter is xds_upstreams.
type upstreamFilter struct {
	narrowed bool
	patterns []string
}

// in returns the filter with consul in place of Consul's other domains.
func (f upstreamFilter) in(domains dnsDomains) upstreamFilter {
	f.patterns = slices.Clone(f.patterns)
	for i, pattern := range f.patterns {
		if n, ok := parseClusterName(pattern, domains); ok {
			f.patterns[i] = strings.TrimSuffix(CleanName(pattern), n.domain) + consulDomain
		}
	}
	return f
}

func readUpstreamFilter(s *settings) upstreamFilter {
	const key = "xds_upstreams"
	patterns, _ := s.list(key)
	// A list that cannot be read must select nothing, not everything.
	return upstreamFilter{narrowed: s.has(key), patterns: patterns}
}

// keeps reports whether a service stays among the implicit upstreams.
func (f upstreamFilter) keeps(service mesh.ServiceID) bool {
	return !f.narrowed || slices.ContainsFunc(f.patterns, func(pattern string) bool {
		name, peer := cutImportPattern(pattern)
		return (peer == service.Peer || name == wildcard && peer == "") && MatchGlob(name, service.Folded().Name)
	})
}

func (f upstreamFilter) namesImports() bool {
	return slices.ContainsFunc(f.patterns, func(pattern string) bool {
		name, peer := cutImportPattern(pattern)
		return peer != "" || name == wildcard
	})
}

// cutImportPattern reads NAME, NAME.virtual.consul, NAME.virtual.PEER.consul and NAME.virtual.PEER.peer.consul.
func cutImportPattern(pattern string) (name, peer string) {
	if n, ok := parseClusterName(pattern, nil); ok && n.virtual && n.site != "" {
		return n.service, n.site
	}
	return strings.TrimSuffix(CleanName(pattern), virtualSuffix), ""
}

// implicitUpstreamConfig reads the upstream, if any, that configures calls to a service without opening a port for it.
func implicitUpstreamConfig(p *registered, service mesh.ServiceID, problems *mesh.Problems) upstreamConfig {
	declared := upstreamTo(service)
	for _, u := range p.spec.Upstreams {
		onlyConfigures := !hasBind(u) && !u.CentrallyConfigured && mayBeImplicit(p.consul, u)
		if onlyConfigures && upstreamService(p.consul, u).Folded() == service.Folded() {
			declared = u
			break
		}
	}
	config := readUpstreamConfig(p, declared, problems).forService(p.consul, service, problems)
	if override := config.listenerOverride; !override.IsZero() && !hasListenerFor(p, service) {
		problems.Add(needsConsul(mesh.MissingFeature, override.Origin,
			"the upstream has no listener of its own for it to replace, so it is ignored",
			"give the upstream a local_bind_port"))
	}
	return config
}

func hasListenerFor(p *registered, service mesh.ServiceID) bool {
	return slices.ContainsFunc(p.spec.Upstreams, func(u api.Upstream) bool {
		return hasBind(u) && upstreamService(p.consul, u).Folded() == service.Folded()
	})
}

// egressListener opens a loopback HTTP port that routes by Host. It needs no iptables, so an app's UID does not matter.
func egressListener(p *registered, reserved *reservations, upstreams []implicitUpstream) (out additions) {
	address := ipAddress(loopback(), p.config.egressPort)
	if !reserved.bind(address, mesh.AboutKey.Named("xds_egress_port"), &out.Problems) {
		return out
	}
	table := mesh.RouteTable{Name: "egress_listener", IgnorePort: true}
	name := listenerName(table.Name, address)
	for _, u := range upstreams {
		label := escapeLabel(u.id.Folded().Name)
		host := label + virtualSuffix
		if u.id.Peer != "" {
			host = label + ".virtual." + u.id.Peer + ".consul"
			// The bare name is the local service's.
			label += ".virtual." + u.id.Peer + ".peer.consul"
		}
		table.Hosts = append(table.Hosts, mesh.VirtualHost{
			Name:    label,
			Domains: []string{host, host + ".", label},
			Routes:  u.routes,
		})
		out.Upstreams = append(out.Upstreams, mesh.Upstream{
			Service:  u.id,
			Listener: name,
			Dial:     address.String(),
			Host:     host,
			Protocol: mesh.HTTP,
			Routes:   u.routes,
		})
	}
	spec := p.newChainSpec("upstream.egress", mesh.HTTP)
	spec.onDemand = true
	table = reserved.nameTable(p.dnsDomains().addHosts(table))
	spec.http.Routes = table.Name
	out.Routes = []mesh.RouteTable{table}
	out.Listeners = []mesh.Listener{{
		Name:      name,
		Address:   address,
		Chains:    spec.onlyChain(),
		AccessLog: p.accessLog,
	}}
	return out
}
