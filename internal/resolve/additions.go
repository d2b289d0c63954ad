package resolve

import (
	"cmp"
	"slices"

	"github.com/xds/xds/internal/mesh"
)

// additions is what one feature adds to a proxy. The fields are those of mesh.Proxy. Several features may add the same
// cluster, since reservations gives equal clusters one name.
type additions struct {
	Certificates       []mesh.Certificate
	ValidationContexts []mesh.ValidationContext
	CertificateFiles   []mesh.CertificateFiles
	JWTChecks          []mesh.JWTCheck
	Inbounds           []mesh.Inbound
	Listeners          []mesh.Listener
	Routes             []mesh.RouteTable
	Clusters           []mesh.Cluster
	Assignments        []mesh.Assignment
	Upstreams          []mesh.Upstream
	Implicit           bool
	AgentXDS           string
	Problems           mesh.Problems
}

// add appends what another feature adds, and takes ownership of that.
func (a *additions) add(other additions) {
	a.Certificates = join(a.Certificates, other.Certificates)
	a.ValidationContexts = join(a.ValidationContexts, other.ValidationContexts)
	a.CertificateFiles = join(a.CertificateFiles, other.CertificateFiles)
	a.JWTChecks = join(a.JWTChecks, other.JWTChecks)
	a.Inbounds = join(a.Inbounds, other.Inbounds)
	a.Listeners = join(a.Listeners, other.Listeners)
	a.Routes = join(a.Routes, other.Routes)
	a.Clusters = join(a.Clusters, other.Clusters)
	a.Assignments = join(a.Assignments, other.Assignments)
	a.Upstreams = join(a.Upstreams, other.Upstreams)
	a.Implicit = a.Implicit || other.Implicit
	a.AgentXDS = cmp.Or(a.AgentXDS, other.AgentXDS)
	a.Problems.Add(other.Problems...)
}

// join is append that saves the copy when there is nothing to append to, not even room.
func join[T any](first, second []T) []T {
	if cap(first) == 0 {
		return second
	}
	return append(first, second...)
}

// proxyOf finishes a client's proxy, with each cluster once.
func (a *additions) proxyOf(c *client) mesh.Proxy {
	return mesh.Proxy{
		Identity:           c.identity,
		Certificates:       distinctByName(a.Certificates, func(c mesh.Certificate) string { return c.Secret }),
		CertificateFiles:   distinctByName(a.CertificateFiles, func(c mesh.CertificateFiles) string { return c.Secret }),
		JWTChecks:          a.JWTChecks,
		ValidationContexts: distinctByName(a.ValidationContexts, func(v mesh.ValidationContext) string { return v.Name }),
		Inbounds:           a.Inbounds,
		Listeners:          a.Listeners,
		Routes:             distinctByName(a.Routes, func(table mesh.RouteTable) string { return table.Name }),
		Clusters:           distinctClusters(a.Clusters),
		Assignments:        distinctAssignments(a.Assignments),
		Upstreams:          a.Upstreams,
		Implicit:           a.Implicit,
		AgentXDS:           a.AgentXDS,
		Problems:           a.Problems,
	}
}

// distinctClusters keeps the first cluster of each name. It stays lazy only if nothing needs it at once.
func distinctClusters(all []mesh.Cluster) []mesh.Cluster {
	indexes := make(map[string]int, len(all))
	distinct := all[:0]
	for _, cluster := range all {
		if i, seen := indexes[cluster.Name]; seen {
			distinct[i].Lazy = distinct[i].Lazy && cluster.Lazy
		} else {
			indexes[cluster.Name] = len(distinct)
			distinct = append(distinct, cluster)
		}
	}
	return distinct
}

func distinctAssignments(all []mesh.Assignment) []mesh.Assignment {
	return distinctByName(all, func(assignment mesh.Assignment) string { return assignment.Name })
}

// distinctByName keeps the first item of each name.
func distinctByName[T any](all []T, nameOf func(T) string) []T {
	seen := make(map[string]bool, len(all))
	return slices.DeleteFunc(all, func(item T) bool {
		name := nameOf(item)
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}
