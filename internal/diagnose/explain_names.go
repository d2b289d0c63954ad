package diagnose

import (
	"slices"
	"strings"

	"github.com/xds/xds/internal/mesh"
	"github.com/xds/xds/internal/resolve"
)

// destination is what a question calls.
type destination struct {
	service mesh.ServiceID
	// alternatives are the other services that a DNS name can mean.
	alternatives []mesh.ServiceID
	// cluster is set if the question gave one of the service's DNS names, which are clusters of a user-run Envoy.
	cluster string
}

func parseDestination(view meshView, name string) destination {
	name, isTarget := strings.CutPrefix(name, grpcScheme)
	if services := view.resolved.ServicesNamed(name); len(services) > 0 {
		return destination{
			service:      services[0],
			alternatives: services[1:],
			cluster:      strings.TrimSuffix(strings.ToLower(name), "."),
		}
	}
	to := destination{service: registeredID(view.state, name)}
	if isTarget {
		to.cluster = name
	}
	return to
}

func isSameService(a, b mesh.ServiceID) bool { return a.Folded() == b.Folded() }

// meantBy returns the destination as a proxy knows it. A plain name is the local service, unless the proxy calls only
// another of that name.
func (d destination) meantBy(view meshView, config mesh.Proxy) (destination, error) {
	var others []mesh.ServiceID
	for _, service := range calledServices(config) {
		// Such a proxy gets every import unasked, and lacks the local service when an intention denies it.
		isUnasked := config.Implicit && service.Peer != "" && view.exists(d.service)
		switch {
		case isSameService(service, d.service):
			return d, nil
		case d.mayMean(service) && !isUnasked && !slices.Contains(others, service.Folded()):
			others = append(others, service.Folded())
		}
	}
	if len(others) > 1 {
		var names []string
		for _, service := range others {
			names = append(names, resolve.DNSName(service))
		}
		return d, questionErrorf("%q could be any of %d services: %s", d.service.Name, len(names), summarize(names))
	}
	if len(others) == 1 {
		d.service.Peer, d.service.Datacenter = others[0].Peer, others[0].Datacenter
	}
	return d, nil
}

func (d destination) mayMean(service mesh.ServiceID) bool {
	if d.cluster == "" {
		return strings.EqualFold(service.Name, d.service.Name)
	}
	return slices.ContainsFunc(d.alternatives, func(other mesh.ServiceID) bool { return isSameService(service, other) })
}

// isCluster reports whether the question names a cluster of a user-run client. Another site's has several spellings.
func (d destination) isCluster(view meshView, upstream mesh.Upstream) bool {
	asked, held := view.readCluster(d.cluster), view.readCluster(upstream.Dial)
	isRemote := !d.service.IsLocal() && isSameService(upstream.Service, d.service)
	return held.Canonical == asked.Canonical || isRemote && held.InMesh && asked.InMesh
}

// calledServices returns those that a proxy's upstreams name or lead to, with the upstreams that a Problem has cost it.
func calledServices(config mesh.Proxy) (services []mesh.ServiceID) {
	for _, upstream := range config.Upstreams {
		services = append(services, upstream.Service)
	}
	for _, assignment := range config.Assignments {
		if len(assignment.Targets) > 0 && !assignment.InAggregate {
			services = append(services, assignment.Targets[0].Service)
		}
	}
	for _, problem := range filter(config.Problems, isAbout(mesh.AboutUpstream)) {
		services = append(services, problem.Subject.Service)
	}
	return services
}
